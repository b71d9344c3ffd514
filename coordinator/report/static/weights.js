// Sums over a profile's rows. Everything is weighed by measured time, so that a node that had to sample
// more slowly does not look less busy.

import { ROW_WIDTH } from "./profile.js";

/**
 * `from` and `to` are seconds into the window, and widen to whole buckets as in `Profile.between`. `node`
 * is an id. Each may be left out.
 */
export function rowFilter(profile, view, from, to, node) {
  const [mask, wanted] = profile.views[view];
  const { bucket_seconds: bucket, slot_seconds: slot } = profile;
  const widened = (time, round, open) => (time >= 0 ? round(time / bucket) * bucket : open);
  const range = { from: widened(from, Math.floor, 0), to: widened(to, Math.ceil, Infinity) };
  // A last sample can be stamped just after the window's end.
  const slots = { firstSlot: range.from / slot, endSlot: to >= profile.seconds ? Infinity : range.to / slot };
  return { mask, wanted, ...range, ...slots, nodeIndex: node ? profile.node_ids.indexOf(node) : null };
}

export const hasRange = ({ from, to }) => from > 0 || to < Infinity;
export const inAnyView = (filter) => ({ ...filter, mask: 0, wanted: 0 });
export const atAnyTime = (filter) => ({ ...filter, firstSlot: 0, endSlot: Infinity });

/** Calls `visit(stack, micros, samples, state, slot, wait)` for each row that passes the filter. */
export function eachRow({ rows, edges }, tracks, { mask, wanted, firstSlot, endSlot, nodeIndex }, visit) {
  for (const track of tracks) {
    if (nodeIndex !== null && track.node !== nodeIndex) continue;
    for (
      let at = edges[track.number] * ROW_WIDTH, end = edges[track.number + 1] * ROW_WIDTH;
      at < end;
      at += ROW_WIDTH
    ) {
      const slot = rows[at + 2];
      if ((rows[at + 1] & mask) !== wanted || slot < firstSlot || slot >= endSlot) continue;
      // A sample with no measured time must still be drawn.
      visit(rows[at], rows[at + 4] || rows[at + 3], rows[at + 3], rows[at + 1], slot, rows[at + 5]);
    }
  }
}

/** Microseconds, of all stacks or of those that are set in `chosen`. */
export function timeOf(profile, tracks, filter, chosen = null) {
  let total = 0;
  eachRow(profile, tracks, filter, (stack, micros) => {
    if (!chosen || chosen[stack]) total += micros;
  });
  return total;
}

/** The name of a wait -> microseconds, in the stacks that are set in `chosen`. */
export function waitTimes(profile, tracks, filter, chosen) {
  const times = new Map();
  if (!profile.wait_names.some(Boolean)) return times;
  eachRow(profile, tracks, filter, (stack, micros, _samples, _state, _slot, wait) => {
    const name = profile.wait_names[wait];
    if (name && chosen[stack]) times.set(name, (times.get(name) ?? 0) + micros);
  });
  return times;
}

/** Weighed stacks: what trees and tables are built from. */
export function weigh(profile, tracks, filter, stacks, frameAt = profile.frameAt) {
  const micros = new Float64Array(stacks.starts.length);
  const samples = new Float64Array(stacks.starts.length);
  let total = 0;
  eachRow(profile, tracks, filter, (stack, time, count) => {
    micros[stack] += time;
    samples[stack] += count;
    total += time;
  });
  return {
    ...stacks,
    frameAt,
    lineAt: profile.lineAt,
    micros,
    samples,
    total,
    isSampled: profile === profile.sampled,
  };
}

/** Where in `items` the stack's innermost frame that passes `test` is, or -1. */
export function innermost({ items, starts, frameAt }, stack, test) {
  const first = starts[stack];
  for (let at = first + items[first - 1] - 1; at >= first; at--) {
    if (test(frameAt[items[at]])) return at;
  }
  return -1;
}

/** Frame -> its self and total microseconds. A recursive function counts once per stack. */
export function functionTimes({ items, starts, frameAt, micros }) {
  const times = new Map();
  const timeAt = new Array(frameAt.length);
  const entryFor = (frame) => {
    if (!times.has(frame)) times.set(frame, { self: 0, total: 0, lastStack: -1 });
    return times.get(frame);
  };
  starts.forEach((first, stack) => {
    if (!micros[stack]) return;
    let entry;
    for (let at = first, end = first + items[first - 1]; at < end; at++) {
      entry = timeAt[items[at]] ??= entryFor(frameAt[items[at]]);
      if (entry.lastStack !== stack) entry.total += micros[stack];
      entry.lastStack = stack;
    }
    entry.self += micros[stack];
  });
  return times;
}

/** One function over all its callers: its times, its lines, and which stacks hold it. */
export function frameTimes(weights, frame) {
  const { items, starts, lineAt, micros, samples } = weights;
  const found = { self: 0, total: 0, samples: 0, lines: new Map(), stacks: new Uint8Array(starts.length) };
  // As `innermost`, but without a call per step: the first zoom runs this before it is compiled.
  const isIt = Uint8Array.from(weights.frameAt, (each) => each === frame);
  for (let stack = 0; stack < starts.length; stack++) {
    const first = starts[stack];
    const last = first + items[first - 1] - 1;
    let at = last;
    while (at >= first && !isIt[items[at]]) at--;
    if (at < first) continue;
    found.stacks[stack] = 1;
    found.total += micros[stack];
    found.samples += samples[stack];
    if (at === last) found.self += micros[stack];
    addLine(found.lines, lineAt[items[at]], micros[stack]);
  }
  return found;
}

export function addLine(lines, line, micros) {
  if (line && micros) lines.set(line, (lines.get(line) ?? 0) + micros);
}
