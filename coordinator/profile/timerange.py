"""Cuts a stretch of time out of a profile.

Samples are exact, to the time bucket. Usage and effort are not kept per bucket, so they are prorated.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coordinator.profile.columns import Columns, narrow
from coordinator.profile.gauges import SLOT
from coordinator.profile.memory import Death, Scales
from coordinator.profile.model import Node, ProfileData, Subtask, Track
from rayflame_workers.protocol import SLOT_SECONDS, Effort, NodeUsage

_SUMMED = (
    *("user", "system", "iowait", "interrupts", "steal", "idle", "bytes_received", "bytes_sent"),
    *("group_cpu", "quota_periods", "throttled_periods"),
)


def between(profile: ProfileData, start: float, end: float) -> ProfileData:
    """`start` and `end` are seconds into the window, and widen to whole buckets."""
    for name, value in ("start", start), ("end", end):
        if isinstance(value, bool) or not isinstance(value, int | float) or not value >= 0:
            raise ValueError(f"{name} must be seconds into the window, from 0 up, not {value!r}.")
    if start >= end:
        raise ValueError(f"start must be before end, but they are {start:g} and {end:g}.")
    if start >= profile.seconds:
        raise ValueError(f"start is {start:g}, but the window is only {profile.seconds:g} s long.")
    bucket = profile.bucket_seconds
    start = math.floor(start / bucket) * bucket
    # A last sample can be stamped just after the window's end.
    stop = math.inf if end >= profile.seconds else math.ceil(end / bucket) * bucket
    end = min(stop, profile.seconds)
    columns = cut_columns(profile.columns, round(start / SLOT_SECONDS), stop / SLOT_SECONDS)
    tracks: dict[int, Track] = {}

    def kept(own: list[Track]) -> list[Track]:
        return [tracks.setdefault(each.number, replace(each)) for each in own if columns.sizes[each.number]]

    vertices = {}
    for key, vertex in profile.vertices.items():
        subtasks = [_cut_subtask(subtask, kept) for subtask in vertex.subtasks]
        if subtasks := [subtask for subtask in subtasks if subtask.tracks]:
            vertices[key] = replace(vertex, subtasks=subtasks)
    part = replace(
        profile,
        title=f"{profile.title}, from {start:g} s to {end:.4g} s",
        started=profile.started + start,
        seconds=end - start,
        is_recording=False,
        alarms=profile.alarms if stop == math.inf else [],
        vertices=vertices,
        nodes={key: _cut_node(node, start, end, profile.seconds) for key, node in profile.nodes.items()},
        problems=list(profile.problems),
        gauges=profile.gauges.between(round(start / SLOT_SECONDS), stop / SLOT_SECONDS),
        pending=[work for work in profile.pending if (work.since or 0.0) < profile.started + end],
    )
    used = columns.sizes > 0
    columns = replace(columns, sizes=columns.sizes[used], times=columns.times[used])
    part.adopt(columns, [tracks[number] for number in sorted(tracks)])
    part.link_memory()
    part.deaths = _deaths_between(profile, start, stop)
    return part


def _deaths_between(profile: ProfileData, start: float, stop: float) -> list[Death]:
    """By the time of their last reading."""
    numbers = Scales(profile.gauges, profile.bucket_seconds).numbers if profile.deaths else {}
    read = {
        key: profile.gauges.points_of(numbers[key])[-1, SLOT]
        for each in profile.deaths
        if (key := each[:2]) in numbers
    }
    return [each for each in profile.deaths if start <= read.get(each[:2], -1) * SLOT_SECONDS < stop]


def _cut_subtask(subtask: Subtask, kept: Callable[[list[Track]], list[Track]]) -> Subtask:
    attempts = [replace(each, tracks=tracks) for each in subtask.attempts if (tracks := kept(each.tracks))]
    return replace(subtask, attempts=attempts, unattributed=kept(subtask.unattributed))


def cut_columns(columns: Columns, first: int, stop: float) -> Columns:
    slot = columns.rows.slot.astype(np.int64)
    inside = (slot >= first) & (slot < stop)
    rows = columns.rows.at(inside)._replace(slot=narrow(slot[inside] - first))
    micros = columns.rows.micros
    parts = columns.per_track(micros * inside) / np.maximum(columns.per_track(micros), 1)
    return Columns(rows, columns.per_track(inside), columns.times * parts[:, None], columns.waits)


def _cut_node(node: Node, start: float, end: float, window: float) -> Node:
    effort = prorated(node.effort, (end - start) / window)
    return replace(node, usage=cut_usage(node.usage, start, end), effort=effort)


def cut_usage(series: list[NodeUsage], start: float, end: float) -> list[NodeUsage]:
    """Its times then count from `start`."""
    usage: list[NodeUsage] = []
    for stretch in series:
        overlap = min(stretch.end, end) - max(stretch.end - stretch.seconds, start)
        if overlap > 0:
            figures = {name: _scaled(getattr(stretch, name), overlap / stretch.seconds) for name in _SUMMED}
            times = {"end": min(stretch.end, end) - start, "seconds": overlap}
            usage.append(NodeUsage._make({**stretch._asdict(), **figures, **times}.values()))
    return usage


def prorated(effort: Effort, part: float) -> Effort:
    return Effort._make(_scaled(figure, part) for figure in effort)


def _scaled(figure: float, part: float) -> float:
    return round(figure * part) if isinstance(figure, int) else figure * part
