// Places boxes in columns, each to the right of those that wait for it, and routes the arrows.
//
// An arrow that passes a column gets a lane of its own there, so that it never seems to touch a box that it
// does not. An arrow that closes a cycle runs back through lanes above the boxes.

import { sum } from "./format.js";

export const BOX = { width: 232, height: 70 };
const GAP = { across: 52, down: 10 };
const LANE_PIXELS = 2;
const MARGIN_PIXELS = 24; // where an arrow turns round

/** `edges` have `from` and `to`, which are below `count`. Gives each box's corner and each edge's path. */
export function layOutWaits(count, edges) {
  const { ranks, backward } = rank(count, edges);
  const boxes = ranks.map((column) => ({ column, height: BOX.height, after: [] }));
  const routes = edges.map((edge) => route(boxes[edge.from], boxes[edge.to], backward.has(edge)));
  const slots = [...boxes, ...routes.flatMap((each) => each.lanes)];
  const columns = Map.groupBy(slots, (slot) => slot.column);
  for (let at = 0; at < columns.size; at++) stack(columns.get(at));
  return {
    boxes,
    paths: routes.map(pathOf),
    width: 2 * MARGIN_PIXELS + columns.size * (BOX.width + GAP.across) - GAP.across,
    height: Math.max(...slots.map((slot) => slot.top + slot.height)),
  };
}

/** Each box's column, by its longest way from a box that nobody waits for. */
function rank(count, edges) {
  const leaving = Map.groupBy(edges, (edge) => edge.from);
  const [open, seen, backward, finished] = [new Set(), new Set(), new Set(), []];
  const visit = (box) => {
    if (seen.has(box)) return;
    seen.add(box);
    open.add(box);
    for (const edge of leaving.get(box) ?? []) {
      if (open.has(edge.to)) backward.add(edge);
      else visit(edge.to);
    }
    open.delete(box);
    finished.push(box);
  };
  const all = Array.from({ length: count }, (_, box) => box);
  const awaited = new Set(edges.map((edge) => edge.to));
  [...all.filter((box) => !awaited.has(box)), ...all].forEach(visit);
  const ranks = all.map(() => 0);
  for (const edge of finished.toReversed().flatMap((box) => leaving.get(box) ?? [])) {
    if (!backward.has(edge)) ranks[edge.to] = Math.max(ranks[edge.to], ranks[edge.from] + 1);
  }
  return { ranks, backward };
}

function route(from, to, isBack) {
  const [first, last] = isBack ? [to.column, from.column] : [from.column + 1, to.column - 1];
  const lanes = [];
  for (let column = first; column <= last; column++) {
    lanes.push({ column, height: LANE_PIXELS, isBack, after: isBack ? [] : [lanes.at(-1) ?? from] });
  }
  if (!isBack) to.after.push(lanes.at(-1) ?? from);
  return { from, to, isBack, lanes };
}

/** Each slot as near as it can be to the height of what leads to it, which keeps arrows from crossing. */
function stack(slots) {
  const wish = ({ after, isBack }) => (isBack ? -1 : sum(after, middle) / (after.length || 1));
  let top = 0;
  for (const slot of slots.toSorted((a, b) => wish(a) - wish(b))) {
    Object.assign(slot, { top, left: MARGIN_PIXELS + slot.column * (BOX.width + GAP.across) });
    top += slot.height + GAP.down;
  }
}

const middle = (slot) => slot.top + slot.height / 2;
const leftOf = (slot) => [slot.left, middle(slot)];
const rightOf = (slot) => [slot.left + BOX.width, middle(slot)];

/** From the right of one box to the left of another, with a head. */
function pathOf({ from, to, isBack, lanes }) {
  const step = GAP.across / 2;
  let [x, y] = rightOf(from);
  let heading = 1;
  const parts = [`M${x} ${y}`];
  const curve = ([endX, endY], arriving) => {
    parts.push(`C${x + heading * step} ${y} ${endX - arriving * step} ${endY} ${endX} ${endY}`);
    [x, y, heading] = [endX, endY, arriving];
  };
  for (const lane of isBack ? lanes.toReversed() : lanes) {
    curve(isBack ? rightOf(lane) : leftOf(lane), isBack ? -1 : 1);
    x += heading * BOX.width;
    parts.push(`H${x}`);
  }
  curve(leftOf(to), 1);
  return { line: parts.join(""), head: `M${x} ${y}l-7 -4v8z` };
}
