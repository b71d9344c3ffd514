"""The one pass over a profile's rows, whose sums every kind of finding works from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array, Rows, total
from coordinator.profile.model import ProfileData
from coordinator.profile.places import Place
from rayflame_workers.protocol import AWAITING, IN_LOOP, ON_CPU, SLOT_SECONDS, STATE_UNKNOWN, WANTS_GIL

ACTIVE = ON_CPU | WANTS_GIL  # a thread with neither bit is blocked, or its state is unknown

Process = tuple[str, int]  # node id, pid


class Figures(NamedTuple):
    """By subtask. `Activity` says what they are."""

    samples: Array
    blocked: Array
    unknown: Array
    seconds: Array
    start: Array
    end: Array
    only_place: Array


class Sums:
    def __init__(self, profile: ProfileData) -> None:
        self.profile = profile
        self.places = profile.places
        self.owners = owners = profile.owners
        self._is_work = owners.is_work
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
        self.work_micros = self._sums.micros  # by track
        self.figures = self._figures()  # by subtask

    @cached_property
    def gil_waits(self) -> Counter[Process]:
        """Samples."""
        return self._by_process(self._sums.gil_waits)

    @cached_property
    def loops(self) -> list[Process]:
        """Those in which the user's code ran on an event loop."""
        return list(self._by_process(self._sums.in_loop))

    def counted(self, subtasks: Array) -> Iterator[tuple[Array, Array, Array]]:
        """What these subtasks' figures are of, in pieces: position in `subtasks`, place and samples."""
        positions = np.full(len(self.owners.subtasks), -1)
        positions[subtasks] = np.arange(len(subtasks))
        positions = positions[self.owners.subtask]
        for tracks, rows in self.profile.columns.chunks(np.flatnonzero((positions >= 0) & self._is_work)):
            samples = rows.samples * self._counts(tracks, rows)
            yield positions[tracks], self.places.numbers[rows.stack], samples

    def places_of(self, subtasks: Array) -> Counter[Place]:
        """Samples."""
        size = len(self.places.all)
        sums = (total(places, samples, size) for _, places, samples in self.counted(subtasks))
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
            is_suspended = rows.state == AWAITING
            for sums, chosen in (
                (running, is_own & is_active & ~self._collects[rows.wait]),
                (blocked, counts & ~is_active & ~is_suspended),
                (suspended, counts & is_suspended),
            ):
                sums += total(places, rows.micros * chosen, size) if chosen.any() else 0
            self._sums.add(tracks, rows, places, is_own, counts)
        self.running[key], self.blocked[key] = self.places.named(running), self.places.named(blocked)
        self.suspended[key] = self.places.named(suspended)

    def _figures(self) -> Figures:
        sums, profile, owner, size = self._sums, self.profile, self.owners.subtask, len(self.owners.subtasks)
        (first_slot, first_place), (last_slot, last_place) = (
            [_extreme(pick, owner, values, size) for values in pair]
            for pick, pair in ((np.minimum, sums.least), (np.maximum, sums.most))
        )
        bucket = profile.bucket_seconds
        return Figures(
            total(owner, sums.samples, size),
            total(owner, sums.blocked, size),
            total(owner, sums.unknown, size),
            total(owner, sums.micros, size) / 1e6,
            first_slot * SLOT_SECONDS // bucket * bucket,
            np.minimum(last_slot * SLOT_SECONDS // bucket * bucket + bucket, profile.seconds),
            np.where(first_place == last_place, first_place, -1),
        )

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
        firsts = np.flatnonzero(np.r_[True, tracks[1:] != tracks[:-1]])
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
            for extremes, pick in (self.least, np.minimum), (self.most, np.maximum):
                counted = values if counts.all() else np.where(counts, values, _NONE[pick])
                extremes[at, own] = pick.reduceat(counted, firsts)
