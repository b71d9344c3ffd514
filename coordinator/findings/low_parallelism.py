"""`low_parallelism`: a line waits for each task before it submits the next.

It is a `bottleneck` whose cause is not the slow function but the way that it is called.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.spot_wording import finding_at, waiter
from coordinator.findings.spots import Spot, waiter_of
from coordinator.profile.wording import counted

_LEAST_CALLS = 4
_IN_TURN = 0.75  # of the calls
_LAG_SECONDS = 0.03  # Ray records an end up to this late


def judge(spot: Spot) -> Finding | None:
    profile, vertex = spot.profile, spot.vertex
    caller = profile.places[waiter_of(spot.chain).stack]
    # One actor runs one call at a time, however it is called.
    could_run = len(vertex.subtasks) if vertex.kind == "actor" else profile.cpus or None
    if vertex.kind not in ("task", "actor") or caller is spot.place or spot.chain[-1].helper:
        return None
    if caller.call.endswith("next__") or not _is_a_loop(spot.at_waiters()):
        return None
    if _is_one_stage(spot):
        return None
    calls = sorted(
        (each.submitted, each.ended)
        for subtask in vertex.subtasks
        for each in subtask.attempts
        if each.submitted and each.ended
    )
    in_turn = sum(later[0] >= earlier[1] - _LAG_SECONDS for earlier, later in pairwise(calls))
    if (could_run or 2) < 2 or in_turn < max(_LEAST_CALLS - 1, _IN_TURN * (len(calls) - 1)):
        return None
    room = counted(round(could_run), "actor" if vertex.kind == "actor" else "CPU") if could_run else ""
    sentences = [
        f"`{spot.key}` runs one call at a time{f' on {room}' * bool(room)}, because"
        f" {waiter(profile, waiter_of(spot.chain))} waits for each in `{caller.call or 'await'}` before it"
        f" submits the next. That is {spot.share:.0%} of the job's time.",
        "If the calls do not need each other's results, submit them all first and wait for the list.",
    ]
    saved = spot.seconds * (1 - 1 / min(could_run or 2, len(calls)))
    return finding_at(spot.at_waiters(), "low_parallelism", sentences, saved_seconds=saved, calls=len(calls))


def _is_one_stage(spot: Spot) -> bool:
    """Whether each call goes with several of another kind, as a reducer does with its mappers."""
    calls = {
        key: sum(len(subtask.attempts) for subtask in vertex.subtasks)
        for key, vertex in spot.profile.vertices.items()
        if vertex.job_id == spot.vertex.job_id and vertex.kind == "task"
    }
    return spot.key in calls and max(calls.values()) >= 2 * calls[spot.key]


def _is_a_loop(callers: Spot) -> bool:
    """Whether one call comes to that line again and again, and waits there for one task each time."""
    profile = callers.profile
    awaited = []
    for track in (track for subtask in callers.vertex.subtasks for track in subtask.tracks):
        rows = track.rows
        waits = np.unique(rows.wait[profile.places.numbers[rows.stack] == callers.place.number])
        awaited.append([len(tasks) for at in waits.tolist() if (tasks := profile.columns.waits[at].tasks)])
    # Where no wait was read, as in a file of version 1, Ray's records must do.
    return not any(awaited) or any(len(each) > 1 and max(each) == 1 for each in awaited)
