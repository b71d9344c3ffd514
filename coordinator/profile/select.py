"""Picks the samples that a vertex, subtask, attempt and view stand for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array, Rows, total
from coordinator.profile.growth import Growth
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track, Vertex, numbers_of
from coordinator.profile.waits.critical import critical_path
from coordinator.request.errors import TargetNotFound
from coordinator.request.suggestions import match_name, nearest_names
from rayflame_workers.protocol import AWAITING, HOLDS_GIL, ON_CPU, STATE_UNKNOWN

# A row is in a view when `state & mask == wanted`.
VIEWS = {
    "full": (AWAITING, 0),
    "on_cpu": (AWAITING | ON_CPU, ON_CPU),
    "off_cpu": (AWAITING | ON_CPU | STATE_UNKNOWN, 0),
    "gil": (AWAITING | HOLDS_GIL, HOLDS_GIL),
    "awaiting": (AWAITING, AWAITING),
    # These two are of the profile that `viewed` gives.
    "critical": (0, 0),
    "memory": (0, 0),
}


def parse_view(view: object) -> str:
    name = str(view).strip().lower().replace("-", "_").replace(" ", "_")
    if name not in VIEWS:
        raise ValueError(f"view must be one of {', '.join(VIEWS)}, not {view!r}.")
    return name


def viewed(profile: ProfileData, view: object) -> ProfileData:
    """The profile that has the rows of that view."""
    if parse_view(view) == "memory":
        return profile if profile.stacks.is_in_bytes else profile.derived(Growth).view
    is_critical = parse_view(view) == "critical" and not profile.stacks.is_folded
    return critical_path(profile).view if is_critical else profile


def find_vertex(profile: ProfileData, name: str) -> Vertex:
    if not isinstance(name, str):
        raise ValueError(f"vertex must be a name, not {name!r}.")
    keys = {f"{vertex.name}@{vertex.job_id}": vertex for vertex in profile.vertices.values()}
    keys.update(profile.vertices)
    found = match_name(name, keys)
    if found is None:
        raise TargetNotFound(f"This profile has no vertex {name!r}. {nearest_names(name, profile.vertices)}")
    return keys[found]


def find_subtask(vertex: Vertex, index: int) -> Subtask:
    if isinstance(index, bool) or not isinstance(index, int):
        raise ValueError(f"subtask must be an index, not {index!r}.")
    for subtask in vertex.subtasks:
        if subtask.index == index:
            return subtask
    indexes = ", ".join(str(subtask.index) for subtask in vertex.subtasks[:10])
    more = " and more" if len(vertex.subtasks) > 10 else ""
    raise TargetNotFound(f"Vertex {vertex.name!r} has no subtask {index}. It has {indexes}{more}.")


def select_tracks(
    profile: ProfileData,
    vertex: str | None = None,
    subtask: int | None = None,
    attempt: Attempt | None = None,
) -> list[Track]:
    if attempt is not None and subtask is None:
        raise ValueError("attempt needs a vertex and a subtask.")
    if vertex is None:
        if subtask is not None:
            raise ValueError("subtask needs a vertex.")
        return profile.tracks
    found = find_vertex(profile, vertex)
    if subtask is None:
        return found.tracks
    owner = find_subtask(found, subtask)
    if attempt is None:
        return owner.tracks
    if attempt not in owner.attempts:
        raise ValueError(f"attempt must be one of the `attempts` of subtask {subtask}, not {attempt!r}.")
    return owner.attempts[owner.attempts.index(attempt)].tracks


class Weights(NamedTuple):
    """The stacks that have samples in a selection, in the table's order."""

    stacks: Array
    samples: Array
    micros: Array

    def items(self) -> Iterator[tuple[int, int, int]]:
        return zip(*(column.tolist() for column in self), strict=True)


def in_view(rows: Rows, view: str) -> Array:
    mask, wanted = VIEWS[view]
    chosen: Array = rows.state & mask == wanted
    return chosen


def weigh_stacks(tracks: Sequence[Track], view: str | None = "full") -> Weights:
    """With no `view`, every row counts."""
    return weigh_states(tracks, *((0, 0) if view is None else VIEWS[parse_view(view)]))


def weigh_states(tracks: Sequence[Track], mask: int, wanted: int) -> Weights:
    chunks = tracks[0].columns.chunks(numbers_of(tracks)) if tracks else ()
    sums = np.zeros((3, 0), np.int64)  # rows, samples, microseconds
    for _, rows in chunks:
        rows = rows.at(rows.state & mask == wanted) if mask else rows
        size = max(sums.shape[1], int(rows.stack.max(initial=0)) + 1)
        sums = np.pad(sums, ((0, 0), (0, size - sums.shape[1])))
        sums += [np.bincount(rows.stack, None, size), *(total(rows.stack, each, size) for each in rows[-2:])]
    stacks = np.flatnonzero(sums[0])
    return Weights(stacks, sums[1, stacks], sums[2, stacks])
