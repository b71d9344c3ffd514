// Light or dark: the system's choice, until the user makes another.

import { redraw } from "./redraw.js";
import { recall, remember } from "./storage.js";

const system = matchMedia("(prefers-color-scheme: dark)");
let chosen = recall("theme");
let systemIsDark = system.matches; // asking the browser for each box would slow the graph down

system.addEventListener("change", ({ matches }) => {
  systemIsDark = matches;
  redraw();
});

export const isDark = () => (chosen ? chosen === "dark" : systemIsDark);

export function toggleTheme() {
  chosen = isDark() ? "light" : "dark";
  remember("theme", chosen);
  redraw();
}
