// Every attempt, with when it ran and how it ended.

import { nodeLink, taskLink } from "./dashboard.js";
import { h } from "./dom.js";
import { micros, seconds } from "./format.js";
import { sampledIn } from "./narrowing.js";
import { hasFailed, outcomeBadge, toneOf } from "./outcomes.js";
import { memo } from "./redraw.js";
import { subtaskLink, subtaskOrder } from "./subtask_rows.js";
import { table } from "./table.js";
import { eachRow, rowFilter, timeOf } from "./weights.js";
import { empty, muted } from "./widgets.js";

const rowsOf = memo((profile, { vertex, subtask }, filter) => {
  const all = (subtask ? [subtask] : (vertex ?? profile).subtasks).flatMap((each) => each.attempts);
  const rows = sampledIn(profile, all, filter).map((attempt) => ({ attempt }));
  return rows.sort((a, b) => hasFailed(b.attempt) - hasFailed(a.attempt));
});

export const attemptRows = ({ profile, scope, filter }) => rowsOf(profile, scope, filter);

export function attemptsTab(selection) {
  const { profile, scope, filter } = selection;
  const rows = attemptRows(selection);
  if (!rows.length)
    return empty("No attempts", "No Ray task ran in this selection. A driver works outside any task.");
  const time = ({ attempt }) => timeOf(profile, attempt.tracks, filter);
  const duration = ({ attempt: { started, ended } }) => (started && ended ? ended - started : -1);
  const node = ({ attempt }) => profile.node_ids[attempt.node];
  const columns = [
    {
      key: "index",
      firstOrder: "index",
      title: "Subtask",
      value: ({ attempt }) => subtaskOrder(attempt.subtask, scope),
      class: "wide",
      cell: ({ attempt }) => [subtaskLink(attempt.subtask, scope, attempt), explanation(attempt)],
    },
    {
      key: "outcome",
      firstOrder: "outcome",
      title: "Outcome",
      value: ({ attempt }) => attempt.outcome,
      cell: ({ attempt }) => outcomeBadge(attempt),
    },
    { title: "Task", cell: ({ attempt }) => taskLink(attempt.task_id, attempt.subtask.vertex.job_id) },
    {
      key: "number",
      title: "Attempt",
      value: ({ attempt }) => attempt.number ?? -1,
      class: "number",
      cell: ({ attempt }) => attempt.number ?? muted("?"),
    },
    { title: "Node", cell: (row) => nodeLink(node(row), profile.nodeName(node(row))) },
    { title: "Pid", class: "number muted", cell: ({ attempt }) => attempt.pid },
    {
      key: "duration",
      title: "Ran for",
      class: "number",
      value: duration,
      cell: (row) => (duration(row) < 0 ? muted("–") : seconds(duration(row))),
    },
    {
      key: "time",
      title: profile === profile.sampled ? "Sampled" : "Critical",
      class: "number",
      value: time,
      cell: (row) => micros(time(row)),
    },
    { title: "In the window", class: "chart narrow", cell: ({ attempt }) => span(profile.sampled, attempt) },
  ];
  return table("Attempts", rows, columns);
}

function explanation({ outcome, explanation: text, diagnostics }) {
  if (outcome === "finished" || outcome === "running") return null;
  const entries = Object.entries(diagnostics).map(([name, value]) => `${name}: ${value}`);
  const raw =
    entries.length > 0 && h("details", h("summary", "What Ray reported"), h("pre", entries.join("\n")));
  return (Boolean(text) || raw) && h("div.explanation", text, raw);
}

/** By Ray's times where it has them, else by the attempt's first and last samples. */
function span(profile, attempt) {
  let [first, last] = [profile.seconds, 0];
  for (const view of ["full", "awaiting"]) {
    eachRow(profile, attempt.tracks, rowFilter(profile, view), (...row) => {
      const time = row[4] * profile.slot_seconds;
      [first, last] = [Math.min(first, time), Math.max(last, time + profile.bucket_seconds)];
    });
  }
  const within = (epoch, sampled) =>
    Math.max(0, Math.min(profile.seconds, epoch ? epoch - profile.started : sampled));
  const [from, to] = [within(attempt.started, first), within(attempt.ended, last)];
  const [left, width] = [from, Math.max(0, to - from)].map((time) => (time / profile.seconds) * 100);
  const label = `${seconds(from)} to ${seconds(to)}`;
  const bar = h("span.span", { class: toneOf(attempt), style: `margin-left:${left}%;width:${width}%` });
  return h("span.meter.stacked", { role: "img", "aria-label": label, title: label }, bar);
}
