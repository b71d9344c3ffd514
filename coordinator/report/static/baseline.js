// What the selected samples are compared with. `pairing.py` says which vertex and frame is which.

import { clock } from "./format.js";
import { memo } from "./redraw.js";
import { weigh } from "./weights.js";

export const restOfVertex = memo((profile, { vertex, subtask }, filter, stacks) => {
  const own = new Set(subtask.tracks);
  const tracks = vertex.tracks.filter((track) => !own.has(track));
  const weights = weigh(profile, tracks, filter, profile[stacks]);
  return { name: `the rest of ${vertex.key}`, filter, weights };
});

/** The same vertex in another profile, whose subtasks and nodes are not this one's. */
export const otherProfile = memo((profile, other, pairing, vertex, filter, stacks) => {
  const twinKey = vertex && new Map(pairing.vertices).get(vertex.key);
  const twin = vertex ? other.vertices.find(({ key }) => key === twinKey) : other;
  const weights = weigh(
    other,
    twin?.tracks ?? [],
    filter,
    other[stacks],
    asOwnFrames(profile, other, pairing),
  );
  const title = `${other.title} (${clock(other.started)})`;
  const name = vertex ? `${twinKey ?? vertex.key} in ${title}` : title;
  return { name, filter, weights, unpaired: !twin };
});

function asOwnFrames(profile, other, pairing) {
  const newNames = new Map(pairing.frames);
  return other.frameAt.map(
    (frame) => profile.framesByName.get(newNames.get(frame.name) ?? frame.name) ?? frame,
  );
}
