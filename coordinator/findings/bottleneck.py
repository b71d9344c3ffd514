"""`bottleneck`: the end of the critical path, where that is narrow.

Every job's time goes somewhere. It is a finding only where the rest of the job waits for little: one call,
one stage of several, a child or a thread, the garbage collector, or the driver beside an idle cluster.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from coordinator.findings import low_parallelism
from coordinator.findings.finding import Finding
from coordinator.findings.overhead import is_users
from coordinator.findings.spot_wording import elapsed, finding_at, waiters, who
from coordinator.findings.spots import Spot
from coordinator.findings.survey import Survey
from coordinator.profile.places import Wait
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.flow import COLLECTOR
from coordinator.profile.waits.presence import Lens
from coordinator.profile.waits.routes import QUEUED
from coordinator.profile.waits.wording import doing
from coordinator.profile.wording import duration
from rayflame_workers.protocol import STATE_UNKNOWN
from rayflame_workers.ray_private import names

_LEAST_SAMPLES = 10
# Shares of the job's time.
_OF_A_FUNCTION = 0.3
_OF_A_VERTEX = 0.5
_OF_THE_COLLECTOR = 0.15
_NARROW = 1.5  # subtasks there at once
_IDLE = 0.25  # tasks at work, on average


def find(survey: Survey) -> Iterator[Finding]:
    spots, least = survey.spots, _LEAST_SAMPLES * survey.profile.interval
    for spot in spots.grouped(lambda chain, _: chain[-1].mark == COLLECTOR or None):
        if spot.share >= _OF_THE_COLLECTOR and 2 * spot.seconds >= least:
            yield _collector(spot)
    named = set()
    is_own = partial(is_users, survey.profile)
    functions = spots.grouped(lambda chain, place: (chain[-1].helper, place.frame) if is_own(chain) else None)
    vertices = spots.grouped(lambda chain, _: chain[-1].helper if is_own(chain) else None)
    for candidates, least_share in ((functions, _OF_A_FUNCTION), (vertices, _OF_A_VERTEX)):
        for spot in candidates:
            is_large = spot.share >= least_share and spot.seconds >= least
            if is_large and spot.key not in named and _holds_up_the_job(survey, spot):
                named.add(spot.key)
                yield low_parallelism.judge(spot) or _finding(survey, spot)


def _holds_up_the_job(survey: Survey, spot: Spot) -> bool:
    profile, place, chain = survey.profile, spot.place, spot.chain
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
    sentences = [f"{elapsed(spot)} to {who(spot)} in {place.chain}{f', where it {state}' * bool(state)}."]
    sentences += filter(None, [waiters(spot), _circumstances(survey, spot), _advice(spot)])
    return finding_at(spot, "bottleneck", sentences)


def _collector(spot: Spot) -> Finding:
    place, is_rays = spot.place, spot.vertex.kind == "ray"
    if is_rays:
        spot = spot.at_waiters()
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
    return finding_at(
        spot,
        "bottleneck",
        [f"{elapsed(spot)} to the garbage collector in {who(spot)}.", cause, advice],
        collector=1.0,
    )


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
