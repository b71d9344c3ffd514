"""One round's gauges on this node, from one cut to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from rayflame_workers.attribution.process import Process
from rayflame_workers.attribution.traces import Activity
from rayflame_workers.gauges import MEMORY, NO_STACK, Gauge, new_numbers
from rayflame_workers.meters.memory import MemoryMeter
from rayflame_workers.ray_private.records import WorkerRecord
from rayflame_workers.sampling.growth import Pile, Step, Suspects

_WORKED_NS = 200_000  # a process that has used less CPU has not touched much memory

Point = list[int]  # slot, lowest, highest, last


class Series(NamedTuple):
    gauge: Gauge
    points: list[Point]
    steps: list[Step]
    executor: WorkerRecord | None = None  # whose it is


def add_point(points: list[Point], slot: int, value: int) -> None:
    if not points or points[-1][0] != slot:
        points.append([slot, value, value, value])
    elif value != (point := points[-1])[3]:
        point[1:] = min(point[1], value), max(point[2], value), value


def pack_levels(levels: Sequence[Series], number_of: Callable[[Activity], int]) -> tuple[bytes, bytes]:
    """The points and the steps of a batch."""
    points, steps = new_numbers(), new_numbers()
    for number, series in enumerate(levels):
        for point in series.points:
            points.extend((number, *point))
        for slot, activity, *figures in series.steps:
            steps.extend((number, slot, number_of(activity) if activity else NO_STACK, *figures))
    return points.tobytes(), steps.tobytes()


class Followed:
    """One process's memory."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.meter = MemoryMeter(process.pid)
        self.pile = Pile(self.meter.read())
        self.points: list[Point] = []
        self._suspects = Suspects(process)
        self._slot = self._cpu_ns = -1

    def tick(self, slot: int) -> None:
        """Call it just after the process's stacks were read."""
        cpu_ns = self.process.reader.cpu_ns if self.process.reader else 0
        if slot == self._slot and cpu_ns - self._cpu_ns < _WORKED_NS:
            return
        level, pile = self.meter.read(), self.pile
        if not (level and pile.level):
            return
        if self._slot < 0:
            add_point(self.points, slot, pile.level)
        if level != pile.level or slot != self._slot or not self.points:
            add_point(self.points, slot, level)
        self._slot, self._cpu_ns = slot, cpu_ns
        if level > pile.level:
            pile.note(slot, level, *self._suspects.pick())
        else:
            pile.note(slot, level)


class Levels:
    def __init__(self) -> None:
        self.followed: dict[Process, Followed] = {}

    def follow(self, process: Process) -> None:
        self.followed[process] = Followed(process)

    def take(self, wanted: Iterable[Process]) -> list[Series]:
        """What there is since the last call. Processes that are no longer `wanted` are then let go."""
        taken = []
        for process, followed in self.followed.items():
            points, followed.points = followed.points, []
            if points:
                gauge = Gauge(MEMORY, process.pid, process.root.pid, job_id=process.executor.job_id)
                taken.append(Series(gauge, _without_repeats(points), followed.pile.take(), process.executor))
        for process in self.followed.keys() - wanted:
            self.followed.pop(process).meter.close()
        return taken

    def close(self) -> None:
        self.take(())


def _without_repeats(points: list[Point]) -> list[Point]:
    """A level holds until the next point. The first and the last say for how long it was seen."""
    middle = [point for before, point in pairwise(points[:-1]) if point[1:] != [before[3]] * 3]
    return points if len(points) < 3 else [points[0], *middle, points[-1]]
