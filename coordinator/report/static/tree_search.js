// Finds branches through the stacks, so that the tree need not be built to be searched.

import { descend, walk } from "./tree.js";

/** What stands for a branch in the address. */
export const branchKey = (branch) => (branch.parent ? (branch.id >>> 0).toString(36) : null);

/** The root, if there is no such branch. */
export function branchByKey({ root }, key) {
  const wanted = parseInt(key, 36) | 0;
  let place = null;
  if (key)
    walk(root, (side, stack, depth, _, id) => (place ??= id === wanted ? { side, stack, depth } : null));
  return place ? descend(root, place) : root;
}

/** The frame's widest outermost branch that is in view at that zoom, or null. */
export function widestOf({ root }, zoom, wanted) {
  const places = new Map();
  let widest = null;
  walk(zoom, (side, stack, depth, frame, id) => {
    if (frame !== wanted) return false;
    if (!places.has(id)) places.set(id, { side, stack, depth, size: 0 });
    const place = places.get(id);
    place.size += side.share(stack);
    if (!widest || place.size > widest.size) widest = place;
    return true;
  });
  return widest && descend(root, widest);
}

/** The matching frames with their sizes, the time under them counted once, and whether a branch has one. */
export function searchTree({ root, weights }, matches) {
  const { sides } = root;
  const all = new Set(sides.flatMap((side) => side.weights.frameAt));
  const matching = new Set([...all].filter((frame) => matches(frame.name)));
  const frames = new Map();
  const deepest = new Map(sides.map((side) => [side, new Int32Array(side.lengths.length)]));
  walk(root, (side, stack, depth, frame) => {
    if (!matching.has(frame)) return;
    frames.set(frame, (frames.get(frame) ?? 0) + side.share(stack));
    deepest.get(side)[stack] = depth;
  });
  const micros = deepest
    .get(sides[0])
    .reduce((sum, depth, stack) => sum + (depth && weights.micros[stack]), 0);
  const isAtOrBelow = ({ stacks, depth }) =>
    sides.some((side, at) => stacks[at].some((stack) => deepest.get(side)[stack] >= depth));
  return { frames, micros, isAtOrBelow };
}
