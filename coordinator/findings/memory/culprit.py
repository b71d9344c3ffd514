"""Whose work a process's growth is, and at which lines."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.profile.growth import LIKELY, NEAR, SURE, Growth
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track
from coordinator.profile.places import Place
from coordinator.profile.stacks import Location
from coordinator.profile.wording import capitalized, harmless, subtask_name
from rayflame_workers.protocol import ON_CPU, SLOT_SECONDS, Frame

_MOST = 0.6
_CANDIDATE = 0.1
_MOST_CANDIDATES = 3
_PLAIN = ("the driver", "a worker", "child process")  # unlike a user's label, these get a capital


@dataclass
class Culprit:
    """Some of one process's work. The weights are bytes, or time where no growth was charged."""

    profile: ProfileData
    tracks: Counter[int]
    places: Counter[Place]
    certainty: int = LIKELY

    @classmethod
    def of_growth(cls, profile: ProfileData, gauge: int, since: float = 0.0) -> Culprit | None:
        blame = profile.derived(Growth).blame(gauge)
        if blame is None:
            return None
        found = cls(profile, Counter(), Counter(), blame.certainty)
        late = blame.slots * SLOT_SECONDS >= since
        for track, _, stack, size in zip(*(column[late].tolist() for column in blame[:4]), strict=True):
            found.tracks[track] += size
            found.places[profile.places[stack]] += size
        return found if found.tracks else None

    @classmethod
    def of_time(cls, profile: ProfileData, tracks: list[Track], since: float = 0.0) -> Culprit | None:
        found = cls(profile, Counter(), Counter())
        for track in [each for each in tracks if each.role == "task"] or tracks:
            for stack, _, slot, _, micros in track:
                if slot * SLOT_SECONDS >= since:
                    found.tracks[track.number] += micros
                    found.places[profile.places[stack]] += micros
        return found if found.tracks else None

    @cached_property
    def track(self) -> Track:
        """The heaviest of those of the heaviest vertex. Ray's own threads come last."""
        owners, vertices = self.profile.owners, Counter[int]()
        for number, weight in self.tracks.items():
            vertices[int(owners.vertex[number])] += weight
        kinds = [vertex.kind for vertex in self.profile.vertices.values()]
        top = max(vertices, key=lambda at: (kinds[at] != "ray", vertices[at]))
        return owners.tracks[next(at for at, _ in self.tracks.most_common() if owners.vertex[at] == top)]

    @property
    def key(self) -> str:
        return list(self.profile.vertices)[int(self.profile.owners.vertex[self.track.number])]

    @cached_property
    def subtask(self) -> Subtask | None:
        """None where many plain tasks have a part."""
        owners = self.profile.owners
        position = owners.subtask[self.track.number]
        own = sum(weight for at, weight in self.tracks.items() if owners.subtask[at] == position)
        subtask = owners.subtasks[position][2]
        is_shared = subtask.folded or (subtask.is_lodger and own < _MOST * self.tracks.total())
        return None if is_shared else subtask

    @property
    def attempt(self) -> Attempt | None:
        """The one call that has nearly all of the weight, if there is one."""
        owners = self.profile.owners
        position = owners.attempt[self.track.number]
        own = sum(weight for at, weight in self.tracks.items() if owners.attempt[at] == position)
        return owners.attempt_of(self.track) if own >= 0.9 * self.tracks.total() else None

    @property
    def name(self) -> str:
        vertex, subtask, pid = self.profile.vertices[self.key], self.subtask, self.track.pid
        if vertex.kind == "driver":
            name = "the driver"
        elif subtask:
            name = f"{subtask_name(vertex, subtask)} of `{self.key}`"
        else:
            name = f"a worker of `{self.key}`"
        return f"child process {pid} of {name}" if self.track.role == "child" else name

    @cached_property
    def functions(self) -> Counter[Frame]:
        functions: Counter[Frame] = Counter()
        for place, weight in self.places.items():
            functions[place.frame] += weight
        return functions

    @property
    def share(self) -> float:
        """Of the function that `place` is in."""
        return self.functions[self.place.frame] / self.places.total()

    @cached_property
    def place(self) -> Place:
        """The top line of the top function, of the user's if there is one."""
        return max(self.places, key=lambda each: (each.is_own, self.functions[each.frame], self.places[each]))

    @property
    def is_sure(self) -> bool:
        return self.certainty == SURE

    def _named(self) -> Location:
        """Where the stacks are only near the growth, the innermost caller that they share."""
        path = self.place.path
        if self.certainty > NEAR:
            return path[-1]
        paths = [each.path[:-1] or each.path for each in self._candidates()]
        shared = takewhile(lambda steps: len({at.frame for at in steps}) == 1, zip(*paths, strict=False))
        return Location([path, *shared][-1][0].frame, 0)

    @property
    def imports(self) -> bool:
        return 2 * sum(weight for place, weight in self.places.items() if place.imports) > self.places.total()

    @property
    def where(self) -> str:
        """The end of a sentence about its growth. Empty unless one function surely has most of it."""
        return f" in {self.place.chain}" if self.is_sure and self.share >= _MOST else ""

    def advice(self, is_alive: bool = True) -> str:
        memray = (
            f"run `memray attach {self.track.pid}` on its node" if is_alive else "run it again under memray"
        )
        if self.where:
            touched = f"That function first touched {self.share:.0%} of the growth"
            return f"{touched}: look for what keeps its data, or {memray}."
        listed = ", ".join(each.chain for each in self._candidates())
        if self.is_sure:
            return f"The growth has several sources: {listed}. To find what holds the memory, {memray}."
        return (
            f"The lines cannot be told apart. The candidates are {listed}, and any step too short to be"
            f" sampled that runs just before. To find what holds the memory, {memray}."
        )

    def _candidates(self) -> list[Place]:
        """A line that was asleep touched nothing, so those that ran about then are candidates too."""
        weights = Counter({place: weight / self.places.total() for place, weight in self.places.items()})
        if not self.is_sure:
            running: Counter[Place] = Counter()
            for _, rows in self.profile.columns.chunks(np.array(list(self.tracks))):
                places = self.profile.places
                running += places.named(
                    np.bincount(places.numbers[rows.stack], rows.micros * (rows.state & ON_CPU))
                )
            weights.update({place: micros / running.total() for place, micros in running.items()})
        lines = {
            (each.frame, each.line): each
            for each, weight in weights.most_common()
            if weight >= _CANDIDATE and each.is_own
        }
        lines.pop((self.place.frame, self.place.line), None)
        return [self.place, *lines.values()][:_MOST_CANDIDATES]

    def finding(self, kind: str, sentences: list[str], **figures: float) -> Finding:
        message = " ".join(
            capitalized(each) if each.startswith(_PLAIN) else each for each in sentences if each
        )
        index, at = self.subtask.index if self.subtask else None, self._named()
        return Finding(
            kind,
            self.key,
            index,
            self.profile.stacks.frames[at.frame].name,
            harmless(message),
            at.line,
            self.track.node_id,
            figures,
        )
