// Light or dark: the system's choice, until the user makes another.

import { redraw } from "./redraw.js";

const STORAGE_KEY = "rayflame-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
let chosen = stored((storage) => storage.getItem(STORAGE_KEY));

system.addEventListener("change", redraw);

function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // a notebook's frame has no storage
  }
}

export const isDark = () => (chosen ? chosen === "dark" : system.matches);

export function toggleTheme() {
  chosen = isDark() ? "light" : "dark";
  stored((storage) => storage.setItem(STORAGE_KEY, chosen));
  redraw();
}
