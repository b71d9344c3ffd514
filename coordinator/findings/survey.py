"""The one pass over a profile's rows, whose sums every kind of finding works from."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.spots import Spots
from coordinator.profile.columns import Array, Rows, total
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track, Vertex
from coordinator.profile.places import Place
from coordinator.profile.stacks import Location
from coordinator.profile.wording import harmless, subtask_name
from rayflame_workers.protocol import AWAITING, IN_LOOP, ON_CPU, SLOT_SECONDS, STATE_UNKNOWN, WANTS_GIL, Wait

ACTIVE = ON_CPU | WANTS_GIL  # a thread with neither bit is blocked, or its state is unknown

Process = tuple[str, int]  # node id, pid


@dataclass(slots=True, eq=False)
class Activity:
    """One subtask. The sums cover the user's code in the work itself, without helper threads."""

    survey: Survey
    number: int
    key: str
    vertex: Vertex
    subtask: Subtask
    samples: int
    blocked: int  # samples, with those that are `unknown`
    unknown: int  # samples that have no run state
    seconds: float
    start: float  # seconds into the window, to the bucket
    end: float
    only_place: int  # its number, if all samples are in one place; else -1

    @property
    def name(self) -> str:
        return subtask_name(self.vertex, self.subtask)

    @property
    def has_run_state(self) -> bool:
        """Without it, a finding says nothing about the CPU."""
        return 10 * self.unknown <= self.samples

    @property
    def places(self) -> Counter[Place]:
        """Samples."""
        return self.survey.places_of([self])

    @property
    def wait(self) -> Wait | None:
        """What it was in for most of its samples, if one thing is known."""
        waits = self.survey.profile.columns.waits
        samples: Counter[Wait] = Counter()
        for rows in (track.rows for track in self.subtask.tracks if track.role == "task"):
            for at, count in zip(rows.wait.tolist(), rows.samples.tolist(), strict=True):
                samples[Wait(waits[at].kind, waits[at].detail)] += count
        known = [wait for wait, count in samples.most_common() if wait.kind and 2 * count > self.blocked > 0]
        return known[0] if known else None

    @property
    def call_seconds(self) -> list[float]:
        """As sampled, for each attempt."""
        seconds = self.survey.work_seconds
        return [sum([seconds[track.number] for track in each.tracks]) for each in self.subtask.attempts]

    def finding(self, kind: str, place: Place, at: Location, message: str, **figures: float) -> Finding:
        """`at` is the step of the place's path that the finding names."""
        frame = place.table.frames[at.frame].name
        node_id = self.subtask.tracks[-1].node_id
        return Finding(
            kind, self.key, self.subtask.index, frame, harmless(message), at.line, node_id, figures
        )


class Strand(NamedTuple):
    """A track, with what it belongs to."""

    activity: Activity
    attempt: Attempt | None
    track: Track


