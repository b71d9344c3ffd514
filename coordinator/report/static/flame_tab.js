// The flame graph with its options, its legend and the panel on the selected frame.

import { change, isOn, state } from "./address.js";
import { changeLegend, kindLegend } from "./colors.js";
import { h } from "./dom.js";
import { flameGraph } from "./flame_graph.js";
import { matcher, micros, percent } from "./format.js";
import { framePanel } from "./frame_panel.js";
import { memo } from "./redraw.js";
import { rayFramesOption } from "./sample_controls.js";
import { buildTree } from "./tree.js";
import { branchByKey, searchTree } from "./tree_search.js";
import { button, checkbox, chip, empty, legend, searchBox } from "./widgets.js";

const KEYS = [
  ["↑↓←→", "move"],
  ["Enter", "zoom"],
  ["Esc", "reset"],
  ["C", "callers"],
];

const treeOf = memo(buildTree);
const zoomOf = memo(branchByKey);
const searchOf = memo((tree, typed) => matcher(typed) && searchTree(tree, matcher(typed)));

export function flameTab(selection) {
  const { profile, scope, weights, before, frame, callers } = selection;
  const tree = treeOf(weights, before, isOn("invert"), callers, scope.name);
  const zoom = zoomOf(tree, state.zoom);
  const search = searchOf(tree, state.search);
  const invert = (on) => change({ invert: on ? 1 : null, callers: null, zoom: null });
  const keys = KEYS.map(([key, action]) => h("span", h("kbd", key), ` ${action} `));
  return [
    h(
      "div.toolbar",
      searchBox("Search frames", () => search && selectNextMatch(search, frame)),
      h("span.matched", { role: "status" }, search && matchedShare(search, weights)),
      search ? h("span.grow") : howToRead(tree),
      Boolean(callers) && chip(`Callers of ${callers.func}`, { callers: null, zoom: null }),
      Boolean(zoom.parent) && button("Reset zoom", () => change({ zoom: null })),
      checkbox("Inverted", tree.step < 0, invert, "Start at the innermost frames, with their callers below"),
      rayFramesOption(),
    ),
    tree.root.size
      ? flameGraph({ tree, zoom, frame, search })
      : empty("No callers here", `${callers.name} is in none of the selected samples.`),
    h(
      "div.toolbar.small",
      legend(before ? changeLegend() : kindLegend(profile.kinds)),
      h("span.grow"),
      h("span.legend", { id: "flame-keys" }, keys),
    ),
    framePanel(selection),
  ];
}

function howToRead({ step }) {
  const below = step > 0 ? "what it calls" : "its callers";
  return h("p.grow.muted.small.primer", `Each bar is a function, with ${below} below. Wider means more time.`);
}

/** Steps through the matching functions, widest first. */
function selectNextMatch(search, selected) {
  const frames = [...search.frames].sort((a, b) => b[1] - a[1]).map(([frame]) => frame);
  const next = frames[(frames.indexOf(selected) + 1) % frames.length];
  if (next) change({ frame: next.name, zoom: null }, { gesture: "search" });
}

function matchedShare(search, weights) {
  if (!search.frames.size) return "No match";
  return [h("strong", percent(search.micros / weights.total)), ` matched · ${micros(search.micros)}`];
}
