"""Samples as columns of numbers, grouped by track. Nothing here is changed once it is made.

Each column has the narrowest type that holds it, so do arithmetic through `total` or after a cast.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rayflame_workers.protocol import AWAITING, NO_WAIT, Wait, as_columns

Array = NDArray[Any]

TIMES = ("user", "system", "queued", "waiting", "native")  # seconds, per track
_CHUNK_ROWS = 2**16  # a pass's scratch memory stays in the cache, and other threads soon get their turn


def narrow(numbers: ArrayLike) -> Array:
    values = np.asarray(numbers)
    return values.astype(np.min_scalar_type(int(values.max(initial=0))))


def total(keys: Array, weights: Array, size: int) -> Array:
    """The sum of the weights of each key below `size`. Exact up to 2**53."""
    return np.bincount(keys, weights, size).astype(np.int64)


def spans(starts: Array, sizes: Array) -> Array:
    """`start, start + 1, ...` for each span, one after another."""
    ends = np.cumsum(sizes)
    indexes: Array = np.repeat(starts - (ends - sizes), sizes) + np.arange(sizes.sum())
    return indexes


class Rows(NamedTuple):
    """A key may repeat, and then adds up."""

    stack: Array
    state: Array
    slot: Array  # `slot * SLOT_SECONDS` is where the row's time bucket begins
    wait: Array  # index into `Columns.waits`
    samples: Array
    micros: Array

    @classmethod
    def of(cls, columns: Iterable[ArrayLike]) -> Rows:
        return cls._make(map(np.asarray, columns))

    @property
    def size(self) -> int:
        return len(self.stack)

    def at(self, which: Array | slice) -> Rows:
        return Rows._make(column[which] for column in self)


@dataclass(frozen=True, eq=False)
class Columns:
    # Those of track 0, then of track 1, ...
    rows: Rows = field(default_factory=lambda: Rows.of(as_columns(())))
    sizes: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # rows per track
    times: Array = field(default_factory=lambda: np.zeros((0, len(TIMES))))
    waits: Sequence[Wait] = (NO_WAIT,)

    @cached_property
    def starts(self) -> Array:
        starts: Array = np.cumsum(self.sizes) - self.sizes
        return starts

    @cached_property
    def samples(self) -> Array:
        """Per track, as in the `full` view, so without suspended coroutines."""
        return self.per_track(self.rows.samples * (self.rows.state & AWAITING == 0))

    def per_track(self, column: Array) -> Array:
        sums = np.zeros(len(self.sizes), np.int64)
        for tracks in _batches(self.sizes):
            sizes, first = self.sizes[tracks], self.starts[tracks.start]
            owners = np.repeat(np.arange(len(sizes)), sizes)
            sums[tracks] = total(owners, column[first : first + len(owners)], len(sizes))
        return sums

    def of(self, track: int) -> Rows:
        return self.rows.at(slice(self.starts[track], self.starts[track] + self.sizes[track]))

    def chunks(self, tracks: Array | None = None) -> Iterator[tuple[Array, Rows]]:
        """The rows of some tracks or of all, in pieces of whole tracks, with the track of each row."""
        tracks = np.arange(len(self.sizes)) if tracks is None else np.sort(tracks)
        for batch in _batches(self.sizes[tracks]):
            own = tracks[batch]
            starts, sizes = self.starts[own], self.sizes[own]
            are_neighbours = own[-1] - own[0] == len(own) - 1
            which = slice(starts[0], starts[-1] + sizes[-1]) if are_neighbours else spans(starts, sizes)
            rows = self.rows.at(which)
            # numpy would widen these for every lookup.
            indexes = {"stack": rows.stack.astype(np.intp), "wait": rows.wait.astype(np.intp)}
            yield np.repeat(own, sizes), rows._replace(**indexes)

    def compacted(self, slots_per_bucket: int) -> Columns:
        """With one row for each key of a track in a time bucket."""
        rows = self.rows
        if not rows.size:
            return self
        slot = rows.slot.astype(np.int64) // slots_per_bucket * slots_per_bucket
        keys = np.repeat(np.arange(len(self.sizes)), self.sizes), slot, rows.state, rows.stack, rows.wait
        order, firsts = _grouped(keys)
        track, slot, state, stack, wait = (each[order[firsts]] for each in keys)
        sums = [np.add.reduceat(each[order], firsts, dtype=np.int64) for each in (rows.samples, rows.micros)]
        merged = Rows._make(map(narrow, (stack, state, slot, wait, *sums)))
        return Columns(merged, np.bincount(track, minlength=len(self.sizes)), self.times, self.waits)


class Part(NamedTuple):
    """Columns, and where they go in a join."""

    columns: Columns
    tracks: Sequence[int]  # the joined track of each of theirs
    slots: int = 0  # added to theirs


def join(parts: Sequence[Part], track_count: int) -> Columns:
    if not parts:
        return Columns()
    tracks = np.array([track for part in parts for track in part.tracks], np.int64)
    sizes = np.concatenate([part.columns.sizes for part in parts])
    order = np.argsort(tracks, kind="stable")
    starts = np.empty_like(sizes)
    starts[order] = np.cumsum(sizes[order]) - sizes[order]
    waits = {NO_WAIT: 0}
    renumbered = [[waits.setdefault(wait, len(waits)) for wait in part.columns.waits] for part in parts]
    kinds = [
        np.result_type(*{part.columns.rows[at].dtype for part in parts}) for at in range(len(Rows._fields))
    ]
    last_slot = max(int(part.columns.rows.slot.max(initial=0)) + part.slots for part in parts)
    rows = Rows._make(np.empty(sizes.sum(), kind) for kind in kinds)._replace(
        slot=np.empty(sizes.sum(), np.min_scalar_type(last_slot)),
        wait=np.empty(sizes.sum(), np.min_scalar_type(len(waits))),
    )
    first = 0
    for (columns, _, slots), own_waits in zip(parts, renumbered, strict=True):
        places = spans(starts[first : first + len(columns.sizes)], columns.sizes)
        first += len(columns.sizes)
        moved = columns.rows._replace(
            slot=columns.rows.slot.astype(np.int64) + slots, wait=np.take(own_waits, columns.rows.wait)
        )
        for joined, column in zip(rows, moved, strict=True):
            joined[places] = column
    times = np.zeros((track_count, len(TIMES)))
    np.add.at(times, tracks, np.concatenate([part.columns.times for part in parts]))
    return Columns(rows, total(tracks, sizes, track_count), times, list(waits))


def _grouped(keys: Sequence[Array]) -> tuple[Array, Array]:
    """The order that sorts by these columns, and where in it each run of equal keys begins."""
    sizes = [int(each.max()) + 1 for each in keys]
    if math.prod(sizes) < 2**63:  # one column sorts several times as fast
        keys = [np.ravel_multi_index(tuple(keys), sizes)]
    order = np.lexsort(keys[::-1])
    changes = np.any([np.diff(each[order]) != 0 for each in keys], axis=0)
    return order, np.flatnonzero(np.r_[True, changes])


def _batches(sizes: Array) -> Iterator[slice]:
    """Runs of tracks that have about `_CHUNK_ROWS` rows."""
    firsts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _CHUNK_ROWS, prepend=-1)).tolist()
    return map(slice, firsts, [*firsts[1:], len(sizes)])
