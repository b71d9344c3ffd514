// Subtasks side by side: where each spends its time, and what it gets from the machine.

import { activityChart } from "./activity.js";
import { nodeLink, workLink } from "./dashboard.js";
import { h } from "./dom.js";
import { count, integer, micros, percent, ratio, seconds, sum, timeOr } from "./format.js";
import { subtaskGaugeColumns } from "./gauges.js";
import { nodeIdsOf, sampledIn, usageOf } from "./narrowing.js";
import { hasFailed, retriesOf, troubleBadges } from "./outcomes.js";
import { outlierBadges, subtaskLink, subtaskOrder, subtaskRows } from "./subtask_rows.js";
import { table } from "./table.js";
import { hasRange } from "./weights.js";
import { chip, empty, legend, meter, muted, stackedBar } from "./widgets.js";

const USAGE = [
  { label: "User", color: "var(--running)" },
  { label: "System", color: "var(--system)" },
  { label: "Queued for a core", color: "var(--queued)" },
  { label: "Waiting", color: "var(--waiting)" },
];

export function subtasksTab(selection) {
  const { profile, scope, filter, frame } = selection;
  const rows = subtaskRows(selection);
  if (!rows.length) return empty("No subtasks in this selection", "None was sampled there at that time.");
  const attempts = ({ subtask }) => sampledIn(profile, subtask.attempts, filter);
  const usage = ({ subtask }) => usageOf(profile, subtask.tracks, filter);
  const estimate = hasRange(filter) ? ", estimated for the range from its share of the samples" : "";
  const activity = activityChart(selection, rows);
  const columns = [
    {
      key: "index",
      firstOrder: "index",
      title: "Subtask",
      class: "wide",
      value: ({ subtask }) => subtaskOrder(subtask, scope),
      cell: ({ subtask }) => [subtaskLink(subtask, scope), outlierBadges(subtask)],
    },
    { title: "Id", cell: ({ subtask }) => workLink(subtask, subtask.vertex.job_id) },
    { title: "Node", cell: ({ subtask }) => nodesOf(profile, subtask, filter) },
    {
      key: "attempts",
      title: "Attempts",
      hint: "Sorted by failures and retries, then by number",
      class: "number",
      value: (row) => trouble(attempts(row)),
      cell: (row) => [troubleBadges(attempts(row)), integer(attempts(row).length)],
    },
    {
      key: "time",
      title: timeOr("Time", "Growth"),
      class: "number",
      value: (row) => row.time,
      cell: (row) => micros(row.time),
    },
    { title: "Where it goes", class: "chart", cell: activity.bar },
    frame && {
      key: "frame",
      title: "In the frame",
      class: "number",
      hint: "As a share of the subtask's own time",
      value: ({ inFrame, time }) => ratio(inFrame, time),
      cell: ({ inFrame, time }) => [percent(ratio(inFrame, time)), meter(ratio(inFrame, time))],
    },
    {
      key: "cpu",
      title: "CPU",
      hint: `User and system time${estimate}`,
      class: "number",
      value: (row) => cpuSeconds(usage(row)),
      cell: (row) => h("span", { title: nativeNote(usage(row)) }, seconds(cpuSeconds(usage(row)))),
    },
    {
      title: "Usage",
      hint: `Of all its threads${estimate}`,
      class: "chart narrow",
      cell: (row) => usageBar(usage(row)),
    },
    ...subtaskGaugeColumns(selection, rows),
  ];
  return [
    h(
      "div.toolbar",
      activity.key,
      h("span.grow"),
      Boolean(frame) && chip(`Frame ${frame.func}`, { frame: null }),
    ),
    table("Subtasks", rows, columns, frame && "-frame"),
    h(
      "div.toolbar.small",
      h("span.grow"),
      estimate && muted("In a range, CPU and usage are estimates."),
      legend(USAGE),
    ),
  ];
}

function trouble(attempts) {
  return attempts.filter(hasFailed).length + retriesOf(attempts) + attempts.length / (attempts.length + 1);
}

function nodesOf(profile, { tracks }, filter) {
  const ids = nodeIdsOf(profile, tracks, filter);
  return ids.length === 1 ? nodeLink(ids[0], profile.nodeName(ids[0])) : muted(count(ids.length, "node"));
}

const cpuSeconds = ([user, system]) => user + system;
const nativeNote = ([, , , , native]) => `${seconds(native)} in threads with no Python frames`;

function usageBar(usage) {
  const parts = USAGE.map((part, at) => ({ ...part, value: usage[at] }));
  return stackedBar(
    parts,
    sum(parts, (part) => part.value),
    seconds,
  );
}
