"""Who, in a profile's samples, waits for certain tasks or actors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Set
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array, total
from coordinator.profile.model import ProfileData, Subtask, Track, Vertex, numbers_of
from coordinator.profile.places import Place
from coordinator.profile.wording import subtask_name
from rayflame_workers.protocol import ON_CPU, WANTS_GIL, Wait
from rayflame_workers.ray_private.records import actor_of

_THROUGHOUT = 0.9  # of the samples; a wait is now and then not read
_AT_WORK = 0.1  # of the window
_LONGEST_CHAIN = 8
_TRACKS_SHOWN = 50


class Waiter(NamedTuple):
    key: str  # of its vertex
    subtask: int
    name: str
    place: Place
    node_id: str


class _Call(NamedTuple):
    """An attempt, or a subtask's work outside any."""

    key: str
    vertex: Vertex
    subtask: Subtask
    task_id: str | None
    tracks: list[Track]


def _names(wait: Wait, ids: Set[str]) -> list[bool]:
    return [task_id in ids or actor_of(task_id) in ids for task_id in wait.tasks]


def _cannot_end(wait: Wait, ids: Set[str]) -> bool:
    named = _names(wait, ids)
    return not wait.timed and any(named) and (not wait.any_one or (all(named) and not wait.unread))


class Waiters:
    def __init__(self, profile: ProfileData) -> None:
        self._profile = profile
        self._places = profile.places
        self._calls = [
            _Call(key, vertex, subtask, task_id, own)
            for key, vertex in profile.vertices.items()
            for subtask in vertex.subtasks
            for task_id, tracks in (
                *((each.task_id, each.tracks) for each in subtask.attempts),
                (None, subtask.unattributed if vertex.kind != "background" else []),
            )
            if (own := [track for track in tracks if track.role == "task"])
        ]
        columns = profile.columns
        self._tracks = numbers_of([track for call in self._calls for track in call.tracks])
        self._owners = np.repeat(np.arange(len(self._calls)), [len(call.tracks) for call in self._calls])
        self._samples = self._per_call(columns.rows.samples)
        is_active = (columns.rows.state & (ON_CPU | WANTS_GIL) != 0) & self._places.are_own[
            columns.rows.stack
        ]
        micros = columns.per_track(columns.rows.micros * is_active).tolist()
        self.at_work = {  # the subtasks that ran the user's code, on any thread
            subtask.key
            for vertex in profile.vertices.values()
            for subtask in vertex.subtasks
            if sum(micros[track.number] for track in subtask.tracks) > _AT_WORK * profile.seconds * 1e6
        }

    def blocked_by(self, ids: Set[str]) -> set[str]:
        """`ids`, the tasks that cannot end before those have, and the actors with only such calls."""
        tasks, actors = set(ids), set()
        for _ in range(_LONGEST_CHAIN):
            waiting = self._waiting([_cannot_end(wait, tasks) for wait in self._profile.columns.waits])
            are_blocked = (waiting >= _THROUGHOUT * np.maximum(self._samples, 1)).tolist()
            calls = list(zip(self._calls, are_blocked, strict=True))
            actors = {call.subtask.key for call, is_blocked in calls if is_blocked}
            actors -= {call.subtask.key for call, is_blocked in calls if not is_blocked}
            found = {call.task_id for call, is_blocked in calls if is_blocked and call.task_id}
            if found <= tasks:
                break
            tasks |= found
        return tasks | actors

    def named(self, job_id: str, name: str) -> set[str]:
        """The subtasks of a vertex, or of an actor class."""
        return {
            call.subtask.key
            for call in self._calls
            if call.vertex.job_id == job_id
            and name in (call.vertex.name, call.vertex.name.rpartition(".")[0])
        }

    def chief(self, ids: Set[str], among: Collection[str] | None = None) -> Waiter | None:
        """Who waits most for any of `ids`, and where."""
        marks = [any(_names(wait, ids)) for wait in self._profile.columns.waits]
        waiting = self._waiting(marks)
        if among is not None:
            waiting *= np.array([call.subtask.key in among for call in self._calls], bool)
        for at in np.argsort(-waiting, kind="stable")[
            : min(np.count_nonzero(waiting), _TRACKS_SHOWN)
        ].tolist():
            places = self._places_of(self._calls[at], marks)
            if own := [place for place, _ in places.most_common() if place.is_own]:
                return _waiter(self._calls[at], own[0])
        return None

    def resting_driver(self, job_id: str) -> Waiter | None:
        """If a thread of it stays in one call to Ray."""
        for call in self._calls:
            for track in call.tracks if call.vertex.kind == "driver" and call.vertex.job_id == job_id else ():
                alone = call._replace(tracks=[track])
                places = self._places_of(alone, [True] * len(self._profile.columns.waits))
                for place, samples in places.most_common(1):
                    is_in_ray = place.outside and place.table.frames[place.outside[0]].kind == "ray"
                    if place.is_own and is_in_ray and samples >= _THROUGHOUT * places.total():
                        return _waiter(alone, place)
        return None

    def _waiting(self, marks: list[bool]) -> Array:
        rows = self._profile.columns.rows
        return self._per_call(rows.samples * np.array(marks, bool)[rows.wait])

    def _per_call(self, column: Array) -> Array:
        return total(self._owners, self._profile.columns.per_track(column)[self._tracks], len(self._calls))

    def _places_of(self, call: _Call, marks: list[bool]) -> Counter[Place]:
        places: Counter[Place] = Counter()
        for rows in (track.rows for track in call.tracks):
            for stack, wait, samples in zip(
                *(c.tolist() for c in (rows.stack, rows.wait, rows.samples)), strict=True
            ):
                if marks[wait]:
                    places[self._places[stack]] += samples
        return places


def _waiter(call: _Call, place: Place) -> Waiter:
    name = "The driver" if call.vertex.kind == "driver" else subtask_name(call.vertex, call.subtask)
    return Waiter(call.key, call.subtask.index, name, place, call.tracks[0].node_id)
