// Call trees. Nothing here recurses, since stacks can be thousands of frames deep.

import { addLine, innermost } from "./weights.js";

const FEW_CHILDREN = 8; // up to here, a scan beats a map

class Branch {
  children = [];
  byFrame = null;
  micros = 0;
  samples = 0;
  self = 0; // of stacks that end here
  before = 0; // microseconds in the baseline
  size = 0; // what its width is in proportion to
  ends = null; // pairs of where a stack that ends here began in `items`, and its microseconds

  constructor(frame, parent, index) {
    this.frame = frame;
    this.parent = parent;
    this.index = index;
    this.depth = parent ? parent.depth + 1 : 0;
    // Made from the path alone, so that an address still finds the branch after the tree has grown.
    this.id = parent ? Math.imul(parent.id ^ (parent.id >>> 15), 0x2c1b3c6d) ^ frame.hash : 1;
  }
}

function childOf(parent, frame, branches) {
  const { children, byFrame } = parent;
  if (byFrame?.has(frame)) return byFrame.get(frame);
  for (let at = 0; !byFrame && at < children.length; at++) {
    if (children[at].frame === frame) return children[at];
  }
  const child = new Branch(frame, parent, branches.length);
  branches.push(child);
  children.push(child);
  if (byFrame) byFrame.set(frame, child);
  else if (children.length > FEW_CHILDREN) parent.byFrame = new Map(children.map((c) => [c.frame, c]));
  return child;
}

/**
 * `inverted` grows the tree from the leaves, and `callers` from that one frame. With `before`, a width is
 * the mean of both shares, so that code which has vanished is seen as well.
 */
export function buildTree(weights, before, inverted, callers, rootName) {
  const root = new Branch({ name: rootName, func: rootName, file: "", kind: "mark" }, null, 0);
  const branches = [root]; // parents come before their children
  const step = inverted || callers ? -1 : 1;
  const isStart = (frame) => !callers || frame === callers;

  function add(side, record) {
    const { items, starts, frameAt, micros } = side;
    starts.forEach((first, stack) => {
      if (!micros[stack]) return;
      const start = step > 0 ? first : innermost(side, stack, isStart);
      if (start < 0) return;
      const end = step > 0 ? first + items[first - 1] : first - 1;
      let branch = root;
      for (let at = start; at !== end; at += step) branch = childOf(branch, frameAt[items[at]], branches);
      record(branch, stack, start);
    });
  }

  add(weights, (branch, stack, start) => {
    branch.micros = branch.self += weights.micros[stack];
    branch.samples += weights.samples[stack];
    (branch.ends ??= []).push(start, weights.micros[stack]);
  });
  if (before) add(before, (branch, stack) => (branch.before += before.micros[stack]));

  for (let at = branches.length - 1; at >= 0; at--) {
    const { parent, micros, samples, children } = branches[at];
    branches[at].size = micros / weights.total + (before ? branches[at].before / before.total : 0);
    if (children.length > 1) children.sort((a, b) => b.size - a.size || a.frame.hash - b.frame.hash);
    if (!parent) break;
    parent.micros += micros;
    parent.samples += samples;
    parent.before += branches[at].before;
  }
  return { root, branches, weights, before, step };
}

export const branchKey = (branch) => (branch.parent ? (branch.id >>> 0).toString(36) : null);

export function branchByKey({ branches, root }, key) {
  const id = parseInt(key, 36) | 0;
  return (key && branches.find((branch) => branch.id === id)) || root;
}

export function isWithin(branch, ancestor) {
  while (branch.depth > ancestor.depth) branch = branch.parent;
  return branch === ancestor;
}

/** Line -> microseconds, for the branch's own frame. */
export function linesOf({ weights, step }, top) {
  const lines = new Map();
  const offset = step * (top.depth - 1);
  for (const todo = top.parent ? [top] : []; todo.length;) {
    const { ends, children } = todo.pop();
    for (let at = 0; at < ends?.length; at += 2) {
      addLine(lines, weights.lineAt[weights.items[ends[at] + offset]], ends[at + 1]);
    }
    for (const child of children) todo.push(child);
  }
  return lines;
}

export const [MATCHES, HOLDS_MATCH] = [1, 2];

/** Which branches match or lead to a match, and the time under the matches, counted once. */
export function searchTree({ branches }, matches) {
  const verdicts = new Map();
  const marks = new Uint8Array(branches.length);
  const matched = new Float64Array(branches.length);
  for (let at = branches.length - 1; at > 0; at--) {
    const { frame, parent, micros } = branches[at];
    if (!verdicts.has(frame)) verdicts.set(frame, matches(frame.name));
    if (verdicts.get(frame)) [marks[at], matched[at]] = [MATCHES, micros];
    if (marks[at]) marks[parent.index] = HOLDS_MATCH;
    matched[parent.index] += matched[at];
  }
  return { marks, micros: matched[0] };
}
