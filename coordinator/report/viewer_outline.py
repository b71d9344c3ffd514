"""The outline that the page gets of a profile with very many subtasks.

Each vertex lists its first subtasks, and those that a finding or the drawing of the waits leads to. The rows
of all its other subtasks are added up on one of their tracks. So every graph of a vertex or of a listed
subtask is exact, in any view and range. For anything else, the page asks for the whole profile.
"""

from __future__ import annotations

import numpy as np

from coordinator.findings import find
from coordinator.profile.columns import Array, Columns, Rows, total
from coordinator.profile.model import ProfileData, Subtask, numbers_of
from coordinator.profile.waits.graph import wait_graph

_FIRST_SUBTASKS = 16


class Outline:
    def __init__(self, profile: ProfileData) -> None:
        named = {(each.vertex, each.subtask) for each in profile.derived(find)}
        boxes = wait_graph(profile).boxes.values()
        named |= {(box.stop.vertex, box.subtasks[0]) for box in boxes if len(box.subtasks) == 1}
        self.listed: dict[str, list[Subtask]] = {}
        self.unlisted: dict[str, Array] = {}  # the tracks of the others. The first gets all their rows
        for key, vertex in profile.vertices.items():
            later = vertex.subtasks[_FIRST_SUBTASKS:]
            self.listed[key] = [
                *vertex.subtasks[:_FIRST_SUBTASKS],
                *(each for each in later if (key, each.index) in named),
            ]
            others = [track for each in later if (key, each.index) not in named for track in each.tracks]
            self.unlisted[key] = numbers_of(others)

    def added_up(self, columns: Columns) -> Columns:
        listed = (track for subtasks in self.listed.values() for each in subtasks for track in each.tracks)
        pieces = {track.number: columns.of(track.number) for track in listed}
        for others in filter(len, self.unlisted.values()):
            pieces[others[0]] = _added_up([_added_up([rows]) for _, rows in columns.chunks(others)])
        sizes = np.zeros_like(columns.sizes)
        sizes[list(pieces)] = [each.size for each in pieces.values()]
        return Columns(_joined([pieces[track] for track in sorted(pieces)]), sizes)


def _joined(pieces: list[Rows]) -> Rows:
    return Rows._make(map(np.concatenate, zip(*pieces, strict=True)))


def _added_up(pieces: list[Rows]) -> Rows:
    *keys, samples, micros = _joined(pieces)
    shape = [int(each.max(initial=0)) + 1 for each in keys]
    distinct, groups = np.unique(np.ravel_multi_index(keys, shape), return_inverse=True)
    sums = (total(groups, each, len(distinct)) for each in (samples, micros))
    return Rows(*np.unravel_index(distinct, shape), *sums)
