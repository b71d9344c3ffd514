"""A segment: a sealed stretch of one node's samples. A profile is some segments, merged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import TIMES, Array, Columns, Part, Rows, join, narrow
from coordinator.profile.gauges import NO_GAUGES, SLOT, Gauges, join_gauges
from rayflame_workers.protocol import AWAITING, SLOT_SECONDS, SampleBatch, TrackId


class Segment(NamedTuple):
    node_id: str
    start: float  # epoch seconds at slot 0
    tracks: Sequence[TrackId]
    columns: Columns
    gauges: Gauges = NO_GAUGES

    @property
    def samples(self) -> int:
        rows = self.columns.rows
        return int(rows.samples[rows.state & AWAITING == 0].sum())

    def part(self, origin: float, numbers: Sequence[int]) -> Part:
        """For a join whose slot 0 is at `origin`, and in which the tracks have these `numbers`."""
        return Part(self.columns, numbers, self.slots_after(origin))

    def slots_after(self, origin: float) -> int:
        return round((self.start - origin) / SLOT_SECONDS)


def seal(batch: SampleBatch, opened: float, stacks: Array) -> Segment:
    """`opened` is the window's start, and `stacks` the profile's index for each stack of the batch."""
    rows = Rows.of(batch.rows)
    gauges = Gauges.unpack(batch, stacks)
    first = min((int(slots.min()) for slots in (rows.slot, gauges.points[:, SLOT]) if len(slots)), default=0)
    rows = rows._replace(stack=narrow(stacks).take(rows.stack), slot=narrow(rows.slot - first))
    figures = np.array([part[1:] for part in batch.tracks], float).reshape(-1, 1 + len(TIMES))
    columns = Columns(rows, figures[:, 0].astype(np.int64), figures[:, 1:], batch.waits)
    tracks = [part.track for part in batch.tracks]
    return Segment(batch.node_id, opened + first * SLOT_SECONDS, tracks, columns, gauges.shifted(-first))


def fuse(segments: Sequence[Segment], start: float, rename: Callable[[TrackId], TrackId]) -> Segment:
    """One node's segments as one. Tracks that get the same name become one track."""
    numbers: dict[TrackId, int] = {}
    parts = [
        each.part(start, [numbers.setdefault(rename(track), len(numbers)) for track in each.tracks])
        for each in segments
    ]
    return Segment(
        segments[0].node_id, start, list(numbers), join(parts, len(numbers)), gauges_of(segments, start)
    )


def gauges_of(segments: Sequence[Segment], origin: float) -> Gauges:
    return join_gauges([(each.gauges, each.slots_after(origin)) for each in segments])
