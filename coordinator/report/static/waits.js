// Who waits for whom, and the work that has not started. `viewer_waits.py` says what the boxes and arrows are.

import { h } from "./dom.js";
import { firstFew } from "./findings.js";
import { count, words } from "./format.js";
import { placeLink } from "./places.js";
import { memo } from "./redraw.js";
import { BOX, layOutWaits } from "./wait_layout.js";
import { badge, muted, sentence } from "./widgets.js";

const ARROWS = {
  queued: "A dotted arrow is a wait for a call that is queued behind the one it points to.",
  inferred: "A dashed arrow is inferred: no reference names its target.",
};

const ABOUT_PENDING = ["deadlock", "unschedulable"];

const layoutOf = memo(({ boxes, edges }) => layOutWaits(boxes.length, edges));

export function waitGraph(waits) {
  const { boxes, edges, left_out: leftOut, open } = waits;
  if (!edges.length) return null;
  const { boxes: slots, paths, width, height } = layoutOf(waits);
  const hasCycle = boxes.some((box) => box.in_cycle);
  const arrow = (edge, at) => {
    const kind = [edge.in_cycle && "bad", edge.how].filter(Boolean).join(" ");
    return [
      h("path.line", { d: paths[at].line, class: kind }),
      h("path.head", { d: paths[at].head, class: kind }),
    ];
  };
  const notes = [
    "An arrow points to what is waited for. A click on a box shows its stack.",
    ...new Set(edges.map((edge) => ARROWS[edge.how])),
    leftOut > 0 && `Left out: ${count(leftOut, "box", "boxes")} with less waiting.`,
  ];
  return h(
    "details.card.waits",
    { open: open && "", "aria-label": "Who waits for whom" },
    h("summary", h("h2", "Who waits for whom"), hasCycle && badge("Cycle", "bad")),
    h(
      "div.wait-scroller",
      h(
        "div",
        { style: `width:${width}px;height:${height}px` },
        h("svg", { width, height, "aria-hidden": true }, edges.map(arrow)),
        h(
          "ul",
          boxes.map((box, at) => waitBox(box, slots[at], awaitedBy(waits, at))),
        ),
      ),
    ),
    h("p.muted.small", notes.filter(Boolean).join(" ")),
  );
}

function awaitedBy({ boxes, edges }, from) {
  const name = (edge) => boxes[edge.to].title + (edge.how ? ` (${edge.how})` : "");
  return edges.filter((edge) => edge.from === from).map(name);
}

function waitBox(box, { left, top }, awaited) {
  const { title, function: func, position, detail, in_cycle, stuck, place } = box;
  // The line is the answer, so a long name gives way to it.
  const where = func && [h("code.clip", func), h("code.muted", position.split("/").pop())];
  const lines = [
    h("strong.clip", title),
    where && h("span.named", where),
    h("span.spread", h("span.clip.muted.small", detail), in_cycle && badge("In the cycle", "bad")),
    awaited.length > 0 && h("span.unseen", `Waits for ${awaited.join(", ")}`),
  ];
  const props = {
    class: `wait-box ${in_cycle || stuck ? "bad" : ""}`,
    title: [title, func, position, detail].filter(Boolean).join("\n"),
  };
  const style = `left:${left}px;top:${top}px;width:${BOX.width}px;height:${BOX.height}px`;
  return h("li", { style }, place ? placeLink(place, props, lines) : h("div", props, lines));
}

export function pendingList(pending, findings) {
  const holder = ({ title: name, place }) =>
    place ? placeLink(place, { class: "holder" }, name) : h("span.holder", name);
  const row = ({ reason, message, stuck, holders }) =>
    h(
      "div.lead",
      h("span", badge(words(reason), stuck ? "bad" : "")),
      h(
        "span",
        sentence(message),
        holders.length > 0 && h("span.holders.small", muted("Held by"), holders.map(holder)),
      ),
    );
  // A queue is usual, and work that is stuck is mostly named by a finding already.
  const isNews =
    pending.some(({ stuck }) => stuck) && !findings.some(({ kind }) => ABOUT_PENDING.includes(kind));
  return (
    pending.length > 0 &&
    h(
      "details.card.waits",
      { open: isNews && "" },
      h("summary", h("h2", "Work that has not started")),
      firstFew("Pending work", pending, row),
    )
  );
}
