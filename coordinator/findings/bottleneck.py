"""`bottleneck`: the end of the critical path, where that is narrow.

Every job's time goes somewhere. It is a finding only where the rest of the job waits for little: one call,
one stage of several, a child or a thread, the garbage collector, or the driver beside an idle cluster.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.spots import Spot, last_stack
from coordinator.findings.survey import Survey
from coordinator.profile.model import ProfileData
from coordinator.profile.places import Wait
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.flow import COLLECTOR, Link
from coordinator.profile.waits.presence import Lens
from coordinator.profile.waits.routes import INFERRED, QUEUED
from coordinator.profile.waits.wording import doing
from coordinator.profile.wording import counted, duration, harmless, subtask_name
from rayflame_workers.protocol import STATE_UNKNOWN
from rayflame_workers.ray_private import names

_LEAST_SAMPLES = 10
# Shares of the job's time.
_OF_A_FUNCTION = 0.3
_OF_A_VERTEX = 0.5
_OF_THE_COLLECTOR = 0.15
_NARROW = 1.5  # subtasks there at once
_IDLE = 0.25  # tasks at work, on average
_MOST_WAITERS = 4


def find(survey: Survey) -> Iterator[Finding]:
    spots, least = survey.spots, _LEAST_SAMPLES * survey.profile.interval
    for spot in spots.grouped(lambda chain, _: chain[-1].mark == COLLECTOR or None):
        if spot.share >= _OF_THE_COLLECTOR and 2 * spot.seconds >= least:
            yield _collector(spot)
    named = set()
    functions = spots.grouped(
        lambda chain, place: None if chain[-1].mark else (chain[-1].helper, place.frame)
    )
    vertices = spots.grouped(lambda chain, _: None if chain[-1].mark else chain[-1].helper)
    for candidates, least_share in ((functions, _OF_A_FUNCTION), (vertices, _OF_A_VERTEX)):
        for spot in candidates:
            is_large = spot.share >= least_share and spot.seconds >= least
            if is_large and spot.key not in named and _holds_up_the_job(survey, spot):
                named.add(spot.key)
                yield _finding(survey, spot)


def _holds_up_the_job(survey: Survey, spot: Spot) -> bool:
    profile, place, chain = survey.profile, spot.place, spot.chain
    if not place.is_own and not chain[-1].helper:
        return False
    if place.waits_for() >= Wait.INPUT and not (spot.wait and spot.wait.kind in ("socket", "file_lock")):
        return False  # the chain goes on, out of sight
    if chain[-1].helper:
        return True
    if spot.vertex.kind == "driver":
        serves = any(
            place.table.frames[frame].file.startswith(names.SERVE_PACKAGE) for frame in place.outside
        )
        return not serves and _at_work_meanwhile(spot) < _IDLE
    if sum(link.stack >= 0 for link in chain) < 2:
        return False  # nothing was seen to wait for it
    if list(profile.vertices.values())[chain[0].vertex].kind == "serve":
        return spot.share_via(QUEUED) >= _OF_A_FUNCTION  # any request takes its time somewhere
    return _width(survey, spot) < _NARROW or (spot.share >= _OF_A_VERTEX and _has_other_stages(survey, spot))


def _width(survey: Survey, spot: Spot) -> float:
    """How many subtasks are there at once while the job waits for it."""
    frames = {place.frame for place in spot.places}
    spent = survey.running[spot.key] + survey.blocked[spot.key] + survey.suspended[spot.key]
    return sum(micros for place, micros in spent.items() if place.frame in frames) / 1e6 / spot.seconds


def _has_other_stages(survey: Survey, spot: Spot) -> bool:
    waiters = {link.vertex for link in spot.chain}
    return any(
        vertex.kind == spot.vertex.kind == "data" and sum(each.seconds for each in survey.activities[key]) > 0
        for at, (key, vertex) in enumerate(survey.profile.vertices.items())
        if at not in waiters and vertex.job_id == spot.vertex.job_id
    )


def _at_work_meanwhile(spot: Spot) -> float:
    """The job's tasks that were in the user's code while the time was at this spot, on average."""
    presence, vertices = critical_path(spot.profile).presence, spot.profile.vertices.values()
    are_workers = [v.job_id == spot.vertex.job_id and v.kind not in ("driver", "ray") for v in vertices]
    tracks = np.flatnonzero(presence.is_work & np.array(are_workers)[presence.owners.vertex])
    at_work = [presence.time(Lens.WORK, tracks, np.array(step)).sum() for step in range(presence.steps)]
    # Within a step, the driver's turn and the tasks' can follow each other.
    here = (
        np.bincount(spot.time.step, spot.time.micros, presence.steps)
        / spot.job_micros
        * presence.micros.sum()
    )
    return float(np.clip(at_work - (presence.micros - here), 0, None)[here > 0].sum() / here.sum())


def _finding(survey: Survey, spot: Spot) -> Finding:
    place, wait = spot.place, spot.wait
    is_known = not (spot.time.state & STATE_UNKNOWN).any()
    state = doing(wait) if wait else ("runs" if spot.is_running else "is off CPU") * is_known
    sentences = [f"{_elapsed(spot)} to {_who(spot)} in {place.chain}{f', where it {state}' * bool(state)}."]
    sentences += filter(None, [_waiters(spot), _circumstances(survey, spot), _advice(spot)])
    return _made(spot, sentences)


def _collector(spot: Spot) -> Finding:
    place, is_rays = spot.place, spot.vertex.kind == "ray"
    if is_rays:
        spot = _as_its_waiters(spot)
        cause = (
            "Ray set it off, as it does when the object store or the node's memory runs short. It keeps"
            f" the GIL from {spot.place.chain}."
        )
    else:
        cause = f"It is set off in {place.chain}, and walks everything that the process keeps alive."
    advice = (
        "That line is not slow itself: call `gc.freeze()` once the long-lived objects are made, keep them"
        f" in arrays, or {'put fewer objects in the store' if is_rays else 'raise `gc.set_threshold`'}."
    )
    return _made(
        spot, [f"{_elapsed(spot)} to the garbage collector in {_who(spot)}.", cause, advice], collector=1.0
    )


def _as_its_waiters(spot: Spot) -> Spot:
    """The same time, as that of the thread that Ray's collector holds up."""
    chains = {
        link: chain[: chain.index([each for each in chain if each.stack >= 0][-2]) + 1]
        for link, chain in spot.chains.items()
    }
    return Spot(spot.profile, spot.job_micros, chains, spot.micros)


