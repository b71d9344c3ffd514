"""How stretches lose detail with age. Totals stay exact. Free of I/O."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from coordinator.head.history.stretch import Stretch, combine, floor_to
from coordinator.profile.bounds import Bounds, fold_smallest, thin_usage, without_lost_tasks
from coordinator.profile.segment import Segment, fuse
from rayflame_workers.protocol import SLOT_SECONDS, NodeUsage, TrackId

_HOUR = 3600.0
_SPARE_TRACKS = 32  # of calls that are shorter than a bucket, so that a small job loses none


class Level(NamedTuple):
    age: float  # from which stretches are merged into this level
    seconds: float  # of one stretch
    bucket_seconds: float


LEVELS = (
    Level(0.0, 0.0, SLOT_SECONDS),  # as they were sealed
    Level(60.0, 30.0, 1.0),
    Level(600.0, 300.0, 10.0),
    Level(6 * _HOUR, _HOUR, 60.0),
    Level(48 * _HOUR, 6 * _HOUR, 600.0),
)


def merged(stretches: Iterable[Stretch], bucket_seconds: float) -> Stretch:
    whole = gathered(stretches, bucket_seconds, _SPARE_TRACKS)
    return thinned(whole, floor_to(whole.start, bucket_seconds), bucket_seconds, _SPARE_TRACKS)


def gathered(stretches: Iterable[Stretch], bucket_seconds: float, spare_tracks: int) -> Stretch:
    """Oldest first, and at least one. They are thinned only if they would take too much memory."""
    parts: list[Stretch] = []
    rows, most_rows = 0, 2 * Bounds.rows
    for stretch in stretches:
        parts.append(stretch)
        rows += stretch.rows
        if rows > most_rows:
            whole = combine(parts)
            parts = [thinned(whole, floor_to(whole.start, bucket_seconds), bucket_seconds, spare_tracks)]
            rows = parts[0].rows
            most_rows = max(most_rows, 2 * rows)
    return combine(parts)


def thinned(stretch: Stretch, origin: float, bucket_seconds: float, spare_tracks: int) -> Stretch:
    """One segment for each node. Calls that lie within the stretch fold if they are shorter than a bucket."""
    segments = stretch.segments
    remainders, lost = _short_calls(stretch, bucket_seconds, spare_tracks)
    if remainders:
        kept = {track.work.task_id or "" for track in stretch.tracks if track not in remainders}
        kept.update(task_id for work in stretch.pending for task_id in work.task_ids)
        segments = [each._replace(columns=without_lost_tasks(each.columns, kept)) for each in segments]
    slots = round(bucket_seconds / SLOT_SECONDS)
    return replace(
        stretch,
        bucket_seconds=bucket_seconds,
        segments=[_compacted(each, slots) for each in _by_node(segments, origin, remainders)],
        nodes={
            key: replace(node, usage=_by_bucket(node.usage, bucket_seconds))
            for key, node in stretch.nodes.items()
        },
        folded=stretch.folded + lost,
    )


def _short_calls(
    stretch: Stretch, bucket_seconds: float, spare_tracks: int
) -> tuple[dict[TrackId, TrackId], Counter[tuple[str, str, str]]]:
    if sum(len(each.tracks) for each in stretch.segments) <= spare_tracks:
        return {}, Counter()
    least_samples = round(bucket_seconds / stretch.interval)
    running = stretch.was_running | stretch.running
    return fold_smallest(stretch.segments, running, Bounds.tracks, least_samples, spare_tracks)


def _by_node(segments: Iterable[Segment], origin: float, names: Mapping[TrackId, TrackId]) -> list[Segment]:
    by_node: dict[str, list[Segment]] = defaultdict(list)
    for segment in segments:
        by_node[segment.node_id].append(segment)
    return [fuse(own, origin, lambda track: names.get(track, track)) for own in by_node.values()]


def _compacted(segment: Segment, slots: int) -> Segment:
    return segment._replace(columns=segment.columns.compacted(slots), gauges=segment.gauges.compacted(slots))


def _by_bucket(usage: Sequence[NodeUsage], bucket_seconds: float) -> list[NodeUsage]:
    buckets = groupby(usage, lambda each: (each.end - each.seconds / 2) // bucket_seconds)
    joined = []
    for _, own in buckets:
        series: list[NodeUsage] = []
        for each in own:
            series = thin_usage([*series, each], 1)
        joined += series
    return joined
