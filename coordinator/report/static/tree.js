// Call trees. A branch knows the stacks that pass through it, and makes its children only when they are
// asked for, so a tree costs what is drawn of it. Nothing recurses: stacks can be thousands of frames deep.

import { addLine, innermost } from "./weights.js";

const ROOT_ID = 1;

// An id is made from the path alone, so that an address still finds its branch after the tree has grown.
const childId = (id, frame) => Math.imul(id ^ (id >>> 15), 0x2c1b3c6d) ^ frame.hash;

/** The profile's or the baseline's stacks, each as the path that it takes through the tree. */
class Side {
  constructor(weights, step, callers) {
    const { items, starts, micros } = weights;
    const isStart = (frame) => !callers || frame === callers;
    Object.assign(this, { weights, step, stacks: [] });
    this.firsts = new Int32Array(starts.length);
    this.lengths = new Int32Array(starts.length);
    starts.forEach((start, stack) => {
      const first = step > 0 ? start : innermost(weights, stack, isStart);
      if (!micros[stack] || first < 0) return;
      this.stacks.push(stack);
      this.firsts[stack] = first;
      this.lengths[stack] = step > 0 ? items[start - 1] : first - start + 1;
    });
  }

  location(stack, depth) {
    return this.weights.items[this.firsts[stack] + this.step * (depth - 1)];
  }

  frame(stack, depth) {
    return this.weights.frameAt[this.location(stack, depth)];
  }

  share(stack) {
    return this.weights.micros[stack] / this.weights.total;
  }
}

function sumAt(values, indexes) {
  let sum = 0;
  for (let at = 0; at < indexes.length; at++) sum += values[indexes[at]];
  return sum;
}

class Branch {
  #children = null;

  /** `stacks` has a list for each of the `sides`. */
  constructor(sides, frame, parent, stacks) {
    // One by one, since a zoom makes thousands, and `Object.assign` needs a second object for each.
    this.sides = sides;
    this.frame = frame;
    this.parent = parent;
    this.stacks = stacks;
    this.depth = parent ? parent.depth + 1 : 0;
    this.id = parent ? childId(parent.id, frame) : ROOT_ID;
    const { weights } = sides[0];
    const baseline = sides[1];
    this.micros = sumAt(weights.micros, stacks[0]);
    this.samples = sumAt(weights.samples, stacks[0]);
    this.before = baseline ? sumAt(baseline.weights.micros, stacks[1]) : 0;
    // Widths go by both shares, so that code which has vanished since the baseline is seen as well.
    this.size = this.micros / weights.total + (baseline ? this.before / baseline.weights.total : 0);
  }

  get self() {
    const [{ weights, lengths }] = this.sides;
    const ending = this.stacks[0].filter((stack) => lengths[stack] === this.depth);
    return sumAt(weights.micros, ending);
  }

  /** Widest first. */
  get children() {
    return (this.#children ??= this.#split().sort((a, b) => b.size - a.size || a.frame.hash - b.frame.hash));
  }

  #split() {
    const { sides, depth } = this;
    // Most branches of a large tree have one stack, and pass it on.
    if (sides.length === 1 && this.stacks[0].length === 1) {
      const [side, stack] = [sides[0], this.stacks[0][0]];
      const goesOn = side.lengths[stack] > depth;
      return goesOn ? [new Branch(sides, side.frame(stack, depth + 1), this, this.stacks)] : [];
    }
    const byFrame = new Map();
    sides.forEach((side, at) => {
      for (const stack of this.stacks[at]) {
        if (side.lengths[stack] === depth) continue;
        const frame = side.frame(stack, depth + 1);
        let lists = byFrame.get(frame);
        if (!lists) byFrame.set(frame, (lists = sides.map(() => [])));
        lists[at].push(stack);
      }
    });
    return Array.from(byFrame, ([frame, stacks]) => new Branch(sides, frame, this, stacks));
  }
}

/** `inverted` grows the tree from the leaves, and `callers` from that one frame. */
export function buildTree(weights, before, inverted, callers, rootName) {
  const step = inverted || callers ? -1 : 1;
  const sides = [weights, before].filter(Boolean).map((each) => new Side(each, step, callers));
  const frame = { name: rootName, func: rootName, file: "", kind: "mark" };
  const stacks = sides.map((side) => side.stacks);
  return { root: new Branch(sides, frame, null, stacks), weights, before, step };
}

/** Calls `visit(side, stack, depth, frame, id)` along each stack of `branch`, until it returns true. */
export function walk(branch, visit) {
  branch.sides.forEach((side, at) => {
    for (const stack of branch.stacks[at]) {
      for (let depth = 1, id = ROOT_ID; depth <= side.lengths[stack]; depth++) {
        const frame = side.frame(stack, depth);
        id = childId(id, frame);
        if (visit(side, stack, depth, frame, id)) break;
      }
    }
  });
}

export function descend(root, { side, stack, depth }) {
  let branch = root;
  while (branch.depth < depth) {
    const frame = side.frame(stack, branch.depth + 1);
    branch = branch.children.find((child) => child.frame === frame);
  }
  return branch;
}

/** Line -> microseconds, for the branch's own frame. */
export function linesOf({ sides: [own], stacks, depth }) {
  const lines = new Map();
  const { lineAt, micros } = own.weights;
  for (const stack of depth ? stacks[0] : [])
    addLine(lines, lineAt[own.location(stack, depth)], micros[stack]);
  return lines;
}