def _made(spot: Spot, sentences: list[str], **figures: float) -> Finding:
    subtask, place = spot.subtask, spot.place
    if subtask and not any(each is subtask for each in spot.vertex.subtasks):
        subtask = next((each for each in spot.vertex.subtasks if each.key == subtask.key), None)
    figures = {"seconds": spot.seconds, "share": spot.share, "inferred": spot.share_via(INFERRED), **figures}
    index, message = subtask.index if subtask else None, harmless(" ".join(sentences))
    return Finding(
        "bottleneck", spot.key, index, place.frame.name, message, place.line, spot.node_id, figures
    )


def _elapsed(spot: Spot) -> str:
    return f"{spot.share:.0%} of the job's time ({duration(spot.seconds)}) goes"


def _who(spot: Spot) -> str:
    vertex, subtask, helper = spot.vertex, spot.subtask, last_stack(spot.chain).helper
    name = "the driver" if vertex.kind == "driver" else f"`{spot.key}`"
    if subtask and vertex.kind != "driver" and (len(vertex.subtasks) > 1 or subtask.label not in spot.key):
        name = f"{subtask_name(vertex, subtask)} of {name}"
    return f"a {'child process' if helper == 'child' else helper} of {name}" if helper else name


def _waiters(spot: Spot) -> str:
    """Such as "The driver at job.py:9 waits for `a` at job.py:4, which waits for it."."""
    profile, chain = spot.profile, spot.chain
    stacks = [at for at, link in enumerate(chain) if link.stack >= 0]
    if len(stacks) < 2:
        return ""
    clauses = []
    for at in stacks[1:]:
        target = "it" if at == stacks[-1] else _waiter(profile, chain[at])
        via = chain[at - 1].mark
        clauses.append(f"waits for {'a call that is queued behind ' * (via == QUEUED)}{target}")
    if len(clauses) > _MOST_WAITERS:
        clauses[1:-2] = [f"waits through {counted(len(clauses) - 3, 'more call')} for one"]
    first = _waiter(profile, chain[stacks[0]])
    inferred = " That is inferred: no reference names it." * (spot.share_via(INFERRED) > 0.5)
    return f"{first[0].upper()}{first[1:]} {', which '.join(clauses)}.{inferred}"


def _waiter(profile: ProfileData, link: Link) -> str:
    key, vertex = list(profile.vertices.items())[link.vertex]
    name = "the driver" if vertex.kind == "driver" else f"`{key}`"
    return f"{f'a {link.helper} of ' * bool(link.helper)}{name} at {profile.places[link.stack].position}"


def _circumstances(survey: Survey, spot: Spot) -> str:
    subtask = spot.subtask
    if spot.vertex.kind == "driver" and not spot.chain[-1].helper:
        return "The cluster is idle meanwhile."
    running = (
        [each for each in subtask.attempts if each.outcome == "running" and each.started] if subtask else []
    )
    if len(running) == 1 and subtask and len(subtask.attempts) == 1:
        seconds = spot.profile.started + spot.profile.seconds - (running[0].started or 0.0)
        others = [each for each in survey.activities[spot.key] if each.subtask is not subtask]
        is_alone = not any(each.end >= spot.profile.seconds for each in others)
        return f"The call has run for {duration(seconds)}{', and no other like it is running' * is_alone}."
    return ""


def _advice(spot: Spot) -> str:
    kind = spot.wait.kind if spot.wait else ""
    if spot.vertex.kind == "driver" and not spot.chain[-1].helper:
        return "Move that work into tasks, or submit the next tasks before it."
    if spot.share_via(QUEUED) > _OF_A_FUNCTION:
        more = "replicas" if spot.vertex.kind == "serve" else "actors"
        return f"Calls queue up for it: make it faster, or spread them over more {more}."
    if spot.vertex.kind == "data":
        return "Make that operator faster, or give it more of the cluster."
    if kind in ("socket", "file_lock", "lock", "pipe"):
        return "Look at the other end, give the call a timeout, or make several at once."
    return "Nothing else shortens the job until that is faster or split up."
