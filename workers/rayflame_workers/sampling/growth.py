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
from rayflame_workers.gauges import CLOSE_KEPT, CLOSE_ROSE, KEPT, ROSE, WENT_ON
from rayflame_workers.protocol import Frame


class Step(NamedTuple):
    slot: int
    activity: Activity | None
    kind: int
    level: int
    height: int


class Suspect(NamedTuple):
    activity: Activity | None = None
    is_there: bool = False  # and not only last seen there
    is_running: bool = False


NOBODY = Suspect()


class Pile:
    """Free of I/O. Levels are in KiB."""

    def __init__(self, level: int) -> None:
        self.level = level
        self._kept: list[Step] = []
        self._rose: Counter[tuple[int, Activity, int]] = Counter()
        self._rising_in: Frame | None = None
        self._fell_in: int | None = None

    def note(self, slot: int, level: int, suspect: Suspect = NOBODY, is_close: bool = False) -> None:
        before, self.level, kept = self.level, level, self._kept
        rising_in, self._rising_in = self._rising_in, None
        if level > before:
            activity, kind = suspect.activity, KEPT
            is_close &= suspect.is_running
            if activity and suspect.is_there:
                self._rising_in = _own_function(activity)
                if self._rising_in == rising_in or is_close:
                    self._rose[slot, activity, ROSE] += level - before
                if is_close:
                    self._rose[slot, activity, CLOSE_ROSE] += level - before
                    kind = CLOSE_KEPT
            if kept and kept[-1][:3] == (slot, activity, kind):
                before = kept.pop().level
            kept.append(Step(slot, activity, kind, before, level - before))
            self._fell_in = None
        elif level < before:
            while kept and kept[-1].level >= level:
                kept.pop()
            if kept:
                kept[-1] = kept[-1]._replace(height=level - kept[-1].level)
            self._fell_in = slot

    def note_went_on(self, slot: int, activity: Activity, height: int) -> None:
        self._rose[slot, activity, WENT_ON] += height

    def take(self) -> list[Step]:
        """The steps since the last call."""
        steps = self._kept
        if self._fell_in is not None:
            steps.append(Step(self._fell_in, None, KEPT, self.level, 0))
        steps += [Step(*key, 0, height) for key, height in self._rose.items()]
        self._kept, self._rose, self._fell_in = [], Counter(), None
        return steps


class Suspects:
    """Picks the thread that most likely touched the new memory: the one that has worked most of late."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._cpu_ns = {thread: thread.cpu_ns for thread in self._threads()}
        self._last: Activity | None = None

    def pick(self, is_close: bool) -> Suspect:
        """If no thread is at work, as between two calls, it is the stack that was last picked."""
        before, self._cpu_ns = self._cpu_ns, {thread: thread.cpu_ns for thread in self._threads()}
        best = (False, 0, False)
        for thread, cpu_ns in self._cpu_ns.items():
            # The kernel's count for a thread that is on a core may be some milliseconds behind.
            is_running = thread.state is RunState.RUNNING
            own = (is_running and is_close, cpu_ns - before.get(thread, 0), is_running)
            if own > best and thread.stack.frames:
                activity = activity_of(thread.stack)
                if not (activity.parked or activity.is_profiler) and (activity.has_own_code or is_running):
                    best, self._last = own, activity
        return Suspect(self._last, any(best), best[2])

    def _threads(self) -> list[Thread]:
        return list(self._process.reader.threads) if self._process.reader else []


def _own_function(activity: Activity) -> Frame:
    return next(
        (frame for frame, _ in reversed(activity.trace) if frame.kind == "user"), activity.trace[-1][0]
    )
