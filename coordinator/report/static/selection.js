// Turns the address into the samples that it stands for, and into those they are compared with.

import { isOn, state } from "./address.js";
import { otherProfile, restOfVertex } from "./baseline.js";
import { weighIn } from "./format.js";
import { sampledIn } from "./narrowing.js";
import { viewed } from "./profile.js";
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
  const name = subtask ? subtaskName(subtask, attempt) : (vertex?.key ?? "All vertices");
  const isOneVertex = Boolean(vertex) || profile.vertices.length === 1;
  return { vertex, subtask, attempt, missing, tracks, name, isOneVertex };
});

function subtaskName({ index, label, actor_id }, attempt) {
  const call = attempt && actor_id && `call ${attempt.task_id.slice(0, 8)}`;
  const number = attempt && (actor_id ? attempt.number > 0 : true) && `attempt ${attempt.number ?? "?"}`;
  return [`#${index} ${label}`, call, number].filter(Boolean).join(", ");
}

const peersOf = memo(sampledIn);
const [filterOf, otherFilterOf] = [memo(rowFilter), memo(rowFilter)];
const weightsOf = memo(weigh);

/** What every tab draws from. `other` is `{profile, pairing}` of the profile to compare with, if any. */
export function currentSelection(whole, other) {
  const view = Object.hasOwn(whole.views, state.view) ? state.view : "full";
  const profile = viewed(whole, view);
  weighIn(view);
  const scope = findScope(profile, state.vertex, state.subtask, state.attempt);
  const filter = filterOf(profile, view, state.from, state.to, state.node);
  const peers = peersOf(profile, (scope.vertex ?? profile).subtasks, filter);
  const stacks = isOn("ray") ? "wholeStacks" : "shownStacks";
  const weights = weightsOf(profile, scope.tracks, filter, profile[stacks]);
  let baseline = null;
  if (other) {
    const theirs = viewed(other.profile, view);
    const inOther = otherFilterOf(theirs, view, state.from, state.to);
    baseline = otherProfile(profile, theirs, other.pairing, scope.vertex, inOther, stacks);
  } else if (state.against === "rest" && scope.subtask)
    baseline = restOfVertex(profile, scope, filter, stacks);
  const before = baseline?.weights.total ? baseline.weights : null;
  const named = (name) =>
    profile.framesByName.get(name) ?? before?.frameAt.find((each) => each.name === name);
  const [frame, callers] = [state.frame, state.callers].map((name) => name && named(name));
  return { profile, view, scope, filter, peers, weights, baseline, before, frame, callers };
}
