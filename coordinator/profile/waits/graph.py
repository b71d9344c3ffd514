"""Who waits for whom, by vertex and line: as a graph for the page, and as a tree for the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from coordinator.profile.model import ProfileData
from coordinator.profile.places import Place
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.flow import COLLECTOR, CUT, DEADLOCK, Link
from coordinator.profile.waits.routes import INFERRED, QUEUED
from coordinator.profile.waits.wording import end_of
from rayflame_workers.protocol import Frame, Wait

_MOST_BOXES = 24
_LEAST_SHARE = 0.01
_FOR_TASKS = ("ray.get", "ray.wait")


class Stop(NamedTuple):
    """A line that waits, or a function or a mark at which the time ends."""

    vertex: str  # empty for a mark
    frame: Frame
    line: int  # 0 at an end, which is a whole function
    helper: str = ""  # child or thread


@dataclass
class Box:
    stop: Stop
    seconds: float = 0.0  # of the critical path
    places: Counter[Place] = field(default_factory=Counter)
    ends: Counter[str] = field(default_factory=Counter)  # what the time that ends here was in
    subtasks: list[int] = field(default_factory=list)  # the indexes of all that were seen there
    in_cycle: bool = False

    @property
    def place(self) -> Place | None:
        return self.places.most_common(1)[0][0] if self.places else None

    @property
    def end(self) -> str:
        return next((end for end, seconds in self.ends.most_common(1) if 2 * seconds > self.ends.total()), "")


class Hop(NamedTuple):
    stop: Stop
    via: Frame | None  # INFERRED or QUEUED, on the way here


@dataclass
class Edge:
    source: Stop
    target: Stop
    seconds: float = 0.0
    inferred: bool = True  # all of it
    queued: bool = False
    in_cycle: bool = False


def wait_graph(profile: ProfileData) -> WaitGraph:
    return profile.derived(WaitGraph)


class WaitGraph:
    def __init__(self, profile: ProfileData) -> None:
        self.paths: Counter[tuple[Hop, ...]] = Counter()  # microseconds, for each beginning of a chain too
        self._profile = profile
        self._keys = list(profile.vertices)
        self._boxes: dict[Stop, Box] = {}
        self._edges: dict[tuple[Stop, Stop], Edge] = {}
        self._add_chains()
        self._add_cycles()
        least = _LEAST_SHARE * profile.seconds
        ranked = sorted(self._boxes.values(), key=lambda box: (not box.in_cycle, -box.seconds))
        self.boxes = {box.stop: box for box in ranked[:_MOST_BOXES] if box.in_cycle or box.seconds >= least}
        self.edges = [
            edge for edge in self._edges.values() if {edge.source, edge.target} <= self.boxes.keys()
        ]
        self.left_out = len(ranked) - len(self.boxes)
        self._count_subtasks()

    def _add_chains(self) -> None:
        path = critical_path(self._profile)
        ends, waits = path.flow.ends, self._profile.columns.waits
        named = np.array([bool(end_of(wait)) for wait in waits])
        keys, which = np.unique(ends.link * len(waits) + ends.wait * named[ends.wait], return_inverse=True)
        sums: dict[int, Counter[str]] = {}
        for key, micros in zip(keys.tolist(), np.bincount(which, ends.micros).tolist(), strict=True):
            link, wait = divmod(key, len(waits))
            sums.setdefault(link, Counter())[end_of(waits[wait] if wait else Wait(""))] += round(micros)
        for link, named_ends in sums.items():
            seconds = named_ends.total() / 1e6
            hops = tuple(self._hops(path.flow.chain(link), named_ends.total()))
            self.paths.update({hops[:length]: named_ends.total() for length in range(1, len(hops) + 1)})
            for stop in {hop.stop for hop in hops}:
                self._box(stop).seconds += seconds
            if hops[-1].stop.vertex and not hops[-1].stop.line:
                self._box(hops[-1].stop).ends.update(named_ends)
            for (source, target), via in {(a.stop, b.stop): b.via for a, b in pairwise(hops)}.items():
                edge = self._edge(source, target)
                edge.seconds += seconds
                edge.inferred &= via == INFERRED
                edge.queued |= via == QUEUED

    def _hops(self, chain: list[Link], micros: int) -> Iterator[Hop]:
        links = [link for link in chain[1:] if link.mark not in (COLLECTOR, CUT, DEADLOCK)]
        waits_on = chain[-1].mark in (CUT, DEADLOCK)
        via = None
        for link in links:
            if link.mark in (INFERRED, QUEUED):
                via = link.mark
            elif link.mark:
                yield Hop(Stop("", link.mark, 0), None)
            else:
                place = self._profile.places[link.stack]
                line = place.line if waits_on or link is not links[-1] or place.call in _FOR_TASKS else 0
                stop = Stop(self._keys[link.vertex], place.frame, line, link.helper)
                self._box(stop).places[place] += micros
                yield Hop(stop, via)
                via = None

    def _add_cycles(self) -> None:
        owners, places = self._profile.owners, self._profile.places
        for cycle in critical_path(self._profile).cycles:
            stops = []
            for stand, _ in cycle:
                place, role = places[stand.stack], stand.track.role
                key = self._keys[owners.vertex[stand.track.number]]
                stops.append(Stop(key, place.frame, place.line, role if role in ("child", "thread") else ""))
                self._box(stops[-1]).in_cycle = True
                self._box(stops[-1]).places[place] += 1
            for step, source, target in zip(cycle, stops, [*stops[1:], stops[0]], strict=True):
                edge = self._edge(source, target)
                edge.seconds = edge.seconds or step.stand.seconds
                edge.inferred, edge.queued, edge.in_cycle = False, step.is_queued, True

    def _count_subtasks(self) -> None:
        profile, owners = self._profile, self._profile.owners
        for box in self.boxes.values():
            if box.places:
                is_there = np.isin(profile.places.numbers, [place.number for place in box.places])
                tracks = np.flatnonzero(owners.vertex == self._keys.index(box.stop.vertex))
                seen = np.zeros(len(owners.subtasks), bool)
                for own, rows in profile.columns.chunks(tracks):
                    seen[owners.subtask[own[is_there[rows.stack]]]] = True
                box.subtasks = [owners.subtasks[at][2].index for at in np.flatnonzero(seen).tolist()]

    def _box(self, stop: Stop) -> Box:
        return self._boxes.get(stop) or self._boxes.setdefault(stop, Box(stop))

    def _edge(self, source: Stop, target: Stop) -> Edge:
        return self._edges.setdefault((source, target), Edge(source, target))
