// What a profile leads with: its findings, and what it lacks.

import { link, state } from "./address.js";
import { h } from "./dom.js";
import { count, words } from "./format.js";
import { redraw } from "./redraw.js";
import { badge, button } from "./widgets.js";

const FIRST_FEW = 3;
const TONES = { straggler: "bad", stuck: "bad", hotspot: "" };
const unfolded = new Set();

/** A sentence in which `this` is code. */
export function sentence(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", part) : part));
}

function firstFew(noun, items, draw, onclick) {
  const open = unfolded.has(noun);
  const toggle = () => {
    if (!unfolded.delete(noun)) unfolded.add(noun);
    redraw();
  };
  const rest = items.length - FIRST_FEW;
  const text = open ? "Show fewer" : `Show ${count(rest, `more ${noun.toLowerCase()}`)}`;
  return h(
    "section.card.leads",
    { "aria-label": `${noun}s` },
    h(
      "ul",
      { onclick },
      (open ? items : items.slice(0, FIRST_FEW)).map((item) => h("li", draw(item))),
    ),
    rest > 0 && button(text, toggle, { class: "quiet", "aria-expanded": open }),
  );
}

export function findingList(findings) {
  return findings.length > 0 && firstFew("Finding", findings, findingLink, revealGraph);
}

function revealGraph() {
  requestAnimationFrame(() => document.querySelector(".flame")?.scrollIntoView({ block: "nearest" }));
}

function findingLink({ kind, vertex, subtask, frame, message, node_id: node }) {
  // A fresh view, since a range, a zoom or a search that was left over could hide the frame.
  const place = node && !frame ? { tab: "nodes", node } : { vertex, subtask, frame };
  const label = h("span", badge(words(kind), TONES[kind] ?? "warn"));
  const view = { profile: state.profile, against: state.against === "rest" ? null : state.against, ...place };
  return link(
    view,
    { class: "lead" },
    label,
    h("span", sentence(message)),
    h("span.muted", { "aria-hidden": true }, "→"),
  );
}

export function problemList(problems) {
  const row = ({ cause, message }) =>
    h("div.lead", h("span", badge(words(cause), "warn")), h("span", sentence(message)));
  return problems.length > 0 && h("div.problems", firstFew("Problem", problems, row));
}
