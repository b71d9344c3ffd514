// Under the graph: the selected function over all its callers, and who spends time in it.

import { activityChart } from "./activity.js";
import { change, changed, link } from "./address.js";
import { frameColor } from "./colors.js";
import { h } from "./dom.js";
import { count, integer, micros, percent, rangeText, timeOr } from "./format.js";
import { figures, frameTitle, hotLines } from "./frame_facts.js";
import { functionRows } from "./functions_tab.js";
import { outlineNote } from "./outline.js";
import { memo } from "./redraw.js";
import { viewTitle } from "./sample_controls.js";
import { outlierBadges, selectedFrameTimes, subtaskLink, subtaskRows } from "./subtask_rows.js";
import { frameTimes, hasRange, waitTimes } from "./weights.js";
import { button, meter, sentence, swatch } from "./widgets.js";

const LISTED = 8;

const baselineTime = memo((before, frame) => before && frameTimes(before, frame).total);
const waitsOf = memo(waitTimes);
const hottest = memo((rows) => rows.filter((row) => row.self).sort((a, b) => b.self - a.self));

export function framePanel(selection) {
  const { profile, frame } = selection;
  const [ofCode, ofSubtasks] = frame ? [selectedFrame, spenders] : [hottestFunctions, sideBySide];
  return h("div.panel", ofCode(selection), profile.is_outline ? outlineNote(profile) : ofSubtasks(selection));
}

function selectedFrame(selection) {
  const { frame, weights, before } = selection;
  const times = selectedFrameTimes(weights, frame);
  return h(
    "section",
    { "aria-label": "Selected frame" },
    h(
      "div.spread",
      frameTitle(frame),
      h(
        "span.actions",
        button("Callers", () => change({ callers: frame.name, zoom: null })),
        button("×", () => change({ frame: null }), { class: "quiet", "aria-label": "Deselect the frame" }),
      ),
    ),
    hotLines(times.lines, frame, times.total),
    figures({ ...times, before: baselineTime(before, frame) }, weights, before),
    h("p.muted.small", wholeOfShares(selection), wholeOfFinding(selection)),
    waitsIn(selection, times),
  );
}

function waitsIn({ profile, scope, filter }, { stacks, total }) {
  const waits = [...waitsOf(profile, scope.tracks, filter, stacks)].sort((a, b) => b[1] - a[1]);
  const row = ([name, time]) =>
    h(
      "li",
      h("span.clip", { title: name }, sentence(name)),
      meter(time / total),
      h("span.number", percent(time / total)),
    );
  const list = h("ul.bars", { "aria-label": "Waits" }, waits.slice(0, LISTED).map(row));
  const rest = waits.length > LISTED && h("p.muted.small", `And ${integer(waits.length - LISTED)} smaller.`);
  return (
    waits.length > 0 &&
    h("div", h("h2.minor", "What it waits for or is in, as shares of its total"), list, rest)
  );
}

function wholeOfShares({ scope, view, filter, weights }) {
  const range = hasRange(filter) ? `, ${rangeText(filter)}` : "";
  return `Shares are of ${micros(weights.total)}: all ${timeOr("time", "growth")} of ${scope.vertex ? scope.name : "all vertices"} in the view ${viewTitle(view)}${range}. `;
}

/** A finding counts other time than the graph does, so its figure needs its own words. */
function wholeOfFinding({ profile, scope, view, frame }) {
  const isShown = ({ place }) =>
    place?.frame === frame.name &&
    (place.view ?? "full") === view &&
    (place.vertex ?? null) === (scope.vertex?.key ?? null) &&
    (place.subtask ?? null) === (scope.subtask?.index ?? null);
  return profile.findings.find((each) => each.share_of && isShown(each))?.share_of;
}

function hottestFunctions({ weights, before }) {
  const row = ({ frame, self }) =>
    h(
      "li",
      link(
        changed({ frame: frame.name }),
        { class: "clip", title: frame.name },
        swatch(frameColor(frame)),
        frame.func,
      ),
      meter(self / weights.total),
      h("span.number", percent(self / weights.total)),
    );
  const rows = hottest(functionRows(weights, before)).slice(0, LISTED).map(row);
  return h("section", h("div", h("h2.minor", timeOr("Most self time", "Most growth of its own")), h("ul.bars", rows)));
}

function spenders(selection) {
  const rows = subtaskRows(selection)
    .filter((row) => row.inFrame)
    .sort((a, b) => b.inFrame - a.inFrame);
  const cells = ({ inFrame, subtask }) => [
    meter(inFrame / rows[0].inFrame, subtask.outliers.length ? "var(--bad)" : undefined),
    h("span.number", micros(inFrame)),
  ];
  const extent = `${integer(rows.length)} of ${count(selection.peers.length, "subtask")}`;
  return subtaskList(timeOr("Who spends time in it", "Who grows in it"), extent, selection.scope, rows, cells);
}

/** Only subtasks that run the same code are worth comparing. */
function sideBySide(selection) {
  if (!selection.scope.isOneVertex || selection.peers.length < 2) return null;
  const rows = subtaskRows(selection).filter((row) => row.time);
  const { bar, key } = activityChart(selection, rows);
  const cells = (row) => [bar(row), h("span.number", micros(row.time))];
  const extent = count(selection.peers.length, "subtask");
  return subtaskList("Side by side", extent, selection.scope, rows, cells, key);
}

function subtaskList(title, extent, scope, rows, cells, footer) {
  const line = (row) =>
    h("li", h("span.named", subtaskLink(row.subtask, scope), outlierBadges(row.subtask)), cells(row));
  const all = link(changed({ tab: "subtasks", sort: null }), { class: "muted small" }, `${extent} →`);
  const list = h("ul.bars", rows.slice(0, LISTED).map(line));
  return h(
    "section",
    { "aria-label": title },
    h("div", h("div.spread", h("h2.minor", title), all), list, footer),
  );
}
