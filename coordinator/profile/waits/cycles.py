"""Finds calls that wait for each other.

A wrong edge is worse than none. So only waits count that have no timeout, need all of their tasks, and have
held to the end of the window. A snapshot shows no holding, so there Ray's records must vouch for it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coordinator.profile.model import ProfileData, Track
from coordinator.profile.pending import ACTOR_BUSY
from rayflame_workers.protocol import AWAITING, IN_LOOP, SLOT_SECONDS, Wait
from rayflame_workers.ray_private.records import actor_of

HOLD_SECONDS = 1.0
_LEAST_SAMPLES = 3
_THROUGHOUT = 0.8  # a wait is now and then not read


class Stand(NamedTuple):
    """A thread or a coroutine that is in one wait at the end of the window."""

    track: Track
    stack: int
    state: int
    wait: Wait
    seconds: float


class Step(NamedTuple):
    stand: Stand
    is_queued: bool  # what it waits for is a call that the next one's actor cannot take


Cycle = list[Step]


class _Reason(NamedTuple):
    """A stand never ends if none of these does."""

    tracks: frozenset[int]
    is_queued: bool


def find_cycles(profile: ProfileData) -> list[Cycle]:
    stands = {stand.track.number: stand for stand in _stands(profile)}
    reasons = _Reasons(profile, stands).all() if stands else {}
    _drop_those_that_may_end(reasons)
    cycles, seen = [], set()
    for track in reasons:
        path: dict[int, Step] = {}
        while track not in seen:
            seen.add(track)
            path[track] = Step(stands[track], reasons[track][0].is_queued)
            track = min(reasons[track][0].tracks)
        if track in path:
            cycles.append(list(path.values())[list(path).index(track) :])
    return cycles


def _is_snapshot(profile: ProfileData) -> bool:
    return profile.seconds < HOLD_SECONDS


def _stands(profile: ProfileData) -> Iterator[Stand]:
    columns, owners = profile.columns, profile.owners
    is_sure = np.array([w.kind in ("tasks", "thread") and not (w.any_one or w.timed) for w in columns.waits])
    if not is_sure.any():
        return
    hold, bucket = max(HOLD_SECONDS, _LEAST_SAMPLES * profile.interval), profile.bucket_seconds
    since = max((profile.seconds - hold) // bucket * bucket, 0)
    least_micros = 0 if _is_snapshot(profile) else _THROUGHOUT * (profile.seconds - since) * 1e6
    for tracks, rows in columns.chunks():
        sure = np.flatnonzero(is_sure[rows.wait])
        _, which = np.unique(tracks[sure] * len(is_sure) + rows.wait[sure], return_inverse=True)
        micros, is_late = rows.micros[sure], rows.slot[sure] >= since / SLOT_SECONDS
        waits, firsts = np.unique(which[is_late], return_index=True)
        has_held = np.bincount(which, micros * is_late)[waits] >= least_micros
        held = sure[is_late][firsts[has_held]]
        seconds = np.minimum(np.bincount(which, micros)[waits[has_held]] / 1e6, profile.seconds)
        found = (
            each.tolist() for each in (tracks[held], rows.stack[held], rows.state[held], rows.wait[held])
        )
        stands = (
            Stand(owners.tracks[track], stack, state, columns.waits[wait], own)
            for track, stack, state, wait, own in zip(*found, seconds.tolist(), strict=True)
        )
        # The coroutines of one call share a track. Its own wait is the one that covers theirs.
        for stand in sorted(stands, key=lambda each: len(each.wait.tasks)):
            attempt = owners.attempt_of(stand.track)
            if attempt is None or not attempt.is_done:
                yield stand


class _Reasons:
    def __init__(self, profile: ProfileData, stands: dict[int, Stand]) -> None:
        self._stands = stands
        self._is_snapshot = _is_snapshot(profile)
        self._calls: dict[str, int] = {}  # the stand of a task
        self._actors: dict[str | None, list[Stand]] = defaultdict(list)
        self._threads = {(s.track.node_id, s.track.pid, s.track.tid): n for n, s in stands.items()}
        self._started = {attempt.task_id for attempt in profile.owners.attempts}
        self._ended = {a.task_id for a in profile.owners.attempts if a.outcome not in ("running", "unknown")}
        self._running: dict[str | None, set[str]] = defaultdict(set)  # by actor
        for task in self._started - self._ended:
            self._running[actor_of(task)].add(task)
        for number, stand in stands.items():
            if (attempt := profile.owners.attempt_of(stand.track)) and stand.track.role == "task":
                self._calls[attempt.task_id] = number
                self._actors[actor_of(attempt.task_id)].append(stand)
        long_ago = profile.started + profile.seconds - HOLD_SECONDS
        self._queued = {
            task
            for work in profile.pending
            if work.reason == ACTOR_BUSY and (work.since or long_ago) <= long_ago
            for task in work.task_ids
        }
        self._holders_of: dict[tuple[str, bool], frozenset[int]] = {}

    def all(self) -> dict[int, list[_Reason]]:
        return {number: list(self._of(stand)) for number, stand in self._stands.items()}

    def _of(self, stand: Stand) -> Iterator[_Reason]:
        track, wait = stand.track, stand.wait
        for tid in wait.ids:
            if (thread := self._threads.get((track.node_id, track.pid, tid))) is not None:
                yield _Reason(frozenset([thread]), False)
        open_tasks = [task for task in wait.tasks if task not in self._ended]
        for task in open_tasks:
            if task in self._calls:
                yield _Reason(frozenset([self._calls[task]]), False)
            elif (
                task in self._queued and task not in self._started and (holders := self._holders(task, True))
            ):
                yield _Reason(holders, True)
        # The wait has held, so one of its tasks is unfinished. That is enough if all are held up.
        if open_tasks and not (wait.unread or self._is_snapshot):
            each = [self._holders(task, False) for task in open_tasks if task not in self._calls]
            if len(each) == len(open_tasks) and all(each):
                yield _Reason(frozenset().union(*each), True)

    def _holders(self, task: str, is_known_queued: bool) -> frozenset[int]:
        """The calls that keep this one from its actor. Empty if the actor may have room for it."""
        actor = actor_of(task)
        if actor is None:
            return frozenset()
        if (actor, is_known_queued) not in self._holders_of:
            stands = self._actors.get(actor, [])
            # An actor's main thread is its only one, and a blocked event loop stops all its calls.
            sole = [
                s for s in stands if s.track.tid == s.track.pid or s.state & (IN_LOOP | AWAITING) == IN_LOOP
            ]
            is_full = is_known_queued and self._running[actor] <= self._calls.keys()
            found = frozenset(stand.track.number for stand in sole or (stands if is_full else ()))
            self._holders_of[actor, is_known_queued] = found
        return self._holders_of[actor, is_known_queued]


def _drop_those_that_may_end(reasons: dict[int, list[_Reason]]) -> None:
    resting_on: dict[int, list[int]] = defaultdict(list)
    for track, own in reasons.items():
        for other in {other for reason in own for other in reason.tracks}:
            resting_on[other].append(track)
    free = [track for track, own in reasons.items() if not own]
    while free:
        for track in free:
            del reasons[track]
        touched = {other for track in free for other in resting_on[track] if other in reasons}
        for track in touched:
            reasons[track] = [reason for reason in reasons[track] if reason.tracks <= reasons.keys()]
        free = [track for track in touched if not reasons[track]]
