"""The door to the sampling loop, for the agent's other threads. No call waits for another round."""

from __future__ import annotations

import random
from collections.abc import Callable
from concurrent.futures import Future

from rayflame_workers.protocol import SampleRequest, Selection
from rayflame_workers.sampling.loop import Job, Loop, Steps
from rayflame_workers.sampling.pacing import Schedule
from rayflame_workers.sampling.processes import Processes
from rayflame_workers.sampling.round import HOOK_WAIT_SECONDS, Observer, Round, Upkeep

_FIRST_SCAN_SECONDS = 1.0


class Sampler:
    def __init__(
        self, loop: Loop, processes: Processes, process_clock: Callable[[], float], rng: random.Random
    ) -> None:
        self._loop = loop
        self._processes = processes
        self._upkeep = Upkeep(process_clock)
        self._rng = rng
        self._ticking: dict[Round, Job] = {}

    def largest_budget(self) -> float | None:
        return max(list(self._upkeep.budgets.values()), default=None)

    def prepare(self, selection: Selection) -> Future[None]:
        """Does the slow first look at each process, so that it does not fall inside the window."""
        done: Future[None] = Future()

        def ended(error: Exception | None) -> None:
            done.set_exception(error) if error else done.set_result(None)

        self._loop.call(lambda: self._loop.add(self._first_look(selection), ended))
        return done

    def begin(self, request: SampleRequest, observe: Observer | None = None) -> Round:
        schedule = Schedule(self._loop.clock(), request, self._rng)
        round_ = Round(request, schedule, observe, self._loop, self._processes, self._upkeep)
        self._loop.call(lambda: self._start(round_))
        return round_

    def finish(self, round_: Round) -> None:
        """Closes the window now. The last cut follows."""
        now = self._loop.clock()

        def stop() -> None:
            if job := self._ticking.get(round_):
                round_.schedule.stop(now)
                job.due = min(job.due, now)

        self._loop.call(stop)

    def _start(self, round_: Round) -> None:
        def ended(error: Exception | None) -> None:
            if error:
                round_.cuts.put(error)
            self._loop.cancel(self._ticking.pop(round_))
            for job in others:
                self._loop.cancel(job)
            del self._upkeep.budgets[round_]
            round_.close()

        self._upkeep.budgets[round_] = round_.request.cpu_budget
        self._ticking[round_] = self._loop.add(round_.ticking(), ended)
        others = [
            self._loop.add(steps, lambda error: ended(error) if error else None)
            for steps in (round_.scanning(), round_.looking())
        ]

    def _first_look(self, selection: Selection) -> Steps:
        self._processes.follow_survey()
        unwatched = [process for process in self._processes.chosen(selection) if not process.watchers]
        yield from self._processes.look_at(unwatched, HOOK_WAIT_SECONDS)
        deadline = self._loop.clock() + _FIRST_SCAN_SECONDS
        for process in unwatched:
            if process.is_async and (coroutines := self._processes.coroutines.get(process)):
                yield from coroutines.scan(self._loop.clock(), deadline - self._loop.clock())