class Survey:
    def __init__(self, profile: ProfileData) -> None:
        self.profile = profile
        self.places = profile.places
        self.owners = owners = profile.owners
        self._is_work = np.array([track.role in ("task", "remainder") for track in owners.tracks], bool)
        # A suspended call is still that call's time. A suspended background coroutine is just parked.
        is_actor = np.array([vertex.kind == "actor" for vertex in profile.vertices.values()], bool)
        self._is_call = self._is_work & (owners.attempt >= 0) & is_actor[owners.vertex]
        # By vertex, in microseconds: where any thread ran, and where the work itself was blocked.
        self.running: dict[str, Counter[Place]] = {}
        self.blocked: dict[str, Counter[Place]] = {}
        self.suspended: dict[str, Counter[Place]] = {}  # where its calls awaited
        self._collects = np.array([wait.kind == "gc" for wait in profile.columns.waits])
        self._sums = _TrackSums(len(owners.tracks))
        for position, key in enumerate(profile.vertices):
            self._read(key, np.flatnonzero(owners.vertex == position))
        self.work_seconds: list[float] = (self._sums.micros / 1e6).tolist()  # by track
        self._all = self._activities()
        self.activities: dict[str, list[Activity]] = {key: [] for key in profile.vertices}
        for activity in self._all:
            if activity.samples and not activity.subtask.folded:  # so without Ray's own work, too
                self.activities[activity.key].append(activity)

    @cached_property
    def spots(self) -> Spots:
        return self.profile.derived(Spots)

    @cached_property
    def gil_waits(self) -> Counter[Process]:
        """Samples."""
        return self._by_process(self._sums.gil_waits)

    @cached_property
    def loops(self) -> list[Process]:
        """Those in which the user's code ran on an event loop."""
        return list(self._by_process(self._sums.in_loop))

    def strands(self, process: Process) -> list[Strand]:
        owners = self.owners
        return [
            Strand(self._all[owners.subtask[track.number]], owners.attempt_of(track), track)
            for track in self._processes[process]
        ]

    def counted(self, activities: Sequence[Activity]) -> Iterator[tuple[Array, Array, Array]]:
        """What the activities' sums are of, in pieces: position in `activities`, place and samples."""
        positions = np.full(len(self._all), -1)
        positions[[each.number for each in activities]] = np.arange(len(activities))
        positions = positions[self.owners.subtask]
        for tracks, rows in self.profile.columns.chunks(np.flatnonzero((positions >= 0) & self._is_work)):
            samples = rows.samples * self._counts(tracks, rows)
            yield positions[tracks], self.places.numbers[rows.stack], samples

    def places_of(self, activities: Sequence[Activity]) -> Counter[Place]:
        """Samples."""
        size = len(self.places.all)
        sums = (total(places, samples, size) for _, places, samples in self.counted(activities))
        return self.places.named(sum(sums, np.zeros(size, np.int64)))

    def _counts(self, tracks: Array, rows: Rows) -> Array:
        is_present = (rows.state != AWAITING) | self._is_call[tracks]
        counts: Array = self.places.are_own[rows.stack] & self._is_work[tracks] & is_present
        return counts

    def _read(self, key: str, numbers: Array) -> None:
        size = len(self.places.all)
        running, blocked, suspended = np.zeros((3, size), np.int64)
        for tracks, rows in self.profile.columns.chunks(numbers):
            places, is_own = self.places.numbers[rows.stack], self.places.are_own[rows.stack]
            counts, is_active = self._counts(tracks, rows), rows.state & ACTIVE != 0
            running += total(places, rows.micros * (is_own & is_active & ~self._collects[rows.wait]), size)
            blocked += total(places, rows.micros * (counts & ~is_active & (rows.state != AWAITING)), size)
            suspended += total(places, rows.micros * (counts & (rows.state == AWAITING)), size)
            self._sums.add(tracks, rows, places, is_own, counts)
        self.running[key], self.blocked[key] = self.places.named(running), self.places.named(blocked)
        self.suspended[key] = self.places.named(suspended)

    def _activities(self) -> list[Activity]:
        sums, profile, owner, size = self._sums, self.profile, self.owners.subtask, len(self.owners.subtasks)
        (first_slot, first_place), (last_slot, last_place) = (
            [_extreme(pick, owner, values, size) for values in pair]
            for pick, pair in ((np.minimum, sums.least), (np.maximum, sums.most))
        )
        bucket = profile.bucket_seconds
        figures = [
            total(owner, sums.samples, size),
            total(owner, sums.blocked, size),
            total(owner, sums.unknown, size),
            total(owner, sums.micros, size) / 1e6,
            first_slot * SLOT_SECONDS // bucket * bucket,
            np.minimum(last_slot * SLOT_SECONDS // bucket * bucket + bucket, profile.seconds),
            np.where(first_place == last_place, first_place, -1),
        ]
        rows = zip(self.owners.subtasks, *(each.tolist() for each in figures), strict=True)
        return [Activity(self, number, *whose, *own) for number, (whose, *own) in enumerate(rows)]

    @cached_property
    def _processes(self) -> dict[Process, list[Track]]:
        processes = defaultdict(list)
        for track in self.owners.tracks:
            processes[track.node_id, track.pid].append(track)
        return processes

    def _by_process(self, amounts: Array) -> Counter[Process]:
        sums: Counter[Process] = Counter()
        for track in map(self.owners.tracks.__getitem__, np.flatnonzero(amounts).tolist()):
            if track.role != "remainder":  # which stands for many processes
                sums[track.node_id, track.pid] += int(amounts[track.number])
        return sums


_NONE: dict[np.ufunc, int] = {np.minimum: 2**62, np.maximum: -1}


def _extreme(pick: np.ufunc, keys: Array, values: Array, size: int) -> Array:
    extremes = np.full(size, _NONE[pick])
    pick.at(extremes, keys, values)
    return extremes


class _TrackSums:
    def __init__(self, size: int) -> None:
        self.samples, self.blocked, self.micros, self.gil_waits, self.in_loop = np.zeros((5, size), np.int64)
        self.unknown = np.zeros(size, np.int64)
        # Of the slots, and of the places.
        self.least, self.most = np.full((2, size), _NONE[np.minimum]), np.full((2, size), _NONE[np.maximum])

    def add(self, tracks: Array, rows: Rows, places: Array, is_own: Array, counts: Array) -> None:
        firsts = np.flatnonzero(np.diff(tracks, prepend=-1))
        own = tracks[firsts]
        amounts: Iterable[tuple[Array, Array]] = (
            (self.samples, rows.samples * counts),
            (self.blocked, rows.samples * (counts & (rows.state & ACTIVE == 0))),
            (self.unknown, rows.samples * (counts & (rows.state & STATE_UNKNOWN != 0))),
            (self.micros, rows.micros * counts),
            (self.gil_waits, rows.samples * (is_own & (rows.state & WANTS_GIL != 0))),
            (self.in_loop, is_own & (rows.state & IN_LOOP != 0)),
        )
        for sums, amount in amounts:
            sums[own] = np.add.reduceat(amount, firsts, dtype=np.int64)
        for at, values in enumerate((rows.slot.astype(np.int64), places)):
            self.least[at, own] = np.minimum.reduceat(np.where(counts, values, _NONE[np.minimum]), firsts)
            self.most[at, own] = np.maximum.reduceat(np.where(counts, values, _NONE[np.maximum]), firsts)
