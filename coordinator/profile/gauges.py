"""Levels over time, as two tables of numbers: the points of each gauge's curve, and the steps of its growth.

`rayflame_workers.gauges` says what the numbers are. Each gauge's rows are in the order of their time.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from coordinator.profile.columns import Array
from rayflame_workers.gauges import (
    CLOSE_KEPT,
    NO_STACK,
    NUMBER_TYPE,
    POINT_WIDTH,
    STEP_WIDTH,
    UNIT_BYTES,
    Gauge,
)
from rayflame_workers.protocol import SLOT_SECONDS, SampleBatch

GAUGE, SLOT = 0, 1  # of both tables
LOW, HIGH, LAST = 2, 3, 4
STACK, KIND, LEVEL, HEIGHT = 2, 3, 4, 5
_POINTS = ("gauge", "slot", "low", "high", "last")
_STEPS = ("gauge", "slot", "stack", "kind", "level", "height")


class Curve(NamedTuple):
    """One gauge, with a value for each time bucket from its first point to its last. Sizes are in bytes."""

    node_id: str
    gauge: Gauge
    times: Array  # where each bucket begins, in seconds into the window
    low: Array
    high: Array
    last: Array

    def during(self, start: float, end: float) -> Curve:
        inside = (self.times >= start) & (self.times < end)
        return Curve(self.node_id, self.gauge, *(column[inside] for column in self[2:]))


def _table(width: int, data: bytes = b"") -> Array:
    return np.frombuffer(data, NUMBER_TYPE).reshape(-1, width)


@dataclass(frozen=True, eq=False)
class Gauges:
    nodes: Sequence[str] = ()  # of each gauge
    gauges: Sequence[Gauge] = ()
    points: Array = field(default_factory=lambda: _table(POINT_WIDTH))
    steps: Array = field(default_factory=lambda: _table(STEP_WIDTH))

    @classmethod
    def unpack(cls, batch: SampleBatch, stacks: Array) -> Gauges:
        """`stacks` is the profile's index for each stack of the batch."""
        if not batch.gauges:
            return NO_GAUGES
        points, steps = _table(POINT_WIDTH, batch.points), _table(STEP_WIDTH, batch.steps)
        return cls([batch.node_id] * len(batch.gauges), batch.gauges, points, steps).with_stacks(stacks)

    def with_stacks(self, stacks: Sequence[int] | Array) -> Gauges:
        """For another stack table, in which this one's stacks have these indexes."""
        if not len(self.steps):
            return self
        steps = self.steps.copy()
        steps[:, STACK] = np.append(stacks, NO_STACK)[steps[:, STACK]]
        return replace(self, steps=steps)

    def only(self, is_kept: Sequence[bool]) -> Gauges:
        """`is_kept` has a value for each gauge."""
        if all(is_kept):
            return self
        numbers, tables = np.cumsum(is_kept) - 1, []
        for rows in (self.points, self.steps):
            tables.append(rows[np.take(is_kept, rows[:, GAUGE])])
            tables[-1][:, GAUGE] = numbers[tables[-1][:, GAUGE]]
        return Gauges(list(compress(self.nodes, is_kept)), list(compress(self.gauges, is_kept)), *tables)

    def shifted(self, slots: int) -> Gauges:
        if not (slots and self.gauges):
            return self
        points, steps = self.points.copy(), self.steps.copy()
        points[:, SLOT] += slots
        steps[:, SLOT] += slots
        return replace(self, points=points, steps=steps)

    def between(self, first: int, stop: float) -> Gauges:
        """The slots from `first` up to `stop`, counted from `first`."""
        slot, gauge = self.points[:, SLOT], self.points[:, GAUGE]
        # A level that began before the range and holds into it.
        holds = np.flatnonzero((slot[:-1] < first) & (slot[1:] > first) & (gauge[:-1] == gauge[1:]))
        points = self.points.copy()
        points[holds, SLOT], points[holds, LOW:] = first, points[holds, LAST:]
        points, steps = (
            rows[(rows[:, SLOT] >= first) & (rows[:, SLOT] < stop)] for rows in (points, self.steps)
        )
        return replace(self, points=points, steps=steps).shifted(-first)

    def compacted(self, slots: int) -> Gauges:
        """With one point for each time bucket, and one step for each stack whose growth in it has stayed."""
        if not len(self.points):
            return self
        points = self.points.copy()
        points[:, SLOT] -= points[:, SLOT] % slots
        firsts = _firsts(points[:, :LOW])
        lows, highs = (
            np.minimum.reduceat(points[:, LOW], firsts),
            np.maximum.reduceat(points[:, HIGH], firsts),
        )
        points = points[np.r_[firsts[1:], len(points)] - 1]
        points[:, LOW], points[:, HIGH] = lows, highs
        return replace(self, points=points, steps=_compacted_steps(self.settled(), slots))

    def settled(self) -> Array:
        """The steps, each kept one cut down to what no later fall took back."""
        steps = self.steps.copy()
        kept = np.flatnonzero(steps[:, KIND] <= CLOSE_KEPT)
        levels = steps[kept, LEVEL] + (steps[kept, GAUGE].astype(np.int64) << 32)
        later = np.r_[np.minimum.accumulate(levels[::-1])[::-1][1:], 2**62]
        steps[kept, HEIGHT] = np.clip(later[: len(kept)] - levels, 0, steps[kept, HEIGHT])
        return steps

    def curves(self, kind: str, bucket_seconds: float) -> Iterator[Curve]:
        return (self.curve(at, bucket_seconds) for at in self.numbers(kind))

    def numbers(self, kind: str) -> list[int]:
        """Of the gauges of one kind that have points."""
        sizes = np.diff(self._starts).tolist()
        return [at for at, gauge in enumerate(self.gauges) if gauge.kind == kind and sizes[at]]

    def risen(self, kind: str, least: float) -> list[int]:
        """Of the gauges of one kind that end at least so far above their lowest."""
        used = np.flatnonzero(np.diff(self._starts))
        if not len(used):
            return []
        rises = self.points[self._starts[used + 1] - 1, LAST] - np.minimum.reduceat(
            self.points[:, LOW], self._starts[used]
        )
        return [
            at
            for at in used[rises >= least / UNIT_BYTES.get(kind, 1)].tolist()
            if self.gauges[at].kind == kind
        ]

    def points_of(self, number: int) -> Array:
        return self.points[self._starts[number] : self._starts[number + 1]]

    def curve(self, number: int, bucket_seconds: float) -> Curve:
        points, gauge = self.points_of(number).astype(np.int64), self.gauges[number]
        buckets = points[:, SLOT] // max(round(bucket_seconds / SLOT_SECONDS), 1)
        every = np.arange(buckets[0], buckets[-1] + 1)
        last = points[np.searchsorted(buckets, every, "right") - 1, LAST]
        low, high = last.copy(), last.copy()
        np.minimum.at(low, buckets - every[0], points[:, LOW])
        np.maximum.at(high, buckets - every[0], points[:, HIGH])
        unit = UNIT_BYTES.get(gauge.kind, 1)
        return Curve(self.nodes[number], gauge, every * bucket_seconds, low * unit, high * unit, last * unit)

    @cached_property
    def _starts(self) -> Array:
        return np.searchsorted(self.points[:, GAUGE], np.arange(len(self.gauges) + 1))

    def as_plain(self) -> dict[str, Any]:
        """For msgpack. Every column goes by its name."""
        return {
            "gauges": {"node_id": list(self.nodes)}
            | {name: [getattr(each, name) for each in self.gauges] for name in Gauge._fields},
            "points": {name: self.points[:, at].astype("<i4").tobytes() for at, name in enumerate(_POINTS)},
            "steps": {name: self.steps[:, at].astype("<i4").tobytes() for at, name in enumerate(_STEPS)},
        }

    @classmethod
    def of_plain(cls, plain: dict[str, Any]) -> Gauges:
        table = plain["gauges"]
        names = [name for name in Gauge._fields if name in table]
        rows = zip(*map(table.__getitem__, names), strict=True)
        gauges = [Gauge(**dict(zip(names, row, strict=True))) for row in rows]
        points, steps = (
            np.column_stack([np.frombuffer(plain[key][name], "<i4") for name in columns])
            for key, columns in (("points", _POINTS), ("steps", _STEPS))
        )
        is_whole = len(table["node_id"]) == len(gauges)
        if not is_whole or any(
            ((t[:, GAUGE] < 0) | (t[:, GAUGE] >= len(gauges))).any() for t in (points, steps)
        ):
            raise ValueError("an index points past its table")
        return cls(list(table["node_id"]), gauges, _in_order(points), _in_order(steps))


