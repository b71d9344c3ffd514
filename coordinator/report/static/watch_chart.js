// Each job's threads over time, with its incidents and what was not sampled. A drag selects a range.

import { change } from "./address.js";
import { h } from "./dom.js";
import { clock, count, words } from "./format.js";
import { incidentLink, incidentTone } from "./incidents.js";
import { paged } from "./table.js";
import { chosenRanges } from "./watch_range.js";
import { legend } from "./widgets.js";

const JOBS_PER_PAGE = 12;
const TICKS = [0, 0.25, 0.5, 0.75, 1];
const KEY = [
  { label: "Threads on CPU", color: "var(--running)" },
  { label: "Other threads", color: "var(--waiting)" },
  { label: "Not sampled", color: "var(--hatch)" },
  { label: "Some nodes are missing", color: "var(--hatch-warn)" },
  { label: "Open incident", color: "var(--bad)" },
  { label: "Past incident", color: "var(--warn)" },
];

let drag = null; // `{anchor}`, the time at which it began

export function watchChart(timeline) {
  const { start, end, jobs, incidents } = timeline;
  const troubled = new Set(incidents.filter(({ ended }) => !ended).map((each) => each.job_id));
  const lastSeen = (job) => job.present.findLastIndex(Boolean);
  const ordered = jobs.toSorted(
    (a, b) => troubled.has(b.job_id) - troubled.has(a.job_id) || lastSeen(b) - lastSeen(a),
  );
  const [rows, more] = paged("watched jobs", ordered, (job) => jobRow(job, timeline), JOBS_PER_PAGE);
  const ticks = TICKS.map((share) => h("span", clock(start + share * (end - start))));
  return [
    h("ul.job-rows", rows, h("li", h("span"), h("span.spread.small.muted.ticks", ticks))),
    more,
    h("div.toolbar.small", legend(KEY)),
  ];
}

function jobRow(job, { start, end, step, gaps, incidents }) {
  const share = (time) => Math.max(0, Math.min(1, (time - start) / (end - start)));
  const over = (from, to) => `left:${share(from) * 100}%;width:${(share(to) - share(from)) * 100}%`;
  const most = Math.max(1, ...job.present);
  const area = (values, kind) =>
    h("path", { class: kind, d: `M0 0${values.map((value) => `V${-value}h1`).join("")}V0z` });
  const gap = ({ start: from, end: to, cause, node_id: node }) => {
    const title = `${node ? `Node ${node.slice(0, 8)} was not` : "Nothing was"} sampled: ${words(cause)}`;
    return h("span.gap", { class: node && "partial", style: over(from, to), title });
  };
  const range = ({ since, until, job: id, name }) =>
    (!id || id === job.job_id) && h("span.range", { class: name, style: over(since, until) });
  const mark = (incident) => {
    const title = `${words(incident.kind)} at ${clock(incident.started)}: ${incident.message}`;
    const style = over(incident.started, incident.ended ?? end);
    return incidentLink(incident, {
      class: `mark ${incidentTone(incident)}`,
      style,
      title,
      "aria-label": title,
    });
  };
  const box = { viewBox: `0 ${-most} ${(end - start) / step} ${most}`, preserveAspectRatio: "none" };
  return h(
    "li",
    { key: job.job_id, "aria-label": `Job ${job.job_id}` },
    h(
      "div",
      h("p.clip", { title: job.name }, h("strong", job.name)),
      h("p.muted.small.clip", `Job ${job.job_id} · up to ${count(Math.ceil(most), "thread")}`),
    ),
    h(
      "div.strip",
      h("div.marks", incidents.filter((each) => each.job_id === job.job_id).map(mark)),
      h(
        "div.plot",
        dragging(job, (part) => start + part * (end - start)),
        h("svg", { ...box, "aria-hidden": true }, area(job.present, "present"), area(job.on_cpu, "on-cpu")),
        gaps.map(gap),
        chosenRanges().map(range),
      ),
    ),
  );
}

function dragging({ job_id: job }, timeAt) {
  const timeOf = ({ currentTarget, clientX }) => {
    const { left, width } = currentTarget.getBoundingClientRect();
    return timeAt(Math.max(0, Math.min(1, (clientX - left) / width)));
  };
  return {
    onpointerdown(event) {
      if (event.button !== 0) return;
      event.currentTarget.setPointerCapture(event.pointerId);
      drag = { anchor: timeOf(event) };
    },
    onpointermove(event) {
      if (!event.currentTarget.hasPointerCapture(event.pointerId)) return;
      const ends = [drag.anchor, timeOf(event)];
      const [since, until] = [Math.floor(Math.min(...ends)), Math.ceil(Math.max(...ends))];
      change({ since, until, job }, { gesture: drag });
    },
  };
}
