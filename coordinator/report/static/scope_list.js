// The list beside the tabs that chooses a vertex or one of its subtasks.

import { changed, link } from "./address.js";
import { h } from "./dom.js";
import { count, micros, ratio, sum } from "./format.js";
import { sampledIn } from "./narrowing.js";
import { memo } from "./redraw.js";
import { scopeView } from "./selection.js";
import { outlierBadges } from "./subtask_rows.js";
import { paged } from "./table.js";
import { timeOf } from "./weights.js";
import { meter, muted } from "./widgets.js";

const PAGE = 16;

const verticesByTime = memo((profile, filter) => {
  const rows = profile.vertices.map((vertex) => ({
    vertex,
    sampled: sampledIn(profile, vertex.subtasks, filter),
    time: timeOf(profile, vertex.tracks, filter),
    hasOutlier: vertex.subtasks.some((subtask) => subtask.outliers.length),
  }));
  // Names in brackets are the driver and Ray's housekeeping, which the job's own vertices go before.
  const aside = ({ vertex }) => vertex.key.startsWith("(");
  return rows.sort((a, b) => aside(a) - aside(b) || b.time - a.time);
});

// In a long list, those that matter must not be hidden behind "Show more".
const subtasksInOrder = memo((sampled, chosen) => {
  const subtasks = !chosen || sampled.includes(chosen) ? sampled : [chosen, ...sampled];
  const rank = (subtask) =>
    subtask.outliers.length > 0 || (subtask === chosen && subtasks.indexOf(chosen) >= PAGE);
  return subtasks.length > PAGE ? subtasks.toSorted((a, b) => rank(b) - rank(a)) : subtasks;
});

export function scopeList({ profile, scope, filter }) {
  const rows = verticesByTime(profile, filter).filter(
    (row) => row.sampled.length || row.time || row.vertex === scope.vertex,
  );
  const total = sum(rows, (row) => row.time);
  const entry = (vertex, subtask, ...content) => {
    const current = vertex === scope.vertex && subtask === scope.subtask;
    return link(changed(scopeView(vertex, subtask)), { "aria-current": current }, content);
  };
  const subtaskEntry = (subtask) => {
    const name = h("span.clip", { title: subtask.label }, muted(`#${subtask.index} `), subtask.label);
    return h("li", entry(subtask.vertex, subtask, h("span.spread", name, outlierBadges(subtask))));
  };
  const vertexEntry = ({ vertex, sampled, time, hasOutlier }) => {
    const name = h("strong.clip", { title: vertex.key }, vertex.key);
    const flag =
      hasOutlier && h("span.flag", { role: "img", "aria-label": "has an outlier", title: "Has an outlier" });
    // An outline does not know how many of the others ran in a range.
    const size = profile.is_outline ? `${count(vertex.size, "subtask")} in all` : count(sampled.length, "subtask");
    const lines = [
      h("span.spread", h("span.named", name, flag), muted(micros(time))),
      h("span.spread.small", muted(size), meter(ratio(time, total))),
    ];
    const open = vertex === scope.vertex;
    const [subtasks, more] = open
      ? paged("scope", subtasksInOrder(sampled, scope.subtask), subtaskEntry, PAGE)
      : [];
    return h("li", entry(vertex, undefined, lines), open && h("ul", subtasks), more);
  };
  const all = entry(
    undefined,
    undefined,
    h("span.spread", h("strong", "All vertices"), muted(micros(total))),
  );
  const [vertices, more] = paged("vertices", rows, vertexEntry);
  return h("nav.card.scopes", { "aria-label": "Vertices" }, h("ul", h("li", all), vertices), more);
}
