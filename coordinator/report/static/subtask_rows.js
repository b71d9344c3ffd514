// What lists of subtasks share: each one's time, in all and in the selected frame, its link and its marks.

import { changed, link } from "./address.js";
import { words } from "./format.js";
import { memo } from "./redraw.js";
import { scopeView } from "./selection.js";
import { frameTimes, timeOf } from "./weights.js";
import { badge, muted } from "./widgets.js";

export const selectedFrameTimes = memo(frameTimes);

const timesOf = memo((profile, subtasks, filter) =>
  subtasks.map(({ tracks }) => timeOf(profile, tracks, filter)),
);

const rowsOf = memo((profile, subtasks, filter, stacks) => {
  const times = timesOf(profile, subtasks, filter);
  const rows = subtasks.map((subtask, at) => ({
    subtask,
    time: times[at],
    inFrame: stacks ? timeOf(profile, subtask.tracks, filter, stacks) : 0,
    class: subtask.outliers.length ? "outlier" : null,
  }));
  return rows.sort((a, b) => b.subtask.outliers.length - a.subtask.outliers.length);
});

/** Outliers first. For all subtasks of the vertex even when one is selected, since they are to compare. */
export function subtaskRows({ profile, peers, filter, weights, frame }) {
  return rowsOf(profile, peers, filter, frame && selectedFrameTimes(weights, frame).stacks);
}

export const subtaskOrder = ({ vertex, index }, scope) => (scope.vertex ? index : `${vertex.key} ${index}`);

/** A link to the flame graph of a subtask, or of one of its attempts. */
export function subtaskLink(subtask, scope, attempt) {
  const view = changed({ ...scopeView(subtask.vertex, subtask, attempt), tab: null, sort: null });
  const current = subtask === scope.subtask && attempt === scope.attempt;
  const vertex = !scope.isOneVertex && subtask.label !== subtask.vertex.key && muted(` ${subtask.vertex.key}`);
  return link(
    view,
    { class: "clip", title: subtask.label, "aria-current": current },
    muted(`#${subtask.index} `),
    subtask.label,
    vertex,
  );
}

export function outlierBadges({ outliers }) {
  return [...new Set(outliers.map(({ kind }) => kind))].map((kind) => badge(words(kind), "bad"));
}
