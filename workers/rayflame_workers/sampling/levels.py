"""One round's gauges on this node, from one cut to the next."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from rayflame_workers.attribution.process import Process
from rayflame_workers.attribution.traces import Activity
from rayflame_workers.gauges import ENDED, GPU_HELD, MEMORY, NO_STACK, Gauge, new_numbers
from rayflame_workers.meters.board import Board
from rayflame_workers.meters.memory import MemoryMeter
from rayflame_workers.ray_private.records import WorkerRecord
from rayflame_workers.sampling.growth import NOBODY, Pile, Step, Suspects

_WORKED_NS = 200_000  # a process that has used less CPU has not touched much memory
_GROWN_KIB = 128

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
        self.growth = 0  # KiB, if its floor has risen in each of the last two seconds
        self._lows: deque[int] = deque(maxlen=6)  # of the latest slots
        self._suspects = Suspects(process)
        self._is_alive = True
        self._slot = self._cpu_ns = -1

    def tick(self, slot: int) -> None:
        """Call it just after the process's stacks were read."""
        cpu_ns = self.process.reader.cpu_ns if self.process.reader else 0
        if slot == self._slot and cpu_ns - self._cpu_ns < _WORKED_NS:
            return
        level, self._cpu_ns = self.meter.read(), cpu_ns
        if not (level and self.pile.level):
            self.growth = 0
            return
        if slot != self._slot:
            add_point(self.points, slot, level if self._lows else self.pile.level)
            self._slot = slot
            self._lows.append(level)
            self.growth = _steady_growth(list(self._lows)) if level > self._lows[0] else 0
        self.note(level)

    def has_just_ended(self) -> bool:
        was_alive, self._is_alive = self._is_alive, self._is_alive and bool(self.meter.read())
        return was_alive and not self._is_alive and self._slot >= 0

    def note(self, level: int, is_close: bool = False, seen: Activity | None = None) -> Activity | None:
        """Gives the stack, if a thread was caught running at a rise. `seen` was caught a moment ago."""
        if seen and level > self.pile.level:
            self.pile.note_went_on(self._slot, seen, level - self.pile.level)
        suspect = self._suspects.pick(is_close) if level > self.pile.level else NOBODY
        if level != self.pile.level or not self.points:
            add_point(self.points, self._slot, level)
            self._lows[-1] = min(self._lows[-1], level)
        self.pile.note(self._slot, level, suspect, is_close)
        return suspect.activity if is_close and suspect.is_running else None


def _steady_growth(lows: list[int]) -> int:
    floors = list(map(min, lows[::2], lows[1::2]))
    is_steady = len(floors) == 3 and all(after - before >= _GROWN_KIB for before, after in pairwise(floors))
    return floors[-1] - floors[0] if is_steady else 0


class Levels:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._followed: dict[Process, Followed] = {}
        self._points: dict[Gauge, list[Point]] = defaultdict(list)
        self._held: dict[Gauge, int] = {}
        self._slot = -1

    @property
    def growing(self) -> list[Followed]:
        return [each for each in self._followed.values() if each.growth]

    def follow(self, process: Process) -> None:
        self._followed[process] = Followed(process)

    def tick(self, process: Process, slot: int) -> None:
        self._followed[process].tick(slot)
        if slot != self._slot:
            self._slot = slot
            values = self._board.read([each.executor for each in self._followed])
            held, self._held = self._held, {gauge: 0 for gauge in values if gauge.kind == GPU_HELD}
            for gauge, value in (held | values).items():  # a hold that has ended falls to 0
                add_point(self._points[gauge], slot, value)

    def take(self, wanted: Iterable[Process]) -> list[Series]:
        """What there is since the last call. Processes that are no longer `wanted` are then let go."""
        executors = {process.executor.pid: process.executor for process in self._followed}
        taken = [
            Series(gauge, _without_repeats(points), [], executors.get(gauge.executor))
            for gauge, points in self._points.items()
        ]
        self._points.clear()
        for process, followed in self._followed.items():
            points, followed.points = followed.points, []
            if points:
                gauge = Gauge(MEMORY, process.pid, process.root.pid, job_id=process.executor.job_id)
                taken.append(Series(gauge, _without_repeats(points), followed.pile.take(), process.executor))
            if process.root is process and followed.has_just_ended():
                gauge = Gauge(ENDED, process.pid, process.pid, label=process.executor.worker_id)
                taken.append(Series(gauge, [[self._slot, *[followed.pile.level] * 3]], []))
        for process in self._followed.keys() - wanted:
            self._followed.pop(process).meter.close()
        return taken

    def close(self) -> None:
        self.take(())


def _without_repeats(points: list[Point]) -> list[Point]:
    """A level holds until the next point. The first and the last say for how long it was seen."""
    middle = [point for before, point in pairwise(points[:-1]) if point[1:] != [before[3]] * 3]
    return points if len(points) < 3 else [points[0], *middle, points[-1]]
