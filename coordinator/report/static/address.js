// The view lives in the address's fragment, as `key=value` pairs. docs/page.md lists the keys.

import { h } from "./dom.js";
import { redraw } from "./redraw.js";

const read = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export let state = read();

addEventListener("hashchange", () => {
  state = read();
  redraw();
});

/** The present view with changes. A null or empty value removes its key. */
export const changed = (changes) => ({ ...state, ...changes });

function pairs(view) {
  return new URLSearchParams(Object.entries(view).filter(([, value]) => value != null && value !== ""));
}

/** `replace` is for small steps, such as typing, that the Back button should skip. */
export function go(view, { replace = false } = {}) {
  const fragment = pairs(view);
  const moved = String(fragment) !== String(pairs(state));
  state = Object.fromEntries(fragment);
  try {
    const address = `${location.href.split("#")[0]}#${fragment}`;
    if (moved) history[replace ? "replaceState" : "pushState"](null, "", address);
  } catch {
    // A notebook's frame may have no address of its own. The view works without one.
  }
  redraw();
}

export const change = (changes, options) => go(changed(changes), options);

export function link(view, props, ...children) {
  // In a notebook's frame the browser would resolve the fragment against the notebook, and leave.
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go(view);
  };
  return h("a", { href: `#${pairs(view)}`, onclick, ...props }, children);
}
