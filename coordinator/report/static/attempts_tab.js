// Every attempt, with when it ran and how it ended.

import { nodeLink, taskLink } from "./dashboard.js";
import { h } from "./dom.js";
import { micros, seconds, words } from "./format.js";
import { memo } from "./redraw.js";
import { subtaskLink } from "./subtask_rows.js";
import { table } from "./table.js";
import { eachRow, rowFilter, timeOf } from "./weights.js";
import { badge, empty, muted } from "./widgets.js";

const TONES = { running: "info", finished: "good", cancelled: "", unknown: "" };
const toneOf = ({ outcome }) => TONES[outcome] ?? "bad";

export const attemptsIn = memo(({ subtask, peers }) =>
  (subtask ? [subtask] : peers).flatMap((each) => each.attempts),
);

const rowsOf = memo((profile, scope, filter) => {
  const rows = attemptsIn(scope).map((attempt) => ({
    attempt,
    time: timeOf(profile, attempt.tracks, filter),
  }));
  return rows.sort((a, b) => (toneOf(b.attempt) === "bad") - (toneOf(a.attempt) === "bad"));
});

export function attemptsTab({ profile, scope, filter }) {
  const rows = rowsOf(profile, scope, filter);
  if (!rows.length) return empty("No attempts", "This work ran outside any Ray task, as a driver's does.");
  const duration = ({ attempt: { started, ended } }) => (started && ended ? ended - started : -1);
  const node = ({ attempt }) => profile.node_ids[attempt.node];
  const columns = [
    {
      title: "Subtask",
      class: "wide",
      cell: ({ attempt }) => [subtaskLink(attempt.subtask, scope, attempt), explanation(attempt)],
    },
    {
      key: "outcome",
      firstOrder: "outcome",
      title: "Outcome",
      value: ({ attempt }) => attempt.outcome,
      cell: ({ attempt }) => badge(words(attempt.outcome), toneOf(attempt)),
    },
    { title: "Task", cell: ({ attempt }) => taskLink(attempt.task_id, attempt.subtask.vertex.job_id) },
    { title: "Attempt", class: "number", cell: ({ attempt }) => attempt.number ?? muted("?") },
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
      title: "Sampled",
      class: "number",
      value: (row) => row.time,
      cell: (row) => micros(row.time),
    },
    { title: "In the window", class: "chart narrow", cell: ({ attempt }) => span(profile, attempt) },
  ];
  return table("Attempts", rows, columns);
}

function explanation({ explanation: text, diagnostics }) {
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
