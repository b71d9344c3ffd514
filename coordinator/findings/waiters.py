"""Who, in a profile's samples, waits for certain tasks or actors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Set
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array, spans, total
from coordinator.profile.model import ProfileData, Subtask, Track, Vertex, numbers_of
from coordinator.profile.places import Place
from coordinator.profile.wording import subtask_name
from rayflame_workers.protocol import ON_CPU, WANTS_GIL, Wait
from rayflame_workers.ray_private.names import DATA_PACKAGE
from rayflame_workers.ray_private.records import actor_of

_THROUGHOUT = 0.9  # of the samples; a wait is now and then not read
_AT_WORK = 0.1  # of the window
_LONGEST_CHAIN = 8
_POLLED = ("train", "tune")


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


def dataset_of(job_id: str) -> str:
    """Stands among ids for a job's datasets. Whoever sleeps inside Ray Data is taken to wait for them."""
    return f"dataset@{job_id}"


def _names(wait: Wait, ids: Set[str]) -> list[bool]:
    return [task_id in ids or actor_of(task_id) in ids for task_id in wait.tasks]


def _cannot_end(wait: Wait, ids: Set[str]) -> bool:
    named = _names(wait, ids)
    return not wait.timed and any(named) and (not wait.any_one or (all(named) and not wait.unread))


def _own_tracks(vertex: Vertex, tracks: list[Track]) -> list[Track]:
    """Train and Tune run the user's function on a thread beside the calls that poll it."""
    roles = ("task", "thread") if vertex.kind in _POLLED else ("task",)
    return [track for track in tracks if track.role in roles]


def _calls_into_data(place: Place) -> bool:
    return bool(place.outside) and place.table.frames[place.outside[0]].file.startswith(DATA_PACKAGE)


class Waiters:
    def __init__(self, profile: ProfileData) -> None:
        self._profile = profile
        self._places = places = profile.places
        self._calls = [
            _Call(key, vertex, subtask, task_id, own)
            for key, vertex in profile.vertices.items()
            for subtask in vertex.subtasks
            for task_id, tracks in (
                *((each.task_id, each.tracks) for each in subtask.attempts),
                (None, subtask.unattributed if vertex.kind != "background" else []),
            )
            if (own := _own_tracks(vertex, tracks))
        ]
        columns, rows = profile.columns, profile.columns.rows
        self._tracks = numbers_of([track for call in self._calls for track in call.tracks])
        self._owners = np.repeat(np.arange(len(self._calls)), [len(call.tracks) for call in self._calls])
        is_own, runs = places.are_own[rows.stack], rows.state & (ON_CPU | WANTS_GIL) != 0
        is_polled = np.array([call.vertex.kind in _POLLED for call in self._calls], bool)
        self._samples = np.where(
            is_polled, self._per_call(rows.samples * is_own), self._per_call(rows.samples)
        )
        self._in_data = places.by_stack(_calls_into_data)[rows.stack] & ~runs
        is_active = runs & is_own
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
            marks = [_cannot_end(wait, tasks) for wait in self._profile.columns.waits]
            are_blocked = self._per_call(self._waiting(marks, tasks)) >= _THROUGHOUT * self._samples
            calls = [(self._calls[at], are_blocked[at]) for at in np.flatnonzero(self._samples).tolist()]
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
        samples = self._waiting([any(_names(wait, ids)) for wait in self._profile.columns.waits], ids)
        samples *= self._places.are_own[self._profile.columns.rows.stack]
        waiting = self._per_call(samples)
        if among is not None:
            waiting *= np.array([call.subtask.key in among for call in self._calls], bool)
        if not waiting.any():
            return None
        call = self._calls[int(waiting.argmax())]
        return _waiter(call, self._places_of(call.tracks, samples).most_common(1)[0][0])

    def resting_driver(self, job_id: str) -> Waiter | None:
        """If it stays in one call to Ray."""
        for call in self._calls:
            if (call.vertex.kind, call.vertex.job_id) == ("driver", job_id):
                places = self._places_of(call.tracks, self._profile.columns.rows.samples)
                for place, samples in places.most_common(1):
                    is_in_ray = place.outside and place.table.frames[place.outside[0]].kind == "ray"
                    if place.is_own and is_in_ray and samples >= _THROUGHOUT * places.total():
                        return _waiter(call, place)
        return None

    def _waiting(self, marks: list[bool], ids: Set[str]) -> Array:
        """By row, the samples with a marked wait, or inside Ray Data if `ids` has that job's datasets."""
        columns = self._profile.columns
        reads = np.zeros(len(columns.sizes), bool)
        in_job = np.array([dataset_of(call.vertex.job_id) in ids for call in self._calls], bool)
        reads[self._tracks] = in_job[self._owners]
        is_marked = np.array(marks, bool)[columns.rows.wait]
        samples: Array = columns.rows.samples * (
            is_marked | (self._in_data & np.repeat(reads, columns.sizes))
        )
        return samples

    def _per_call(self, column: Array) -> Array:
        return total(self._owners, self._profile.columns.per_track(column)[self._tracks], len(self._calls))

    def _places_of(self, tracks: list[Track], samples: Array) -> Counter[Place]:
        columns, numbers = self._profile.columns, numbers_of(tracks)
        at = spans(columns.starts[numbers], columns.sizes[numbers])
        places = self._places
        return places.named(total(places.numbers[columns.rows.stack[at]], samples[at], len(places.all)))


def _waiter(call: _Call, place: Place) -> Waiter:
    name = "The driver" if call.vertex.kind == "driver" else subtask_name(call.vertex, call.subtask)
    return Waiter(call.key, call.subtask.index, name, place, call.tracks[0].node_id)
