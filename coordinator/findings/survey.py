"""What every kind of finding works from: a profile's sums, its subtasks, and where its critical time ends."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coordinator.findings.activity import Activities, Activity
from coordinator.findings.spots import Spots
from coordinator.findings.sums import Process, Sums
from coordinator.profile.model import Attempt, ProfileData, Track


class Strand(NamedTuple):
    """A track, with what it belongs to."""

    activity: Activity
    attempt: Attempt | None
    track: Track


class Survey(Sums):
    def __init__(self, profile: ProfileData) -> None:
        super().__init__(profile)
        subtasks = self.owners.subtasks
        self._all = Activities(self, np.arange(len(subtasks)), {})
        is_whole = np.array([not subtask.folded for _, _, subtask in subtasks], bool)
        numbers = np.flatnonzero((self.figures.samples > 0) & is_whole)  # so without Ray's own work, too
        ends = np.cumsum([len(vertex.subtasks) for vertex in profile.vertices.values()], dtype=np.int64)
        by_vertex = np.split(numbers, np.searchsorted(numbers, ends))
        self.activities = {key: self._all.where(by_vertex[at]) for at, key in enumerate(profile.vertices)}

    @cached_property
    def spots(self) -> Spots:
        return self.profile.derived(Spots)

    def strands(self, process: Process) -> list[Strand]:
        owners = self.owners
        return [
            Strand(self._all[owners.subtask[track.number]], owners.attempt_of(track), track)
            for track in self._processes[process]
        ]

    @cached_property
    def _processes(self) -> dict[Process, list[Track]]:
        processes = defaultdict(list)
        for track in self.owners.tracks:
            processes[track.node_id, track.pid].append(track)
        return processes
