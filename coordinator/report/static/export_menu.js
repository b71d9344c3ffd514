// Downloads of a profile. Each holds as much of what is on screen as its format can, and the menu says how much.

import { changed, pairs, state } from "./address.js";
import { api, complaint } from "./api.js";
import { baselineId } from "./comparison.js";
import { h } from "./dom.js";
import { saveFile } from "./download.js";
import { rangeText } from "./format.js";
import { viewed } from "./profile.js";
import { redraw } from "./redraw.js";
import { viewTitle } from "./sample_controls.js";
import { hasRange, rowFilter } from "./weights.js";
import { alertBar, muted } from "./widgets.js";

const HAS_VIEWS = true;
const PAGE = ["html", "HTML", "this page, as it is now"];
const DATA_FORMATS = [
  ["rayflame", "rayflame", "lossless"],
  ["speedscope", "speedscope", "JSON", HAS_VIEWS],
  ["pprof", "pprof", "with labels", HAS_VIEWS],
  ["chrome", "Chrome trace", "for Perfetto"],
  ["folded", "Folded stacks", "for flamegraph.pl", HAS_VIEWS],
];

let busy = false;
let failure = null;

export function exportMenu(id, profile) {
  const range = rowFilter(viewed(profile, state.view), "full", state.from, state.to);
  const cut = hasRange(range) && { start: range.from, end: range.to < profile.seconds ? range.to : null };
  const against = baselineId() ? null : state.against;
  const screen = { against: baselineId(), fragment: String(pairs(changed({ profile: null, against }))) };
  const entry = ([format, name, hint], fields) => {
    const onclick = (event) => {
      event.preventDefault();
      download(id, { format, ...fields });
    };
    const href = api.exportUrl(id, { format, ...fields });
    return h("a.spread", { href, download: "", onclick }, name, muted(hint));
  };
  const view = state.view !== "full" && Object.hasOwn(profile.views, state.view) ? state.view : null;
  const extent = `All vertices, ${cut ? `from ${rangeText(range)}` : "over the whole window"}.`;
  const lost =
    ["vertex", "node", "against"].some((key) => state[key]) && " Only HTML keeps the rest of your selection.";
  const dataEntry = ([format, name, hint, hasViews]) => {
    const held = hasViews ? `view ${view && viewTitle(view)}` : "without this view";
    return entry([format, name, view ? held : hint], { ...cut, view: hasViews ? view : null });
  };
  return [
    h("button", { popovertarget: "exports", "aria-busy": busy }, "Export ▾"),
    h(
      "div.menu",
      { id: "exports", popover: "auto", onclick: (event) => event.currentTarget.hidePopover() },
      entry(PAGE, screen),
      h("p.muted.small", extent, lost),
      DATA_FORMATS.map(dataEntry),
    ),
  ];
}

export const exportFailure = () => alertBar(failure?.view === state && failure.message);

// Fetched here, since a browser that follows a link to an error saves it or says nothing.
async function download(id, fields) {
  [busy, failure] = [true, null];
  redraw();
  try {
    const { name, blob } = await api.export(id, fields);
    saveFile(name, blob);
  } catch (error) {
    failure = { message: complaint(error) && `The export failed. ${error.message}`, view: state };
  }
  busy = false;
  redraw();
}
