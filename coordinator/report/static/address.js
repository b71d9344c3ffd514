// The view lives in the address's fragment, as `key=value` pairs. docs/page.md lists the keys.

import { h } from "./dom.js";
import { redraw } from "./redraw.js";

// An exported file may say what it opens on.
const opening = document.querySelector("meta[name=opening]")?.content ?? "";
const read = () =>
  Object.fromEntries(new URLSearchParams(location.href.includes("#") ? location.hash.slice(1) : opening));

export let state = read();
let lastGesture = null;

addEventListener("hashchange", () => {
  [state, lastGesture] = [read(), null];
  redraw();
});

/** A switch, which is on unless it is left out or says otherwise. */
export const isOn = (key) => !/^(|0|false|no|off)$/i.test(state[key]?.trim() ?? "");

/** The present view with changes. A null or empty value removes its key. */
export const changed = (changes) => ({ ...state, ...changes });

export function pairs(view) {
  return new URLSearchParams(Object.entries(view).filter(([, value]) => value != null && value !== ""));
}

/**
 * Steps in a row with the same `gesture`, such as the letters of a search, are one step to the Back button.
 * `replace` corrects the address, and is no step at all.
 */
export function go(view, { gesture = null, replace = gesture !== null && gesture === lastGesture } = {}) {
  const fragment = pairs(view);
  const moved = String(fragment) !== String(pairs(state));
  state = Object.fromEntries(fragment);
  if (moved) lastGesture = gesture;
  try {
    const address = `${location.href.split("#")[0]}#${fragment}`;
    if (moved) history[replace ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A notebook's frame may have no address of its own. The view works without one.
  }
  redraw();
}

export const change = (changes, options) => go(changed(changes), options);

export function link(view, { onfollow, ...props }, ...children) {
  // In a notebook's frame the browser would resolve the fragment against the notebook, and leave.
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(view);
    onfollow?.();
  };
  return h("a", { href: `#${pairs(view)}`, onclick, ...props }, children);
}