NO_GAUGES = Gauges()


def join_gauges(parts: Sequence[tuple[Gauges, int]]) -> Gauges:
    """Each part comes with the slots to add to its own. A gauge keeps the last label that it had."""
    parts = [part for part in parts if part[0].gauges]
    if not parts:
        return NO_GAUGES
    numbers: dict[tuple[str, tuple[object, ...]], int] = {}
    latest: dict[int, Gauge] = {}
    points: list[Array] = []
    steps: list[Array] = []
    for part, slots in parts:
        own = [
            numbers.setdefault((node, gauge[:4]), len(numbers))
            for node, gauge in zip(part.nodes, part.gauges, strict=True)
        ]
        latest.update(zip(own, part.gauges, strict=True))
        for joined, rows in (points, part.points.copy()), (steps, part.steps.copy()):
            rows[:, GAUGE] = np.take(own, rows[:, GAUGE])
            rows[:, SLOT] += slots
            joined.append(rows)
    tables = (_in_order(np.concatenate(each)) for each in (points, steps))
    return Gauges([node for node, _ in numbers], list(latest.values()), *tables)


def _in_order(rows: Array) -> Array:
    ordered: Array = rows[np.lexsort((rows[:, SLOT], rows[:, GAUGE]))]
    return ordered


def _firsts(keys: Array) -> Array:
    return np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]).any(axis=1)])


