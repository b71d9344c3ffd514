// Subtasks side by side: where each spends its time, and what it gets from the machine.

import { activityChart } from "./activity.js";
import { nodeLink, workLink } from "./dashboard.js";
import { h } from "./dom.js";
import { count, micros, percent, ratio, seconds, sum } from "./format.js";
import { outlierBadges, subtaskLink, subtaskRows } from "./subtask_rows.js";
import { table } from "./table.js";
import { chip, legend, meter, muted, stackedBar } from "./widgets.js";

const USAGE = [
  { label: "User", color: "var(--running)" },
  { label: "System", color: "var(--system)" },
  { label: "Queued for a core", color: "var(--queued)" },
  { label: "Waiting", color: "var(--waiting)" },
];

export function subtasksTab(selection) {
  const { profile, scope, frame } = selection;
  const rows = subtaskRows(selection);
  const activity = activityChart(selection, rows);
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
    { title: "Where it goes", class: "chart", cell: activity.bar },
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
  return [
    h(
      "div.toolbar",
      activity.key,
      h("span.grow"),
      Boolean(frame) && chip(`Frame ${frame.func}`, { frame: null }),
    ),
    table("Subtasks", rows, columns, frame && "-frame"),
    h("div.toolbar.small", h("span.grow"), legend(USAGE)),
  ];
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
