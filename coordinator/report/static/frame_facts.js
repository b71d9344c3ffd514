// What the page says about a frame: in a tooltip, in the panel under the graph, and to a screen reader.

import { frameColor, kindLabel } from "./colors.js";
import { h } from "./dom.js";
import { count, integer, micros, percent, points, sum } from "./format.js";
import { linesOf } from "./tree.js";
import { meter, muted, swatch } from "./widgets.js";

const HOT_LINES = 5;

export const framePlace = ({ file, line }) => (file && line ? `${file}:${line}` : file);

export function frameTitle(frame) {
  const place = frame.file && h("code", framePlace(frame));
  const kind = frame.kind !== "mark" && h("span", swatch(frameColor(frame)), kindLabel(frame.kind));
  return h("div.frame-title", h("strong", frame.func), h("span.muted", place, kind));
}

/** `times` has `total`, `samples`, and where they apply, `self` and `before`. */
export function figures(times, weights, before) {
  const figure = (name, main, aside) =>
    h("div", h("dt", name), h("dd", h("strong", main), " ", muted(aside)));
  const share = (name, value, whole) => figure(name, percent(value / whole), micros(value));
  return h(
    "dl.figures",
    share("Total", times.total, weights.total),
    times.self !== null && share("Self", times.self, weights.total),
    before && share("Baseline", times.before, before.total),
    before && figure("Change", points(times.total / weights.total - times.before / before.total)),
    weights.isSampled && figure("Samples", integer(times.samples)),
  );
}

export function hotLines(lines, frame, total) {
  const hottest = [...lines].sort((a, b) => b[1] - a[1] || a[0] - b[0]).slice(0, HOT_LINES);
  const file = frame.file.split("/").pop();
  const row = ([line, time]) =>
    h("li", h("code.clip", `${file}:${line}`), meter(time / total), h("span.number", percent(time / total)));
  return (
    lines.size > 0 &&
    h(
      "div",
      h("h2.minor", "Hot lines, as shares of its total"),
      h("ul.bars", { "aria-label": "Hot lines" }, hottest.map(row)),
    )
  );
}

export function tooltipContent(tree, { branch, crowd }) {
  const { weights, before } = tree;
  if (crowd) {
    const share = percent(sum(crowd, (each) => each.micros) / weights.total);
    return [h("strong", `${count(crowd.length, "narrow frame")}, ${share}`), muted("Click for the widest.")];
  }
  // In an inverted tree, where a stack ends says nothing about a function's own time.
  const self = tree.step > 0 && branch.parent ? branch.self : null;
  const times = { total: branch.micros, self, samples: branch.samples, before: branch.before };
  const lines = hotLines(linesOf(branch), branch.frame, branch.micros);
  return [frameTitle(branch.frame), figures(times, weights, before), lines];
}

export function describeBranch({ weights, before, step }, branch) {
  const parts = [
    `${branch.frame.name}: ${percent(branch.micros / weights.total)}`,
    micros(branch.micros),
    weights.isSampled && count(branch.samples, "sample"),
    before && `${percent(branch.before / before.total)} in the baseline`,
    `depth ${branch.depth}`,
    count(branch.children.length, step > 0 ? "callee" : "caller"),
  ];
  return parts.filter(Boolean).join(", ");
}
