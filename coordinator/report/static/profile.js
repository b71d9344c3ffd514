// Reads what `viewer_data.py` writes.
//
// A row is six numbers in `rows`. A track's rows lie between two `edges`. A stack is a run of location
// indexes in `items`, root first, with its length just before it.

import { nodeNamer } from "./dashboard.js";

export const ROW_WIDTH = 6;
// Whole numbers are widened to one type, so that the loops over them stay fast.
const TYPES = {
  uint8: (bytes) => new Uint32Array(new Uint8Array(bytes)),
  uint16: (bytes) => new Uint32Array(new Uint16Array(bytes)),
  uint32: (bytes) => new Uint32Array(bytes),
  float32: (bytes) => new Float32Array(bytes),
};
const OUTLIER_KINDS = ["straggler", "stuck", "memory_growth", "gpu_idle", "died"];

export async function readProfile({ packed, ...data }) {
  const unpack = async ([name, [type, text]]) => [name, TYPES[type](await unpacked(text).arrayBuffer())];
  const [vertices, ...arrays] = await Promise.all([
    unpacked(data.vertices).json(),
    ...Object.entries(packed).map(unpack),
  ]);
  data.vertices = vertices;
  const numbers = Object.fromEntries(arrays);
  const { locations, full_rows: rows } = numbers;
  const tracks = Array.from(numbers.track_nodes, (node, number) => ({ number, node }));
  const framesByName = new Map();
  const frames = data.frames.map(([name, func, file, line, kind]) => {
    if (!framesByName.has(name)) framesByName.set(name, { name, func, file, line, kind, hash: hash(name) });
    return framesByName.get(name);
  });
  for (const vertex of data.vertices) linkUp(vertex, tracks);
  markOutliers(data);
  const profile = {
    ...data,
    rows,
    edges: numbers.full_edges,
    framesByName,
    frames: [...framesByName.values()],
    kinds: new Set(frames.map((frame) => frame.kind)),
    frameAt: Array.from({ length: locations.length / 2 }, (_, at) => frames[locations[2 * at]]),
    lineAt: locations.filter((_, at) => at % 2),
    wholeStacks: indexStacks(numbers.whole_stacks),
    shownStacks: indexStacks(numbers.shown_stacks),
    subtasks: data.vertices.flatMap((vertex) => vertex.subtasks),
    tracks,
    usage: numbers.track_usage,
    samples: countSamples(rows, data.views.full),
    nodeName: nodeNamer(data.nodes),
  };
  const chains = indexStacks(numbers.critical_stacks);
  profile.sampled = profile;
  profile.critical = {
    ...profile,
    rows: numbers.critical_rows,
    edges: numbers.critical_edges,
    wholeStacks: chains,
    shownStacks: chains,
    bucket_seconds: data.critical_bucket_seconds,
  };
  profile.memory = { ...profile, rows: numbers.memory_rows, edges: numbers.memory_edges };
  return profile;
}

/** The profile that has the rows of that view. Its `sampled` has those that were sampled. */
export const viewed = (profile, view) => (["critical", "memory"].includes(view) ? profile[view] : profile);

function unpacked(text) {
  const characters = atob(text);
  const packed = new Uint8Array(characters.length);
  for (let at = 0; at < packed.length; at++) packed[at] = characters.charCodeAt(at);
  return new Response(new Response(packed).body.pipeThrough(new DecompressionStream("deflate")));
}

function indexStacks(items) {
  const starts = [];
  for (let at = 0; at < items.length; at += items[at] + 1) starts.push(at + 1);
  return { items, starts };
}

function linkUp(vertex, tracks) {
  const asTrack = (number) => tracks[number];
  for (const subtask of vertex.subtasks) {
    for (const attempt of subtask.attempts) attempt.tracks = attempt.tracks.map(asTrack);
    subtask.vertex = vertex;
    subtask.outliers = [];
    subtask.tracks = subtask.attempts
      .flatMap((attempt) => attempt.tracks)
      .concat(subtask.unattributed.map(asTrack));
    for (const attempt of subtask.attempts) {
      attempt.subtask = subtask;
      attempt.key = `${attempt.task_id}:${attempt.number ?? ""}`;
    }
  }
  vertex.tracks = vertex.subtasks.flatMap((subtask) => subtask.tracks).concat(vertex.unlisted.map(asTrack));
}

function markOutliers({ findings, vertices }) {
  for (const finding of findings.filter(({ kind }) => OUTLIER_KINDS.includes(kind))) {
    const vertex = vertices.find(({ key }) => key === finding.place?.vertex);
    vertex?.subtasks.find(({ index }) => index === finding.place.subtask)?.outliers.push(finding);
  }
}

function countSamples(rows, [mask, wanted]) {
  let samples = 0;
  for (let at = 0; at < rows.length; at += ROW_WIDTH) {
    if ((rows[at + 1] & mask) === wanted) samples += rows[at + 3];
  }
  return samples;
}

function hash(text) {
  let value = 0x811c9dc5; // FNV-1a
  for (let at = 0; at < text.length; at++) value = Math.imul(value ^ text.charCodeAt(at), 0x01000193);
  return value >>> 0;
}
