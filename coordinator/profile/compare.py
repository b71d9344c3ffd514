"""Top functions, a frame's spread over subtasks, and the two sides of a differential tree."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import total
from coordinator.profile.flame import Side
from coordinator.profile.model import ProfileData
from coordinator.profile.pairing import paired_frames, paired_vertex
from coordinator.profile.select import (
    find_subtask,
    find_vertex,
    in_view,
    parse_view,
    select_tracks,
    viewed,
    weigh_stacks,
)
from coordinator.profile.stacks import StackTable
from coordinator.request.errors import TargetNotFound
from coordinator.request.suggestions import match_name, nearest_names


class FunctionTime(NamedTuple):
    """Self is the time as the leaf. Total includes callees, and counts recursion once."""

    name: str
    kind: str
    self_samples: int
    total_samples: int
    self_seconds: float
    total_seconds: float


class SubtaskTime(NamedTuple):
    """One subtask's time in a frame, callees included."""

    vertex: str
    subtask: int
    label: str
    samples: int
    seconds: float
    share: float  # of the subtask's time in the view


def functions(
    profile: ProfileData, vertex: str | None = None, subtask: int | None = None, view: str = "full"
) -> list[FunctionTime]:
    """Most self time first."""
    profile = viewed(profile, view)
    table, size = profile.stacks, len(profile.stacks.frames)
    stacks, samples, micros = weigh_stacks(select_tracks(profile, vertex, subtask), view)
    paths = table.paths(stacks)
    leaves = paths.frames[paths.starts + paths.lengths - 1]
    owners, frames = np.divmod(np.unique(paths.owners * size + paths.frames), size or 1)
    sums = [
        total(leaves, samples, size),
        total(frames, samples[owners], size),
        total(leaves, micros, size) / 1e6,
        total(frames, micros[owners], size) / 1e6,
    ]
    rows = [
        FunctionTime(
            table.frames[frame].name, table.frames[frame].kind, *(each[frame].item() for each in sums)
        )
        for frame in np.unique(frames).tolist()
    ]
    rows.sort(key=lambda row: (-row.self_seconds, -row.total_seconds, row.name))
    return [row._replace(self_seconds=0.0, total_seconds=0.0) for row in rows] if table.is_in_bytes else rows


def spread(
    profile: ProfileData, frame: str, vertex: str | None = None, view: str = "full"
) -> list[SubtaskTime]:
    """Every subtask of `vertex`, or of each vertex that has the frame. Most time first."""
    profile, view = viewed(profile, view), parse_view(view)
    wanted = find_frames(profile.stacks, frame)
    only = None if vertex is None else find_vertex(profile, vertex)
    table, columns = profile.stacks, profile.columns
    paths = table.paths(np.arange(len(table.stacks)), ray_frames=True)
    has_frame = total(paths.owners, np.isin(paths.frames, list(wanted)), len(table.stacks)) > 0
    chosen = in_view(columns.rows, view)
    inside = chosen & has_frame[columns.rows.stack]
    by_track = [columns.rows.samples * inside, columns.rows.micros * inside, columns.rows.micros * chosen]
    samples_in, micros_in, micros_all = (columns.per_track(each).tolist() for each in by_track)
    found: list[SubtaskTime] = []
    for key, each in profile.vertices.items():
        if only is not None and each is not only:
            continue
        rows = []
        for subtask in each.subtasks:
            numbers = [track.number for track in subtask.tracks]
            samples, micros = sum(samples_in[n] for n in numbers), sum(micros_in[n] for n in numbers)
            share = micros and micros / sum(micros_all[n] for n in numbers)
            rows.append(SubtaskTime(key, subtask.index, subtask.label, samples, micros / 1e6, float(share)))
        if only is not None or any(row.samples for row in rows):
            found += rows
    found.sort(key=lambda row: -row.seconds)
    return [row._replace(seconds=0.0) for row in found] if table.is_in_bytes else found


def diff(
    profile: ProfileData, baseline: ProfileData, vertex: str | None = None, view: str = "full"
) -> list[Side]:
    """`profile` against an earlier one."""
    if not isinstance(baseline, ProfileData):
        raise ValueError(f"baseline must be a profile, not {baseline!r}. Open a file with coordinator.load.")
    profile, baseline = viewed(profile, view), viewed(baseline, view)
    ours = weigh_stacks(select_tracks(profile, vertex), view)
    theirs = weigh_stacks(select_tracks(baseline, _same_vertex(profile, baseline, vertex)), view)
    old = baseline.stacks
    moved = StackTable(
        paired_frames(old.frames, profile.stacks.frames), old.locations, old.stacks, old.is_folded
    )
    return [Side(profile.stacks, ours), Side(moved, theirs)]


def diff_subtask(profile: ProfileData, vertex: str, subtask: int, view: str = "full") -> list[Side]:
    """One subtask, with the rest of its vertex as the baseline."""
    profile = viewed(profile, view)
    owner = find_vertex(profile, vertex)
    one = find_subtask(owner, subtask)
    rest = [track for peer in owner.subtasks if peer is not one for track in peer.tracks]
    return [Side(profile.stacks, weigh_stacks(tracks, view)) for tracks in (one.tracks, rest)]


def find_frames(table: StackTable, typed: str) -> set[int]:
    """By a frame's whole name, or else by its function's, which may stand for several frames."""
    if not isinstance(typed, str):
        raise ValueError(f"frame must be a name, not {typed!r}.")
    whole = [frame.name for frame in table.frames]
    qualified = [frame.function for frame in table.frames]
    for names in whole, qualified, [name.rpartition(".")[2] for name in qualified]:
        if (found := match_name(typed, names)) is not None:
            return {index for index, name in enumerate(names) if name == found}
    raise TargetNotFound(f"This profile has no frame {typed!r}. {nearest_names(typed, whole)}")


def _same_vertex(profile: ProfileData, baseline: ProfileData, key: str | None) -> str | None:
    if key is None:
        return None
    vertex = find_vertex(profile, key)
    if (twin := paired_vertex(vertex, baseline)) is None:
        names = nearest_names(vertex.name, baseline.vertices)
        raise TargetNotFound(f"The baseline has no vertex {vertex.name!r}. {names}")
    return twin
