// Who waits for whom, and the work that has not started. `viewer_waits.py` says what the boxes and arrows are.

import { h } from "./dom.js";
import { firstFew } from "./findings.js";
import { count, words } from "./format.js";
import { placeLink } from "./places.js";
import { memo } from "./redraw.js";
import { BOX, layOutWaits } from "./wait_layout.js";
import { badge, muted, sentence } from "./widgets.js";

const layoutOf = memo(({ boxes, edges }) => layOutWaits(boxes.length, edges));

/** Open from the start where the waits are the answer. */
export function waitGraph(waits) {
  const { boxes, edges, left_out: leftOut } = waits;
  if (!edges.length) return null;
  const { boxes: slots, paths, width, height } = layoutOf(waits);
  const hasCycle = boxes.some((box) => box.in_cycle);
  const arrow = (edge, at) => {
    const kind = [edge.in_cycle && "bad", edge.inferred && "inferred"].filter(Boolean).join(" ");
    return [
      h("path.line", { d: paths[at].line, class: kind }),
      h("path.head", { d: paths[at].head, class: kind }),
    ];
  };
  const notes = [
    "An arrow points to what is waited for. A click on a box shows its stack.",
    edges.some((edge) => edge.inferred) && "A dashed arrow is inferred, and was not read from a reference.",
    leftOut > 0 && `Left out: ${count(leftOut, "box", "boxes")} with less waiting.`,
  ];
  return h(
    "details.card.waits",
    { open: (hasCycle || boxes.some((box) => box.stuck)) && "", "aria-label": "Who waits for whom" },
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
  const name = (edge) => boxes[edge.to].title + (edge.inferred ? " (inferred)" : "");
  return edges.filter((edge) => edge.from === from).map(name);
}

function waitBox({ title, where, detail, in_cycle, stuck, place }, { left, top }, awaited) {
  const lines = [
    h("span.spread", h("strong.clip", title), in_cycle && badge("In the cycle", "bad")),
    h("code.clip", where),
    h("span.clip.muted.small", detail),
    awaited.length > 0 && h("span.unseen", `Waits for ${awaited.join(", ")}`),
  ];
  const props = {
    class: `wait-box ${in_cycle || stuck ? "bad" : ""}`,
    title: [title, where, detail].join("\n"),
  };
  const style = `left:${left}px;top:${top}px;width:${BOX.width}px;height:${BOX.height}px`;
  return h("li", { style }, place ? placeLink(place, props, lines) : h("div", props, lines));
}

export function pendingList(pending) {
  const holder = ({ name, place }) =>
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
  return pending.length > 0 && firstFew("Pending work", pending, row);
}
