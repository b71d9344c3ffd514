// Under the graph: the selected function over all its callers, and who spends time in it.

import { change, changed, link } from "./address.js";
import { frameColor } from "./colors.js";
import { h } from "./dom.js";
import { count, integer, micros, percent } from "./format.js";
import { figures, frameTitle, hotLines } from "./frame_facts.js";
import { functionRows } from "./functions_tab.js";
import { memo } from "./redraw.js";
import { scopeView, subtaskName } from "./selection.js";
import { outlierBadges, selectedFrameTimes, subtaskRows } from "./subtask_rows.js";
import { frameTimes } from "./weights.js";
import { button, meter, muted, swatch } from "./widgets.js";

const LISTED = 8;

const baselineTime = memo((before, frame) => before && frameTimes(before, frame).total);
const hottest = memo((rows) => rows.filter((row) => row.self).sort((a, b) => b.self - a.self));

export function framePanel(selection) {
  const details = selection.frame ? selectedFrame(selection) : hottestFunctions(selection);
  return h("div.panel", details, spenders(selection));
}

function selectedFrame({ frame, weights, before }) {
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
    figures({ ...times, before: baselineTime(before, frame) }, weights, before),
    hotLines(times.lines, frame, times.total),
  );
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
  return h("section", h("div", h("h4", "Most self time"), h("ul.bars", rows)));
}

function spenders(selection) {
  const { frame, scope } = selection;
  const time = (row) => (frame ? row.inFrame : row.time);
  const rows = subtaskRows(selection)
    .filter(time)
    .sort((a, b) => time(b) - time(a));
  const row = (each) => {
    const { subtask } = each;
    const props = { class: "clip", title: subtask.vertex.key, "aria-current": subtask === scope.subtask };
    const name = link(changed(scopeView(subtask.vertex, subtask)), props, subtaskName(subtask));
    const bar = meter(time(each) / time(rows[0]), subtask.outliers.length ? "var(--bad)" : undefined);
    return h("li", h("span.named", name, outlierBadges(subtask)), bar, h("span.number", micros(time(each))));
  };
  const title = frame ? "Who spends time in it" : "Time by subtask";
  const extent = `${integer(rows.length)} of ${count(scope.peers.length, "subtask")}`;
  return h(
    "section",
    { "aria-label": title },
    h(
      "div",
      h(
        "div.spread",
        h("h4", title),
        link(changed({ tab: "subtasks", sort: null }), {}, muted(`${extent} →`)),
      ),
      h("ul.bars", rows.slice(0, LISTED).map(row)),
    ),
  );
}
