// Light or dark: the system's choice, until the user makes another.

import { redraw } from "./redraw.js";
import { recall, remember } from "./storage.js";

const system = matchMedia("(prefers-color-scheme: dark)");
let chosen = recall("theme");

system.addEventListener("change", redraw);

export const isDark = () => (chosen ? chosen === "dark" : system.matches);

export function toggleTheme() {
  chosen = isDark() ? "light" : "dark";
  remember("theme", chosen);
  redraw();
}
