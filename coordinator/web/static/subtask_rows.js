// Each subtask's time, in all and in the selected frame.

import { words } from "./format.js";
import { memo } from "./redraw.js";
import { frameTimes, timeOf } from "./weights.js";
import { badge } from "./widgets.js";

export const selectedFrameTimes = memo(frameTimes);

const timesOf = memo((profile, subtasks, filter) =>
  subtasks.map(({ tracks }) => timeOf(profile, tracks, filter)),
);

const rowsOf = memo((profile, subtasks, filter, stacks) => {
  const times = timesOf(profile, subtasks, filter);
  return subtasks.map((subtask, at) => ({
    subtask,
    time: times[at],
    inFrame: stacks ? timeOf(profile, subtask.tracks, filter, stacks) : 0,
    class: subtask.outliers.length ? "outlier" : null,
  }));
});

/** For all subtasks of the vertex, even when one is selected: the point is to compare them. */
export function subtaskRows({ profile, scope, filter, weights, frame }) {
  return rowsOf(profile, scope.peers, filter, frame && selectedFrameTimes(weights, frame).stacks);
}

export function outlierBadges({ outliers }) {
  return [...new Set(outliers.map(({ kind }) => kind))].map((kind) => badge(words(kind), "bad"));
}
