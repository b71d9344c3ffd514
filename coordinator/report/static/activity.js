// Where each subtask's time goes, as one bar in which a function has the same colour for all of them.

import { change } from "./address.js";
import { h } from "./dom.js";
import { micros, sum } from "./format.js";
import { memo } from "./redraw.js";
import { eachRow, innermost } from "./weights.js";
import { button, stackedBar, swatch } from "./widgets.js";

const SERIES = 7;

/** The function that a person would say a stack is in: its innermost of their own, if it has one. */
function activityOf(weights, stack) {
  let at = innermost(weights, stack, ({ kind }) => kind === "user");
  if (at < 0) at = innermost(weights, stack, ({ kind }) => kind !== "native");
  return weights.frameAt[weights.items[at < 0 ? weights.starts[stack] : at]];
}

function activities(profile, tracks, filter, weights) {
  const times = new Map();
  eachRow(profile, tracks, filter, (stack, time) => {
    const frame = activityOf(weights, stack);
    times.set(frame, (times.get(frame) ?? 0) + time);
  });
  return times;
}

/** The functions that get a colour: the largest, and each outlier's own, however small among the rest. */
const seriesOf = memo((profile, subtasks, filter, weights) => {
  const largest = (tracks) =>
    [...activities(profile, tracks, filter, weights)].sort((a, b) => b[1] - a[1]).map(([frame]) => frame);
  const common = largest(subtasks.flatMap((subtask) => subtask.tracks));
  const odd = subtasks
    .filter((each) => each.outliers.length)
    .flatMap((each) => largest(each.tracks).slice(0, 1));
  const frames = [...new Set([...common.slice(0, SERIES - 3), ...odd, ...common])].slice(0, SERIES);
  return frames.map((frame, at) => ({ frame, label: frame.func, color: `var(--series-${at})` }));
});

/** `bar(row)` draws one of `rows`, to the scale of the longest. A click in `key` selects that frame. */
export function activityChart({ profile, peers, filter, weights, frame }, rows) {
  const series = seriesOf(profile, peers, filter, weights);
  const longest = rows.reduce((most, row) => Math.max(most, row.time), 0);
  const bar = ({ subtask, time }) => {
    const times = activities(profile, subtask.tracks, filter, weights);
    const parts = series.map((each) => ({ ...each, value: times.get(each.frame) ?? 0 }));
    const other = { label: "Other", color: "var(--waiting)", value: time - sum(parts, (part) => part.value) };
    return stackedBar([...parts, other], longest, micros);
  };
  const entry = (each) => {
    const choose = () => change({ frame: each.frame === frame ? null : each.frame.name, sort: null });
    const props = { class: "quiet", title: each.frame.name, "aria-pressed": each.frame === frame };
    return button([swatch(each.color), h("span.clip", each.label)], choose, props);
  };
  return { bar, key: h("span.series", { role: "group", "aria-label": "Select a frame" }, series.map(entry)) };
}
