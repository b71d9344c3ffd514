// The cluster's past, as watching has kept it: a row for each job, the incidents, and profiles of any range.

import { change, state } from "./address.js";
import { api } from "./api.js";
import { h } from "./dom.js";
import { problemList } from "./findings.js";
import { bytes, clock, seconds } from "./format.js";
import { incidentList } from "./incidents.js";
import { resource } from "./resources.js";
import { actionButton, forbidden, startNotices } from "./starting.js";
import { watchChart } from "./watch_chart.js";
import { rangeBar } from "./watch_range.js";
import { empty, select, whenLoaded } from "./widgets.js";

const REFRESH_MILLISECONDS = 5000;
const POINTS = 300;
const SPANS = [
  ["10m", "10 minutes"],
  ["1h", "Hour"],
  ["6h", "6 hours"],
  ["24h", "Day"],
  ["168h", "Week"],
];
const STOP_QUESTION = "Stop watching, for everyone on this cluster? What is stored stays.";

export function watchScreen() {
  const span = SPANS.find(([value]) => value === state.last)?.[0] ?? "1h";
  const fetchValue = () => api.timeline({ since: span, points: POINTS });
  const source = resource(`timeline ${span}`, fetchValue, () => REFRESH_MILLISECONDS);
  const watch = source.value?.watch;
  return [
    h(
      "div.heading",
      h("div.grow", h("h1", "Timeline"), h("p.muted", watch ? summary(watch) : "\u00a0")),
      select("The last", span, SPANS, (last) => change({ last })),
      watch && watchSwitch(watch, source),
    ),
    startNotices(),
    whenLoaded(source, "the timeline", content),
  ];
}

function summary({ watching, interval, job_id: job, stored_bytes: size, oldest }) {
  const now = watching
    ? `Watching ${job ? `job ${job}` : "every job"}, with a sample every ${seconds(interval)}`
    : "Not watching";
  return oldest ? `${now} · ${bytes(size)} kept, since ${clock(oldest)}` : now;
}

function watchSwitch({ watching }, source) {
  const flip = async () => {
    if (watching && !confirm(STOP_QUESTION)) return;
    await (watching ? api.unwatch() : api.watch());
    await source.load();
  };
  const props = { class: watching ? "" : "primary", disabled: forbidden() };
  return actionButton(watching ? "Stop watching" : "Start watching", flip, props);
}

function content(timeline) {
  const { jobs, incidents, watch } = timeline;
  const advice = watch.watching
    ? "A job appears here a few seconds after it starts."
    : "Watching samples every job at a low rate, so that you can look back at any minute and are told when a job stalls.";
  return [
    problemList(watch.problems),
    incidentList(incidents),
    jobs.length
      ? h("section.card", { "aria-label": "Jobs over time" }, watchChart(timeline), rangeBar())
      : h("div.card", empty("No job was sampled in this time", advice)),
  ];
}
