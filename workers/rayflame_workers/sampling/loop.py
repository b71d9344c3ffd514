"""One thread that shares itself fairly between jobs. Free of I/O but for `run`: the clocks are passed in.

A job is a generator. It yields the time at which it wants to go on, or None wherever it may be interrupted.
Of the jobs that are due, the one that has had the least time goes next, for one short slice. So a cheap job
keeps its pace beside a dear one, and jobs that want more than there is get equal parts.
"""

from __future__ import annotations

import math
import queue
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

Steps = Iterator[float | None]

_SLICE_SECONDS = 0.002


@dataclass(eq=False)
class Job:
    steps: Steps
    ended: Callable[[Exception | None], None]
    due: float = -math.inf
    served: float = 0.0  # seconds, from a start that only matters beside other jobs'
    cpu_seconds: float = 0.0


class Loop:
    """Other threads may only use `call`."""

    def __init__(self, clock: Callable[[], float], cpu_clock: Callable[[], float]) -> None:
        self.clock = clock
        self._cpu_clock = cpu_clock  # of the loop's thread
        self._calls: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._jobs: dict[Job, None] = {}
        self._current: Job | None = None
        self._slice_began_cpu = 0.0
        self._least_served = 0.0

    def call(self, function: Callable[[], object]) -> None:
        """Has the loop's thread run it before the next slice."""
        self._calls.put(function)

    def add(self, steps: Steps, ended: Callable[[Exception | None], None]) -> Job:
        job = Job(steps, ended)
        self._jobs[job] = None
        return job

    def cancel(self, job: Job) -> None:
        self._jobs.pop(job, None)

    def spent(self) -> float:
        """The CPU seconds that the calling job has used."""
        assert self._current is not None
        return self._current.cpu_seconds + self._cpu_clock() - self._slice_began_cpu

    def run(self) -> None:
        while True:
            pause = self.step() - self.clock()
            if pause > 0:
                with suppress(queue.Empty):
                    self._calls.get(timeout=min(pause, 60.0))()

    def step(self) -> float:
        """Runs a slice of one job, if any is due. Returns when the next step should be."""
        while not self._calls.empty():
            self._calls.get()()
        began = self.clock()
        due = [job for job in self._jobs if job.due <= began]
        if not due:
            return min((job.due for job in self._jobs), default=math.inf)
        job = self._current = min(due, key=lambda each: each.served)
        # A job that has slept goes first, but cannot claim the time that it did not use.
        self._least_served = max(job.served, self._least_served)
        job.served = max(job.served, self._least_served - _SLICE_SECONDS)
        self._slice_began_cpu = self._cpu_clock()
        try:
            while (until := next(job.steps)) is None and self.clock() - began < _SLICE_SECONDS:
                pass
        except Exception as error:  # one job's fault must not end the others
            self.cancel(job)
            job.ended(None if isinstance(error, StopIteration) else error)
        else:
            job.due = began if until is None else until
            job.served += self.clock() - began
            job.cpu_seconds = self.spent()
        return began