def _compacted_steps(steps: Array, slots: int) -> Array:
    stays, kept = steps[:, HEIGHT] > 0, np.flatnonzero(steps[:, KIND] <= CLOSE_KEPT)
    stays[kept[np.diff(steps[kept, GAUGE], append=-1) != 0]] = (
        True  # a last fall may reach into earlier segments
    )
    steps = steps[stays]
    if not len(steps):
        return steps
    steps[:, SLOT] -= steps[:, SLOT] % slots
    steps = steps[np.lexsort((steps[:, STACK], steps[:, KIND], steps[:, SLOT], steps[:, GAUGE]))]
    bucket_firsts = _firsts(np.column_stack([steps[:, :STACK], steps[:, KIND] <= CLOSE_KEPT]))
    sizes = np.diff(np.r_[bucket_firsts, len(steps)])
    # A bucket's steps stand on each other again, in their new order.
    below = np.cumsum(steps[:, HEIGHT], dtype=np.int64) - steps[:, HEIGHT]
    floors = np.minimum.reduceat(steps[:, LEVEL], bucket_firsts) - below[bucket_firsts]
    levels = np.repeat(floors, sizes) + below
    firsts = _firsts(steps[:, :LEVEL])
    heights = np.add.reduceat(steps[:, HEIGHT], firsts, dtype=np.int64)
    steps = steps[firsts]
    steps[:, LEVEL], steps[:, HEIGHT] = np.minimum([levels[firsts], heights], 2**31 - 1)
    return steps
