"""Cuts a stretch of time out of a profile.

Samples are exact, to the time bucket. Usage and effort are not kept per bucket, so they are prorated.
"""

from __future__ import annotations

import math
from dataclasses import astuple, replace

from coordinator.profile.model import Node, ProfileData, Subtask, Track, Usage
from rayflame_workers.protocol import ROW_WIDTH, SLOT_SECONDS, Effort, NodeUsage, new_rows

_SUMMED = ("user", "system", "iowait", "interrupts", "steal", "idle", "bytes_received", "bytes_sent")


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
    slots = round(start / SLOT_SECONDS), stop / SLOT_SECONDS
    vertices = {}
    for key, vertex in profile.vertices.items():
        subtasks = [_cut_subtask(subtask, *slots) for subtask in vertex.subtasks]
        if subtasks := [subtask for subtask in subtasks if subtask.tracks]:
            vertices[key] = replace(vertex, subtasks=subtasks)
    return replace(
        profile,
        title=f"{profile.title}, from {start:g} s to {end:.4g} s",
        started=profile.started + start,
        seconds=end - start,
        vertices=vertices,
        nodes={key: _cut_node(node, start, end, profile.seconds) for key, node in profile.nodes.items()},
        problems=list(profile.problems),
    )


def _cut_subtask(subtask: Subtask, first: int, stop: float) -> Subtask:
    attempts = [replace(each, tracks=_cut_tracks(each.tracks, first, stop)) for each in subtask.attempts]
    return replace(
        subtask,
        attempts=[attempt for attempt in attempts if attempt.tracks],
        unattributed=_cut_tracks(subtask.unattributed, first, stop),
    )


def _cut_tracks(tracks: list[Track], first: int, stop: float) -> list[Track]:
    kept = []
    for track in tracks:
        rows = new_rows()
        for stack, state, slot, count, micros in track:
            if first <= slot < stop:
                rows.extend((stack, state, slot - first, count, micros))
        if rows:
            part = sum(rows[4::ROW_WIDTH]) / (sum(track.rows[4::ROW_WIDTH]) or 1)
            usage = Usage(*(seconds * part for seconds in astuple(track.usage)))
            kept.append(replace(track, rows=rows, usage=usage))
    return kept


def _cut_node(node: Node, start: float, end: float, window: float) -> Node:
    usage: list[NodeUsage] = []
    for stretch in node.usage:
        overlap = min(stretch.end, end) - max(stretch.end - stretch.seconds, start)
        if overlap > 0:
            figures = {name: _scaled(getattr(stretch, name), overlap / stretch.seconds) for name in _SUMMED}
            times = {"end": min(stretch.end, end) - start, "seconds": overlap}
            usage.append(NodeUsage._make({**stretch._asdict(), **figures, **times}.values()))
    effort = Effort._make(_scaled(figure, (end - start) / window) for figure in node.effort)
    return replace(node, usage=usage, effort=effort)


def _scaled(figure: float, part: float) -> float:
    return round(figure * part) if isinstance(figure, int) else figure * part
