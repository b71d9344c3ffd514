// What a range and a node leave of the subtasks, attempts and nodes, as `Profile.between` has it.

import { memo } from "./redraw.js";
import { atAnyTime, hasRange, inAnyView, timeOf } from "./weights.js";

const NODE_SUMS = [
  ...["user", "system", "iowait", "interrupts", "steal", "idle", "bytes_received", "bytes_sent"],
  ...["group_cpu", "quota_periods", "throttled_periods"],
];

/** Those of the subtasks, attempts or vertices that have a sample there, in whichever view. */
export function sampledIn({ sampled: profile }, owners, filter) {
  if (!hasRange(filter) && filter.nodeIndex === null) return owners;
  const anyView = inAnyView(filter);
  return owners.filter(({ tracks }) => timeOf(profile, tracks, anyView));
}

export function nodeIdsOf({ sampled: profile }, tracks, filter) {
  const anyView = inAnyView(filter);
  const indexes = new Set();
  for (const track of tracks) {
    if (!indexes.has(track.node) && timeOf(profile, [track], anyView)) indexes.add(track.node);
  }
  return [...indexes].map((index) => profile.node_ids[index]);
}

/** Seconds of user, system, queued, waiting and native time. In a range, by each track's share of samples. */
export function usageOf({ sampled: profile }, tracks, filter) {
  const anyView = inAnyView(filter);
  const usage = [0, 0, 0, 0, 0];
  for (const track of tracks) {
    if (filter.nodeIndex !== null && track.node !== filter.nodeIndex) continue;
    const time = (within) => timeOf(profile, [track], within);
    const part = hasRange(filter) ? time(anyView) / (time(atAnyTime(anyView)) || 1) : 1;
    usage.forEach((_, at) => (usage[at] += profile.usage[track.number * usage.length + at] * part));
  }
  return usage;
}

/** The chosen node, or those that the chosen vertex ran on, each with its figures for the range. */
export const nodesIn = memo((profile, scope, filter) => {
  const ranOn = scope.vertex && new Set(nodeIdsOf(profile, scope.tracks, filter));
  const isChosen = (id) => filter.nodeIndex === null || id === profile.node_ids[filter.nodeIndex];
  return profile.nodes
    .filter(({ node_id: id }) => (ranOn ? ranOn.has(id) : isChosen(id)))
    .map((node) => ({ ...node, usage: node.usage.flatMap((stretch) => cutStretch(stretch, filter)) }));
});

function cutStretch(stretch, filter) {
  if (!hasRange(filter)) return stretch;
  const end = Math.min(stretch.end, filter.to);
  const seconds = end - Math.max(stretch.end - stretch.seconds, filter.from);
  const figures = NODE_SUMS.map((name) => [name, (stretch[name] * seconds) / stretch.seconds]);
  return seconds > 0 ? { ...stretch, ...Object.fromEntries(figures), end, seconds } : [];
}
