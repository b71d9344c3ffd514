// Turns the address into the samples that it stands for, and into those they are compared with.

import { state } from "./address.js";
import { memo } from "./redraw.js";
import { rowFilter, weigh } from "./weights.js";

/** The changes to the address that show a vertex, a subtask or an attempt. */
export function scopeView(vertex, subtask, attempt) {
  const against = state.against === "rest" && !subtask ? null : state.against;
  return { vertex: vertex?.key, subtask: subtask?.index, attempt: attempt?.key, zoom: null, against };
}

const findScope = memo((profile, vertexKey, index, attemptKey) => {
  const vertex = profile.vertices.find(({ key }) => key === vertexKey);
  const subtask = vertex?.subtasks.find((each) => String(each.index) === index);
  const attempt = subtask?.attempts.find(({ key }) => key === attemptKey);
  const missing = [
    vertexKey && !vertex && `vertex ${vertexKey}`,
    index && !subtask && `subtask ${index}`,
    attemptKey && !attempt && `attempt ${attemptKey}`,
  ].find(Boolean);
  const { tracks } = attempt ?? subtask ?? vertex ?? profile;
  const name = subtask ? `#${subtask.index} ${subtask.label}` : (vertex?.key ?? "All vertices");
  return { vertex, subtask, attempt, missing, tracks, name, peers: (vertex ?? profile).subtasks };
});

const filterOf = memo(rowFilter);
const weightsOf = memo(weigh);
const stacksOf = (profile, rayFrames) => (rayFrames ? profile.wholeStacks : profile.shownStacks);

const restOfVertex = memo((profile, { vertex, subtask }, filter, stacks) => {
  const tracks = vertex.subtasks.filter((each) => each !== subtask).flatMap((each) => each.tracks);
  return { name: `the rest of ${vertex.key}`, weights: weigh(profile, tracks, filter, stacks) };
});

/** The same vertex in another profile. Its subtasks, nodes and times are not this profile's. */
const otherProfile = memo((profile, other, vertex, view, rayFrames) => {
  const twin = vertex ? other.vertices.find(({ name }) => name === vertex.name) : other;
  const stacks = stacksOf(other, rayFrames);
  const weights = weigh(
    other,
    twin?.tracks ?? [],
    rowFilter(other, view),
    stacks,
    sameFrames(profile, other),
  );
  return { name: vertex ? `${vertex.name} in ${other.title}` : other.title, weights };
});

/** The other profile's frames as this one's. A fix moves lines, so a function may match without its own. */
function sameFrames(profile, other) {
  const place = (frame) => `${frame.func}\n${frame.file}`;
  const moved = profile.frames.filter((frame) => !other.framesByName.has(frame.name));
  const byPlace = new Map(moved.map((frame) => [place(frame), frame]));
  return other.frameAt.map(
    (frame) => profile.framesByName.get(frame.name) ?? byPlace.get(place(frame)) ?? frame,
  );
}

/** What every tab draws from. `other` is the profile to compare with, if any. */
export function currentSelection(profile, other) {
  const view = Object.hasOwn(profile.views, state.view) ? state.view : "full";
  const scope = findScope(profile, state.vertex, state.subtask, state.attempt);
  const filter = filterOf(profile, view, state.from, state.to, state.node);
  const stacks = stacksOf(profile, state.ray);
  const weights = weightsOf(profile, scope.tracks, filter, stacks);
  let baseline = null;
  if (other) baseline = otherProfile(profile, other, scope.vertex, view, state.ray);
  else if (state.against === "rest" && scope.subtask) baseline = restOfVertex(profile, scope, filter, stacks);
  const before = baseline?.weights.total ? baseline.weights : null;
  const named = (name) =>
    profile.framesByName.get(name) ?? before?.frameAt.find((each) => each.name === name);
  const [frame, callers] = [state.frame, state.callers].map((name) => name && named(name));
  return { profile, view, scope, filter, weights, baseline, before, frame, callers };
}
