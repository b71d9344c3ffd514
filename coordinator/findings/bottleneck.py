"""`bottleneck`: the end of the critical path, where that is narrow.

Every job's time goes somewhere. It is a finding only where the rest of the job waits for little: one call,
one stage of several, a child or a thread, one thing outside, the garbage collector, or the driver beside an
idle cluster.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from coordinator.findings import last_left, low_parallelism
from coordinator.findings.finding import Finding
from coordinator.findings.overhead import is_users
from coordinator.findings.spot_wording import circumstance, elapsed, finding_at, waiters, who
from coordinator.findings.spots import Spot
from coordinator.findings.survey import Survey
from coordinator.profile.pending import RESOURCES_TAKEN
from coordinator.profile.places import Wait
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.flow import COLLECTOR
from coordinator.profile.waits.presence import Lens
from coordinator.profile.waits.routes import QUEUED, is_full_pool
from coordinator.profile.wording import counted, duration
from rayflame_workers.ray_private import names

_LEAST_SAMPLES = 10
# Shares of the job's time.
_OF_A_FUNCTION = 0.3
_OF_A_VERTEX = 0.5
_OF_THE_COLLECTOR = 0.15
_NARROW = 1.5  # subtasks there at once
_LEAST_STAND_SECONDS = 2.0
_MAY_NEVER_END = ("socket", "file_lock", "lock", "pipe")
_MOST_CPUS = 0.7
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
                yield low_parallelism.judge(spot) or last_left.judge(survey, spot) or _finding(survey, spot)


def _holds_up_the_job(survey: Survey, spot: Spot) -> bool:
    profile, place, chain = survey.profile, spot.place, spot.chain
    if place.waits_for() >= Wait.INPUT and not (spot.wait and spot.wait.kind in ("socket", "file_lock")):
        return False  # the chain goes on, out of sight
    if chain[-1].helper and spot.vertex.kind != "data":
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
    if spot.share >= _OF_A_VERTEX and (_has_other_stages(survey, spot) or _are_all_held(survey, spot)):
        return True
    return _width(survey, spot) < _NARROW


def _is_crowded(survey: Survey, spot: Spot) -> bool:
    """Whether more wait for it at once than are there."""
    callers = spot.at_waiters()
    waited = (survey.blocked[callers.key] + survey.suspended[callers.key])[callers.place] / 1e6
    return not spot.chain[-1].helper and waited / spot.seconds > _NARROW * max(_width(survey, spot), 1)


def _are_all_held(survey: Survey, spot: Spot) -> bool:
    """Many wait for one thing outside: they take turns at a file, or none has got an answer."""
    kind = spot.wait.kind if spot.wait else ""
    return kind == "file_lock" or (kind in _MAY_NEVER_END and bool(_standing(survey, spot)))


def _standing(survey: Survey, spot: Spot) -> int:
    """How many stood there for the whole window, if no call of the vertex has ended in it."""
    activities, seconds = survey.activities[spot.key], survey.profile.seconds
    if seconds < _LEAST_STAND_SECONDS or any(
        call.outcome == "finished" for each in activities for call in each.subtask.attempts
    ):
        return 0
    return sum(each.only_place == spot.place.number and each.seconds >= 0.8 * seconds for each in activities)


def _width(survey: Survey, spot: Spot) -> float:
    """How many subtasks are there at once while the job waits for it."""
    frames = {place.frame for place in spot.places}
    spent = survey.running[spot.key] + survey.blocked[spot.key] + survey.suspended[spot.key]
    return sum(micros for place, micros in spent.items() if place.frame in frames) / 1e6 / spot.seconds


def _has_other_stages(survey: Survey, spot: Spot) -> bool:
    """Whether it is an operator of a dataset, and other operators or a trainer's ranks depend on it."""
    waiters = {link.vertex for link in spot.chain}
    return spot.vertex.kind == "data" and any(
        vertex.kind == "train" if at in waiters else vertex.kind == "data" and bool(survey.activities[key])
        for at, (key, vertex) in enumerate(survey.profile.vertices.items())
        if vertex.job_id == spot.vertex.job_id
    )


