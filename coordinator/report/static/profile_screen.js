// One profile: its findings first, then the tabs on the selected samples.

import { changed, link, state } from "./address.js";
import { attemptRows, attemptsTab } from "./attempts_tab.js";
import { comparisonChoice, comparisonNote, otherSource } from "./comparison.js";
import { h } from "./dom.js";
import { findingList, problemList } from "./findings.js";
import { flameTab } from "./flame_tab.js";
import { integer } from "./format.js";
import { functionsTab } from "./functions_tab.js";
import { nodesIn } from "./narrowing.js";
import { nodesTab } from "./nodes_tab.js";
import { outgrown } from "./outline.js";
import { profileHeading } from "./profile_heading.js";
import { limitChips, noSamples, prunedNote, viewChoice, viewNote } from "./sample_controls.js";
import { scopeList } from "./scope_list.js";
import { currentSelection } from "./selection.js";
import { isExport, profileSource } from "./sources.js";
import { subtasksTab } from "./subtasks_tab.js";
import { timeline } from "./timeline.js";
import { pendingList, waitGraph } from "./waits.js";
import { alertBar, empty, loading, whenLoaded } from "./widgets.js";

const TABS = [
  { name: "flame", title: "Flame graph", draw: flameTab, compares: true },
  { name: "functions", title: "Top functions", draw: functionsTab, compares: true },
  { name: "subtasks", title: "Subtasks", draw: subtasksTab, size: ({ peers }) => peers.length },
  {
    name: "attempts",
    title: "Attempts",
    draw: attemptsTab,
    size: (selection) => attemptRows(selection).length,
  },
  {
    name: "nodes",
    title: "Nodes",
    draw: nodesTab,
    size: ({ profile, scope, filter }) => nodesIn(profile, scope, filter).length,
  },
];

export function profileScreen() {
  const source = profileSource(isExport ? "profile" : state.profile);
  return whenLoaded(source, "this profile", ({ status, profile }) => [
    profileHeading(status, profile),
    status.state === "failed" &&
      h("div.card", { role: "alert" }, empty("This profile failed", status.message)),
    profile && findingList(profile.findings, profile.verdict),
    profile && problemList(profile.problems),
    profile && waitGraph(profile.waits),
    profile && pendingList(profile.pending, profile.findings),
    profile?.rows.length ? workspace(status, profile) : nothingYet(status, profile),
  ]);
}

function nothingYet(status, profile) {
  if (status.state === "failed") return null;
  if (status.state === "sampling") return h("div.card", loading("Waiting for the first samples…"));
  const reason = profile.problems.length
    ? "The notes above say why."
    : "No Python code ran during the window.";
  return h("div.card", empty("This profile has no samples", reason));
}

function workspace(status, profile) {
  const other = otherSource(status);
  const selection = currentSelection(profile, other?.value);
  const tab = TABS.find(({ name }) => name === state.tab) ?? TABS[0];
  const loadingAll = outgrown(selection, tab);
  if (loadingAll) return loadingAll;
  const tabLink = (each) => {
    const view = changed({ tab: each === TABS[0] ? null : each.name, sort: null });
    const size = each.size && !profile.is_outline && h("span.count", integer(each.size(selection)));
    return link(view, { "aria-current": each === tab && "page" }, each.title, size);
  };
  const { missing } = selection.scope;
  const window = (status.state === "sampling" && status.window) || profile.seconds;

  return h(
    "div.workspace",
    scopeList(selection),
    h(
      "div.card",
      h(
        "header",
        h("nav.tabs.grow", { "aria-label": "Tabs" }, TABS.map(tabLink)),
        limitChips(selection),
        tab.compares && comparisonChoice(selection),
      ),
      h("div.toolbar.samples", tab.name !== "nodes" && viewChoice(selection), timeline(selection, window)),
      alertBar(missing && `This profile has no ${missing}, so this is ${selection.scope.name}.`),
      tab.name !== "nodes" && viewNote(selection),
      tab.compares && comparisonNote(selection, other),
      tab.name !== "nodes" && tab.name !== "attempts" && prunedNote([profile, other?.value?.profile]),
      h(
        "div",
        { key: tab.name },
        tab.compares && !selection.weights.total ? noSamples(selection) : tab.draw(selection),
      ),
    ),
  );
}
