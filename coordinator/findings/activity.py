"""What a subtask did in the window: one as an object, and many as columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.sums import Figures, Sums
from coordinator.profile.columns import Array
from coordinator.profile.model import Subtask, Vertex
from coordinator.profile.places import Place
from coordinator.profile.stacks import Location
from coordinator.profile.wording import harmless, subtask_name
from rayflame_workers.protocol import Wait

_UNKNOWN_ONE_IN = 10


@dataclass(slots=True, eq=False)
class Activity:
    """One subtask. The sums cover the user's code in the work itself, without helper threads."""

    sums: Sums
    number: int
    key: str
    vertex: Vertex
    subtask: Subtask
    samples: int
    blocked: int  # samples, with those that are `unknown`
    unknown: int  # samples that have no run state
    seconds: float
    start: float  # seconds into the window, to the bucket
    end: float
    only_place: int  # its number, if all samples are in one place; else -1

    @property
    def name(self) -> str:
        return subtask_name(self.vertex, self.subtask)

    @property
    def has_run_state(self) -> bool:
        """Without it, a finding says nothing about the CPU."""
        return _UNKNOWN_ONE_IN * self.unknown <= self.samples

    @property
    def places(self) -> Counter[Place]:
        """Samples."""
        return self.sums.places_of(np.array([self.number]))

    @property
    def wait(self) -> Wait | None:
        """What it was in for most of its samples, if one thing is known."""
        waits = self.sums.profile.columns.waits
        samples: Counter[Wait] = Counter()
        for rows in (track.rows for track in self.subtask.tracks if track.role == "task"):
            for at, count in zip(rows.wait.tolist(), rows.samples.tolist(), strict=True):
                samples[Wait(waits[at].kind, waits[at].detail)] += count
        known = [wait for wait, count in samples.most_common() if wait.kind and 2 * count > self.blocked > 0]
        return known[0] if known else None

    @property
    def call_seconds(self) -> list[float]:
        """As sampled, for each attempt."""
        micros = self.sums.work_micros.item
        return [sum([micros(track.number) for track in each.tracks]) / 1e6 for each in self.subtask.attempts]

    def finding(self, kind: str, place: Place, at: Location, message: str, **figures: float) -> Finding:
        """`at` is the step of the place's path that the finding names."""
        frame = place.table.frames[at.frame].name
        node_id = self.subtask.tracks[-1].node_id
        return Finding(
            kind, self.key, self.subtask.index, frame, harmless(message), at.line, node_id, figures
        )


@dataclass(eq=False)
class Activities:
    """Some subtasks. Choose by their `figures` first, since going through them makes an object of each."""

    sums: Sums
    numbers: Array  # into `Owners.subtasks`
    made: dict[int, Activity]  # shared, so that a subtask is always the same object

    @cached_property
    def figures(self) -> Figures:
        return Figures._make(column[self.numbers] for column in self.sums.figures)

    @property
    def have_run_state(self) -> bool:
        return bool((_UNKNOWN_ONE_IN * self.figures.unknown <= self.figures.samples).all())

    def where(self, chosen: Array | Sequence[int]) -> Activities:
        """By a mask, or by positions."""
        return replace(self, numbers=self.numbers[chosen])

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Activity]:
        return map(self._one, self.numbers.tolist())

    def __getitem__(self, position: int) -> Activity:
        return self._one(self.numbers.item(position))

    def _one(self, number: int) -> Activity:
        if number not in self.made:
            figures = (column.item(number) for column in self.sums.figures)
            self.made[number] = Activity(self.sums, number, *self.sums.owners.subtasks[number], *figures)
        return self.made[number]