def _at_work_meanwhile(spot: Spot) -> float:
    """The job's workers that were in the user's code while the time was at this spot, on average."""
    presence, vertices = critical_path(spot.profile).presence, spot.profile.vertices.values()
    are_workers = [v.job_id == spot.vertex.job_id and v.kind not in ("driver", "ray") for v in vertices]
    tracks = np.flatnonzero(presence.is_work & np.array(are_workers)[presence.owners.vertex])
    known: dict[tuple[str, int], int] = {}
    own = (presence.owners.tracks[track] for track in tracks.tolist())
    workers = np.array([known.setdefault((each.node_id, each.pid), len(known)) for each in own], np.int64)
    here = np.bincount(spot.time.step, spot.time.micros, presence.steps)
    here *= presence.micros.sum() / spot.job_micros
    overlap = 0.0
    for step in np.flatnonzero(here).tolist():
        at_work = np.bincount(workers, presence.time(Lens.WORK, tracks, np.array(step)))
        # Within a step, the driver's turn and the tasks' can follow each other.
        overlap += np.clip(at_work - (presence.micros[step] - here[step]), 0, here[step]).sum()
    return float(overlap / here.sum())


def _finding(survey: Survey, spot: Spot) -> Finding:
    if not spot.place.frame.file:  # a program that is not Python has no line to change
        program, spot = spot.place.frame.function.strip("[]"), spot.at_waiters()
        lead = (
            f"{elapsed(spot)} to {who(spot)} in {spot.place.chain}, where it waits for the child {program}."
        )
    else:
        lead = f"{elapsed(spot)} to {who(spot)} in {spot.place.chain}{circumstance(spot)}."
    sentences = [lead, waiters(spot), _circumstances(survey, spot), _advice(survey, spot)]
    return finding_at(spot, "bottleneck", [*filter(None, sentences)])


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
    if (standing := _standing(survey, spot)) > 1:
        return f"{standing:,} subtasks have stood there for the whole window."
    return ""


def _operator_advice(survey: Survey, spot: Spot) -> str:
    profile, vertex = survey.profile, spot.vertex
    lead = "This operator limits the pipeline"
    if any(work.name == vertex.name and work.reason == RESOURCES_TAKEN for work in profile.pending):
        return f"{lead}, and lacks resources: make it faster, or add nodes."
    if is_full_pool(vertex, profile.seconds):
        actors = counted(len(vertex.subtasks), "actor")
        return f"{lead}, and its pool of {actors} never rests: make it faster, or raise its `concurrency`."
    operators = (key for key, each in profile.vertices.items() if each.kind == "data")
    running = sum(each.seconds for key in operators for each in survey.activities[key]) / profile.seconds
    if not profile.cpus:
        return f"{lead}: make it faster, or give it more of the cluster."
    if running >= _MOST_CPUS * profile.cpus:
        return f"{lead}, and lacks CPUs: nearly all {profile.cpus:g} work. Make it faster, or add nodes."
    return (
        f"{lead}, but only {running:.1f} of {profile.cpus:g} CPUs are at work: make it faster, raise its"
        " `concurrency`, or give it more blocks."
    )


def _advice(survey: Survey, spot: Spot) -> str:
    kind = spot.wait.kind if spot.wait else ""
    if spot.vertex.kind == "driver" and not spot.chain[-1].helper:
        return "Move that work into tasks, or submit the next tasks before it."
    if spot.share_via(QUEUED) > _OF_A_FUNCTION or (spot.vertex.kind == "actor" and _is_crowded(survey, spot)):
        more = "replicas" if spot.vertex.kind == "serve" else "actors"
        return f"Calls queue up for it: make it faster, or spread them over more {more}."
    if spot.vertex.kind == "data":
        return _operator_advice(survey, spot)
    if kind in ("file_lock", "lock"):
        return "Find who holds it, and have that let go sooner."
    if kind in _MAY_NEVER_END:
        return "Look at the other end, give the call a timeout, or make several at once."
    return "Nothing else shortens the job until that is faster or split up."
