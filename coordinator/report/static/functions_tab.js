// The functions that take the most time, by themselves and with what they call.

import { changed, link, state } from "./address.js";
import { frameColor } from "./colors.js";
import { h } from "./dom.js";
import { count, matcher, micros, percent, points, timeOr } from "./format.js";
import { framePlace } from "./frame_facts.js";
import { memo } from "./redraw.js";
import { rayFramesOption } from "./sample_controls.js";
import { table } from "./table.js";
import { functionTimes } from "./weights.js";
import { empty, meter, muted, searchBox, swatch } from "./widgets.js";

const NO_TIME = { self: 0, total: 0 };

export const functionRows = memo((weights, before) => {
  const now = functionTimes(weights);
  const then = before ? functionTimes(before) : new Map();
  return [...new Set([...now.keys(), ...then.keys()])].map((frame) => {
    const { self, total } = now.get(frame) ?? NO_TIME;
    return { frame, self, total, before: then.get(frame) ?? NO_TIME };
  });
});

export function functionsTab({ weights, before }) {
  const matches = matcher(state.search);
  const rows = functionRows(weights, before).filter((row) => !matches || matches(row.frame.name));
  const changeOf = (row, key) => row[key] / weights.total - row.before[key] / before.total;
  // A fix shows as a loss, so the largest change comes first whichever its sign.
  if (before) rows.sort((a, b) => Math.abs(changeOf(b, "self")) - Math.abs(changeOf(a, "self")));
  const timeColumn = (key, title, hint) => ({
    key,
    title,
    hint,
    class: "number",
    value: (row) => row[key],
    cell: (row) => {
      const share = row[key] / weights.total;
      return [muted(micros(row[key])), h("span.share", percent(share)), meter(share)];
    },
  });
  const changeColumn = (key, title) => {
    const value = (row) => changeOf(row, key);
    const tone = (row) => (Math.abs(value(row)) < 0.0005 ? "muted" : value(row) > 0 ? "grew" : "shrank");
    const cell = (row) => h("span", { class: tone(row) }, points(value(row)));
    return before && { key: `${key}_change`, title, class: "number", value, cell };
  };
  const columns = [
    {
      key: "name",
      firstOrder: "name",
      title: "Function",
      class: "wide",
      value: (row) => row.frame.name,
      cell: name,
    },
    timeColumn("self", "Self", `${timeOr("Time", "Growth")} in the function itself`),
    changeColumn("self", "Self change"),
    timeColumn("total", "Total", `${timeOr("Time", "Growth")} in the function and in what it calls`),
    changeColumn("total", "Total change"),
    { title: "", cell: callersLink },
  ];
  return [
    h(
      "div.toolbar",
      searchBox("Search functions"),
      h("span.matched", { role: "status" }, count(rows.length, "function")),
      h("span.grow"),
      rayFramesOption(),
    ),
    rows.length
      ? table("Top functions", rows, columns, before ? null : "-self")
      : empty("No match", "No function or file has that in its name."),
  ];
}

const inGraph = (frame, callers) =>
  changed({ tab: null, sort: null, zoom: null, frame: frame.name, callers });

function name({ frame }) {
  const label = link(inGraph(frame, null), { title: frame.name }, swatch(frameColor(frame)), frame.func);
  return [label, " ", h("code.muted", framePlace(frame))];
}

function callersLink({ frame }) {
  return link(
    inGraph(frame, frame.name),
    { class: "muted", "aria-label": `Callers of ${frame.func}` },
    "Callers",
  );
}
