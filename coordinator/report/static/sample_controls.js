// The controls that narrow the samples or set them against others, and what to say when none are left.

import { change, changed, link, state } from "./address.js";
import { h } from "./dom.js";
import { moment } from "./format.js";
import { hasEmbeddedBaseline, isExport, profileList } from "./sources.js";
import { button, checkbox, chip, empty, select } from "./widgets.js";

const VIEWS = {
  full: ["Wall time", "Every sample, running or waiting", "Nothing was sampled here."],
  on_cpu: ["On CPU", "Running, or ready to", "No thread was running."],
  off_cpu: ["Off CPU", "Sleeping, blocked or waiting for the GIL", "No thread was waiting."],
  gil: ["GIL", "Holding the GIL", "No thread held the GIL."],
  awaiting: ["Awaiting", "Suspended coroutines, which are in no other view", "No coroutine was suspended."],
};

/** What the samples are compared with: "rest", another profile's id, or null. */
export function comparison() {
  if (!isExport || state.against === "rest") return state.against ?? null;
  return hasEmbeddedBaseline && state.against !== "nothing" ? "baseline" : null;
}

export function viewChoice({ view }) {
  const viewButton = ([name, [text, title]]) =>
    button(text, () => change({ view: name === "full" ? null : name }), {
      title,
      "aria-pressed": name === view,
    });
  return h("span.segmented", { role: "group", "aria-label": "View" }, Object.entries(VIEWS).map(viewButton));
}

export function limitChips({ profile, scope }) {
  return [
    Boolean(scope.attempt) && chip(`Attempt ${scope.attempt.task_id.slice(0, 8)}`, { attempt: null }),
    Boolean(state.node) && chip(`Node ${profile.nodeName(state.node)}`, { node: null }),
  ];
}

export function comparisonChoice({ profile, scope: { subtask, vertex } }) {
  const others = isExport ? [] : (profileList().value ?? []);
  const nothing = hasEmbeddedBaseline ? "nothing" : "";
  const options = [
    [nothing, "Nothing"],
    subtask && vertex.subtasks.length > 1 && ["rest", "The rest of its vertex"],
    hasEmbeddedBaseline && ["baseline", "The baseline"],
    ...others
      .filter((other) => other.state === "done" && other.id !== profile.id)
      .map((other) => [other.id, `${other.title} · ${moment(other.started)}`]),
  ].filter(Boolean);
  const chosen = options.some(([value]) => value === comparison()) ? comparison() : nothing;
  const choose = (against) => change({ against, sort: null });
  return options.length > 1 && select("Compare with", chosen, options, choose);
}

export function rayFramesOption() {
  const set = (on) => change({ ray: on ? 1 : null, zoom: null });
  return checkbox("Ray's frames", Boolean(state.ray), set, "Show the frames that only lead to your code");
}

export function noSamples({ profile, view }) {
  const narrowed = view !== "full" || state.from || state.to || state.node;
  const everything = link(changed({ view: null, from: null, to: null, node: null }), {}, "Show all samples");
  const awaiting = link(changed({ view: "awaiting" }), {}, "Look for suspended coroutines");
  const next = narrowed ? everything : profile.rows.length > 0 && awaiting;
  return empty("No samples in this selection", VIEWS[view][2], " ", next);
}
