// What a profile leads with: its findings, and what it lacks.

import { h } from "./dom.js";
import { integer, words } from "./format.js";
import { placeLink } from "./places.js";
import { redraw } from "./redraw.js";
import { badge, button, sentence } from "./widgets.js";

const FIRST_FEW = 3;
const TONES = {
  straggler: "bad",
  stuck: "bad",
  deadlock: "bad",
  unschedulable: "bad",
  hotspot: "",
  verdict: "info",
};
const unfolded = new Set();

export function firstFew(name, items, draw, heading = null, few = FIRST_FEW) {
  const open = unfolded.has(name);
  const toggle = () => {
    if (!unfolded.delete(name)) unfolded.add(name);
    redraw();
  };
  const rest = items.length - few;
  const text = open ? "Show fewer" : `Show ${integer(rest)} more`;
  return h(
    "section.card.leads",
    { "aria-label": name },
    heading,
    h(
      "ul",
      (open ? items : items.slice(0, few)).map((item) => h("li", draw(item))),
    ),
    rest > 0 && button(text, toggle, { class: "quiet", "aria-expanded": open }),
  );
}

/** The answer comes first, and largest. `verdict` is the answer where no finding says what to change. */
export function findingList(findings, verdict = "") {
  const all = verdict ? [{ kind: "verdict", message: verdict }, ...findings] : findings;
  return all.length > 0 && firstFew("Findings", all, (finding) => findingRow(finding, finding === all[0]));
}

function findingRow({ kind, message, place }, isAnswer) {
  const parts = [h("span", badge(words(kind), TONES[kind] ?? "warn")), h("span", sentence(message))];
  const props = { class: isAnswer ? "lead answer" : "lead" };
  if (!place) return h("div", props, parts);
  const onward = isAnswer
    ? h("span.button", place.frame ? "Show the line" : "Show it")
    : h("span.muted", { "aria-hidden": true }, "→");
  return placeLink(place, props, parts, onward);
}

/** One of each cause comes first, so that one cause on many processes does not hide the others. */
export function problemList(problems) {
  const row = ({ cause, message }) =>
    h("div.lead", h("span", badge(words(cause), "warn")), h("span", sentence(message)));
  const firsts = problems.filter((each) => each === problems.find(({ cause }) => cause === each.cause));
  const ordered = [...new Set([...firsts, ...problems])];
  const few = Math.min(firsts.length, FIRST_FEW);
  return problems.length > 0 && h("div.problems", firstFew("Problems", ordered, row, null, few));
}
