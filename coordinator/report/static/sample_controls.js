// The controls that narrow the samples, and what to say when none are left.

import { change, changed, isOn, link, state } from "./address.js";
import { h } from "./dom.js";
import { percent } from "./format.js";
import { viewed } from "./profile.js";
import { memo } from "./redraw.js";
import { rowFilter, timeOf } from "./weights.js";
import { button, checkbox, chip, empty } from "./widgets.js";

const VIEWS = {
  full: ["Wall time", "Every sample, running or waiting", "Nothing was sampled here."],
  on_cpu: ["On CPU", "Running, or ready to", "No thread was running."],
  off_cpu: ["Off CPU", "Sleeping, blocked or waiting for the GIL", "No thread was waiting."],
  gil: ["GIL", "Holding the GIL", "No thread held the GIL."],
  awaiting: ["Awaiting", "Suspended coroutines, which are in no other view", "No coroutine was suspended."],
  critical: [
    "Critical path",
    "The job's elapsed time, by what it was waiting for",
    "Nothing that the job waited for was sampled here.",
  ],
  memory: ["Memory", "Growth that stayed, by the code that first touched it", "No memory grew here and stayed."],
};

export const viewTitle = (view) => VIEWS[view][0];

// Most profiles have nothing in these views, and then no button for them.
const emptyViews = memo((whole) =>
  ["awaiting", "memory"].filter((name) => !timeOf(viewed(whole, name), whole.tracks, rowFilter(whole, name))),
);

export function viewChoice({ profile, view }) {
  const offered = Object.entries(VIEWS).filter(
    ([name]) => name === view || !emptyViews(profile.sampled).includes(name),
  );
  const viewButton = ([name, [text, title]]) =>
    button(text, () => change({ view: name === "full" ? null : name }), {
      title,
      "aria-pressed": name === view,
    });
  return h("span.segmented", { role: "group", "aria-label": "View" }, offered.map(viewButton));
}

export function limitChips({ profile, scope }) {
  return [
    Boolean(scope.attempt) && chip(scope.name, { attempt: null }),
    Boolean(state.node) && chip(`Node ${profile.nodeName(state.node)}`, { node: null }),
  ];
}

export function viewNote({ view, scope }) {
  const part = scope.vertex ? ` This is the part of it that ends in ${scope.name}.` : "";
  const text =
    "The job's elapsed time, from the line that waits down to the line that it waits for. Work that nobody waits for has no width.";
  const growth = "Growth that stayed, by the code that first touched it. That may not be the code that holds it.";
  if (view === "memory") return h("p.notice", growth);
  return view === "critical" && h("p.notice", text, part);
}

export function rayFramesOption() {
  const set = (on) => change({ ray: on ? 1 : null, zoom: null });
  return checkbox("Ray's frames", isOn("ray"), set, "Show the frames that only lead to your code");
}

export function prunedNote(profiles) {
  const pruned = profiles.find((profile) => profile?.pruned)?.pruned;
  if (!pruned) return null;
  return h(
    "p.notice.warn",
    { role: "note" },
    `This is pruned, because it is large. Branches with less than ${percent(pruned.min_share)} of their vertex are `,
    `drawn as ${pruned.mark}, with the innermost frame below. Self times are exact, and a function's total may be too low. `,
    link(changed({ whole: 1 }), {}, "Load all of it"),
  );
}

export function noSamples({ profile, view }) {
  const narrowed = view !== "full" || state.from || state.to || state.node;
  const everything = link(changed({ view: null, from: null, to: null, node: null }), {}, "Show all samples");
  const awaiting = link(changed({ view: "awaiting" }), {}, "Look for suspended coroutines");
  const next = narrowed ? everything : profile.rows.length > 0 && awaiting;
  return empty("No samples in this selection", VIEWS[view][2], " ", next);
}
