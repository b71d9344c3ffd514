"""A subtask's memory, from the curves of the processes that it ran in."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from coordinator.profile.columns import Rows
from coordinator.profile.gauges import Curve, Gauges
from rayflame_workers.gauges import MEMORY
from rayflame_workers.protocol import SLOT_SECONDS, NodeUsage

ProcessKey = tuple[str, int]  # node id, pid


class Memory(NamedTuple):
    """Bytes of private memory, so without the object store."""

    start: int
    peak: int
    end: int


DEADLY = ("out_of_memory", "crashed")  # of `Attempt.outcome`


class Death(NamedTuple):
    """Of a worker or a driver, while it was sampled."""

    node_id: str
    pid: int
    cause: str  # one of `DEADLY`
    unseen: float = 0.0  # seconds since its last reading, where its agent died with it


class Room(NamedTuple):
    """A node's use of memory, beside the limit that it would meet first."""

    used: int
    limit: int
    killer: str  # who sets that limit: ray, cgroup or machine


def room_of(usage: NodeUsage) -> Room:
    used = usage.group_memory if usage.memory_limit else usage.memory_used
    limits = {"ray": usage.kill_memory, "cgroup": usage.memory_limit, "machine": usage.memory_total}
    killer = min(limits, key=lambda name: limits[name] or math.inf)
    return Room(used, limits[killer], killer)


class Sampled(Protocol):
    """A track."""

    node_id: str
    pid: int
    role: str

    @property
    def rows(self) -> Rows: ...


class Scales:
    """Worked out when it is asked for, since most readers look at few of a profile's subtasks."""

    def __init__(self, gauges: Gauges, bucket_seconds: float) -> None:
        self._gauges = gauges
        self._bucket = bucket_seconds
        self._curves: dict[ProcessKey, Curve] = {}

    @cached_property
    def numbers(self) -> dict[ProcessKey, int]:
        """The gauge of each process."""
        nodes, gauges = self._gauges.nodes, self._gauges.gauges
        return {(nodes[at], gauges[at].pid): at for at in self._gauges.numbers(MEMORY)}

    @cached_property
    def families(self) -> dict[ProcessKey, list[int]]:
        """The gauges of each executor and its children."""
        found = defaultdict(list)
        for (node_id, _), at in self.numbers.items():
            found[node_id, self._gauges.gauges[at].executor].append(at)
        return dict(found)

    def executor_of(self, track: Sampled) -> ProcessKey | None:
        at = self.numbers.get((track.node_id, track.pid))
        return None if at is None else (track.node_id, self._gauges.gauges[at].executor)

    def of_executor(self, key: ProcessKey) -> Curve:
        """With its children."""
        if key not in self._curves:
            self._curves[key] = self._sum([self._gauges.curve(at, self._bucket) for at in self.families[key]])
        return self._curves[key]

    def curves(self, tracks: Sequence[Sampled], is_lodger: bool) -> list[Curve]:
        """One for each executor that the tracks ran in, earliest first."""
        spans: dict[ProcessKey, tuple[float, float]] = {}
        for track in tracks:
            if key := self.executor_of(track):
                times = track.rows.slot * SLOT_SECONDS if is_lodger else np.array([0.0, math.inf])
                start, end = spans.get(key, (math.inf, 0.0))
                spans[key] = times.min(initial=start), times.max(initial=end)
        curves = (
            self.of_executor(key).during(start, end + self._bucket) for key, (start, end) in spans.items()
        )
        return sorted((each for each in curves if len(each.times)), key=lambda each: each.times[0])

    def memory(self, tracks: Sequence[Sampled], is_lodger: bool) -> Memory | None:
        curves = self.curves(tracks, is_lodger)
        if not curves:
            return None
        first = curves[0]
        # A bucket does not keep its first value. If it ends at its lowest, it began at its highest.
        start = first.low[0] if first.last[0] > first.low[0] else first.high[0]
        return Memory(int(start), max(int(each.high.max()) for each in curves), int(curves[-1].last[-1]))

    def _sum(self, curves: list[Curve]) -> Curve:
        if len(curves) == 1:
            return curves[0]
        firsts = [round(each.times[0] / self._bucket) for each in curves]
        first, end = min(firsts), max(at + len(each.times) for at, each in zip(firsts, curves, strict=True))
        sums = np.zeros((3, end - first), np.int64)
        for at, each in zip(firsts, curves, strict=True):
            sums[:, at - first : at - first + len(each.times)] += each[3:]
        root = min(curves, key=lambda each: each.gauge.pid != each.gauge.executor)
        return Curve(root.node_id, root.gauge, np.arange(first, end) * self._bucket, *sums)
