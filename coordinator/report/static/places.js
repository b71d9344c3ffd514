// Links to a place that Python has chosen: a vertex, a subtask and a frame, in the view that has them.

import { link, state } from "./address.js";

const KEPT = ["profile", "whole", "dump", "taken", "task_id", "executor"];

/** A fresh view, since a range, a zoom or a search that was left over could hide the frame. */
export function placeLink(place, props, ...children) {
  const kept = Object.fromEntries(KEPT.map((key) => [key, state[key]]));
  const against = state.against === "rest" ? null : state.against;
  return link({ ...kept, against, ...place }, { ...props, onfollow: reveal }, children);
}

/** The graph, and then as much less of it as it takes to see the frame's lines. */
function reveal() {
  requestAnimationFrame(() => {
    for (const part of [".flame, article", ".panel [aria-label='Hot lines']"])
      document.querySelector(part)?.scrollIntoView({ block: "nearest" });
  });
}
