"""Follows one process's memory, and charges each rise to the stack that was running when it came.

Rises pile up, and a fall takes them off from the top. So memory that is only borrowed cancels, and what is
left is growth that stayed.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from rayflame_workers.attribution.process import Process
from rayflame_workers.attribution.traces import Activity, activity_of
from rayflame_workers.cpython import RunState, Thread
from rayflame_workers.gauges import KEPT, ROSE
from rayflame_workers.protocol import Frame


class Step(NamedTuple):
    slot: int
    activity: Activity | None
    kind: int
    level: int
    height: int


class Pile:
    """Free of I/O. Levels are in KiB."""

    def __init__(self, level: int) -> None:
        self.level = level
        self._kept: list[Step] = []
        self._rose: Counter[tuple[int, Activity]] = Counter()
        self._rising_in: Frame | None = None
        self._fell_in: int | None = None

    def note(self, slot: int, level: int, activity: Activity | None = None, is_running: bool = False) -> None:
        before, self.level, kept = self.level, level, self._kept
        rising_in, self._rising_in = self._rising_in, None
        if level > before:
            height = level - before
            if activity and is_running:
                self._rising_in = _own_function(activity)
                if self._rising_in == rising_in:
                    self._rose[slot, activity] += height
            if kept and kept[-1][:2] == (slot, activity):
                before = kept.pop().level
            kept.append(Step(slot, activity, KEPT, before, level - before))
            self._fell_in = None
        elif level < before:
            while kept and kept[-1].level >= level:
                kept.pop()
            if kept:
                kept[-1] = kept[-1]._replace(height=level - kept[-1].level)
            self._fell_in = slot

    def take(self) -> list[Step]:
        """The steps since the last call."""
        steps = self._kept
        if self._fell_in is not None:
            steps.append(Step(self._fell_in, None, KEPT, self.level, 0))
        steps += [Step(slot, activity, ROSE, 0, height) for (slot, activity), height in self._rose.items()]
        self._kept, self._rose, self._fell_in = [], Counter(), None
        return steps


class Suspects:
    """Picks the thread that most likely touched the new memory: the one that has worked most of late."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._cpu_ns = {thread: thread.cpu_ns for thread in self._threads()}
        self._last: Activity | None = None

    def pick(self) -> tuple[Activity | None, bool]:
        """Its stack, and whether it runs there. Between two calls, it is the stack that was last picked."""
        before, self._cpu_ns = self._cpu_ns, {thread: thread.cpu_ns for thread in self._threads()}
        best: tuple[int, bool] = (0, False)
        for thread, cpu_ns in self._cpu_ns.items():
            # The kernel's count for a thread that is on a core may be some milliseconds behind.
            own = (cpu_ns - before.get(thread, 0), thread.state is RunState.RUNNING)
            if own > best and thread.stack.frames:
                activity = activity_of(thread.stack)
                if not (activity.parked or activity.is_profiler) and (activity.has_own_code or own[1]):
                    best, self._last = own, activity
        return self._last, best[1]

    def _threads(self) -> list[Thread]:
        return list(self._process.reader.threads) if self._process.reader else []


def _own_function(activity: Activity) -> Frame:
    return next(
        (frame for frame, _ in reversed(activity.trace) if frame.kind == "user"), activity.trace[-1][0]
    )
