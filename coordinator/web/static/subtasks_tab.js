// Subtasks side by side: where each spends its time, and what it gets from the machine.

import { change, changed, link } from "./address.js";
import { nodeLink, workLink } from "./dashboard.js";
import { h } from "./dom.js";
import { count, micros, percent, ratio, seconds, sum } from "./format.js";
import { memo } from "./redraw.js";
import { scopeView } from "./selection.js";
import { outlierBadges, subtaskRows } from "./subtask_rows.js";
import { table } from "./table.js";
import { eachRow, innermost } from "./weights.js";
import { button, chip, legend, meter, muted, stackedBar, swatch } from "./widgets.js";

const SERIES = 7;
const USAGE = [
  { label: "User", color: "var(--running)" },
  { label: "System", color: "var(--system)" },
  { label: "Queued for a core", color: "var(--bad)" },
  { label: "Waiting", color: "var(--waiting)" },
];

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

export function subtasksTab(selection) {
  const { profile, scope, filter, weights, frame } = selection;
  const rows = subtaskRows(selection);
  const series = seriesOf(profile, scope.peers, filter, weights);
  const longest = rows.reduce((most, row) => Math.max(most, row.time), 0);
  const activityBar = ({ subtask, time }) => {
    const times = activities(profile, subtask.tracks, filter, weights);
    const parts = series.map((each) => ({ ...each, value: times.get(each.frame) ?? 0 }));
    const other = { label: "Other", color: "var(--waiting)", value: time - sum(parts, (part) => part.value) };
    return stackedBar([...parts, other], longest, micros);
  };
  const columns = [
    {
      key: "index",
      firstOrder: "index",
      title: "Subtask",
      class: "wide",
      value: ({ subtask }) => (scope.vertex ? subtask.index : `${subtask.vertex.key} ${subtask.index}`),
      cell: ({ subtask }) => [subtaskLink(subtask, scope), outlierBadges(subtask)],
    },
    { title: "Id", cell: ({ subtask }) => workLink(subtask, subtask.vertex.job_id) },
    { title: "Node", cell: ({ subtask }) => nodesOf(profile, subtask) },
    {
      key: "time",
      title: "Time",
      class: "number",
      value: (row) => row.time,
      cell: (row) => micros(row.time),
    },
    { title: "Where it goes", class: "chart", cell: activityBar },
    frame && {
      key: "frame",
      title: "In the frame",
      class: "number",
      value: (row) => row.inFrame,
      cell: ({ inFrame, time }) => [percent(ratio(inFrame, time)), meter(ratio(inFrame, time))],
    },
    {
      key: "cpu",
      title: "CPU",
      hint: "User and system time over the whole window",
      class: "number",
      value: ({ subtask }) => cpuSeconds(subtask),
      cell: ({ subtask }) => h("span", { title: nativeNote(subtask) }, seconds(cpuSeconds(subtask))),
    },
    { title: "Usage", hint: "Over the whole window", class: "chart narrow", cell: usageBar },
  ];
  const seriesButton = (each) => {
    const choose = () => change({ frame: each.frame === frame ? null : each.frame.name, sort: null });
    const props = { class: "quiet", title: each.frame.name, "aria-pressed": each.frame === frame };
    return button([swatch(each.color), each.label], choose, props);
  };
  const outliersFirst = rows.toSorted((a, b) => b.subtask.outliers.length - a.subtask.outliers.length);
  return [
    h(
      "div.toolbar",
      h("span.series", { role: "group", "aria-label": "Select a frame" }, series.map(seriesButton)),
      h("span.grow"),
      Boolean(frame) && chip(`Frame ${frame.func}`, { frame: null }),
    ),
    table("Subtasks", outliersFirst, columns, frame && "-frame"),
    h("div.toolbar.small", h("span.grow"), legend(USAGE)),
  ];
}

/** A link to the flame graph of a subtask, or of one of its attempts. */
export function subtaskLink(subtask, scope, attempt) {
  const view = changed({ ...scopeView(subtask.vertex, subtask, attempt), tab: null, sort: null });
  const current = subtask === scope.subtask && attempt === scope.attempt;
  const vertex = !scope.vertex && subtask.label !== subtask.vertex.key && muted(` ${subtask.vertex.key}`);
  return link(
    view,
    { title: subtask.label, "aria-current": current },
    muted(`#${subtask.index} `),
    subtask.label,
    vertex,
  );
}

function nodesOf(profile, { tracks }) {
  const ids = [...new Set(tracks.map(([, , node]) => profile.node_ids[node]))];
  return ids.length === 1 ? nodeLink(ids[0], profile.nodeName(ids[0])) : muted(count(ids.length, "node"));
}

const cpuSeconds = ({ usage: [user, system] }) => user + system;
const nativeNote = ({ usage: [, , , , native] }) => `${seconds(native)} in threads with no Python frames`;

function usageBar({ subtask }) {
  const parts = USAGE.map((part, at) => ({ ...part, value: subtask.usage[at] }));
  return stackedBar(
    parts,
    sum(parts, (part) => part.value),
    seconds,
  );
}
