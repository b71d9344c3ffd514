"""The tick loop: one thread that reads the node's processes for all rounds."""

from __future__ import annotations

import queue
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from rayflame_workers.attribution.naming import may_run
from rayflame_workers.attribution.process import Abilities, Process
from rayflame_workers.protocol import Effort, SampleRequest, Selection
from rayflame_workers.readers.inside import InsideReader
from rayflame_workers.sampling.pacing import Budget, Schedule
from rayflame_workers.sampling.survey import Member, Survey
from rayflame_workers.sampling.tally import Ledger, Tally

_HOOK_WAIT_SECONDS = 0.5


class Page(NamedTuple):
    """One process's share of a cut."""

    tally: Tally
    ledgers: list[Ledger]
    running: set[Ledger]


class Cut(NamedTuple):
    """A round's counts since its last cut. The tick loop does not touch them again."""

    pages: list[Page]
    effort: Effort
    elapsed: float
    throttled: bool
    final: bool


@dataclass(eq=False)
class Sampling:
    """One round on this node."""

    request: SampleRequest
    schedule: Schedule
    observe: Callable[[Tally, float, int], None] | None  # called for each sample, in mixed mode
    cuts: queue.SimpleQueue[Cut | Exception] = field(default_factory=queue.SimpleQueue)
    tallies: dict[Process, Tally] = field(default_factory=dict)
    wanted: set[Process] = field(default_factory=set)
    cut_at: float = field(default_factory=time.monotonic)
    cpu_seconds: float = field(default_factory=time.process_time)
    ticks: int = 0
    reads: int = 0
    failed_reads: int = 0
    repaired_reads: int = 0
    throttled: bool = False


class Sampler:
    def __init__(self, survey: Survey) -> None:
        self.abilities = Abilities()
        self._survey = survey
        self._wake = threading.Condition()
        self._rounds: dict[str, Sampling] = {}
        self._processes: dict[tuple[int, str], Process] = {}
        self._members: list[Member] = []
        self._budget = Budget(time.monotonic(), time.process_time())
        self._rng = random.Random()

    def prepare(self, selection: Selection) -> None:
        """Does the slow first look at each process, so that it does not fall inside the window."""
        self._survey.refresh()
        deadline = time.monotonic() + _HOOK_WAIT_SECONDS
        with self._wake:
            self._follow_survey()
            for process in self._processes.values():
                if may_run(selection, process.executor):
                    reader = process.open()
                    if isinstance(reader, InsideReader):
                        reader.wait(max(deadline - time.monotonic(), 0.02))
                    elif not process.watchers:
                        process.read()
                        process.call_seen_after = None  # the read before may be long ago

    def processes(self) -> list[Process]:
        with self._wake:
            return list(self._processes.values())

    def begin(self, request: SampleRequest, observe: Callable[[Tally, float, int], None] | None) -> Sampling:
        self.prepare(request.selection)
        with self._wake:
            now = time.monotonic()
            if not self._rounds:
                self._budget = Budget(now, time.process_time())
            schedule = Schedule(
                now, request.elapsed, request.interval, request.max, self._rng, request.batch_seconds
            )
            sampling = self._rounds[request.stream] = Sampling(request, schedule, observe)
            self._choose_processes(sampling)
            self._wake.notify()
        return sampling

    def finish(self, sampling: Sampling) -> None:
        with self._wake:
            if self._rounds.get(sampling.request.stream) is sampling:
                self._cut(sampling, time.monotonic(), final=True)

    def run(self) -> None:
        with self._wake:
            while True:
                try:
                    pause = self._step()
                except Exception as error:  # the rounds must hear of it, and later ones must still work
                    for sampling in list(self._rounds.values()):
                        sampling.cuts.put(error)
                        self._drop(sampling)
                    pause = None
                self._wake.wait(pause)

    def _step(self) -> float | None:
        """Does what is due, and returns the seconds until more is."""
        if not self._rounds:
            return None
        rounds = list(self._rounds.values())
        now = time.monotonic()
        cores = min(sampling.request.cpu_budget for sampling in rounds)
        earliest = self._budget.earliest(now, time.process_time(), cores)
        due = min(sampling.schedule.tick_due for sampling in rounds)
        if due <= now:
            ticking = [sampling for sampling in rounds if sampling.schedule.may_tick(now)]
            if earliest <= now or any(sampling.request.max == 1 for sampling in ticking):
                self._tick(ticking, now)
            else:
                for sampling in ticking:
                    sampling.throttled = True
        wake = float("inf")
        for sampling in rounds:
            schedule = sampling.schedule
            if schedule.is_over(now):
                self._cut(sampling, now, final=True)
                continue
            if now >= schedule.batch_due:
                schedule.batch_due = now + sampling.request.batch_seconds
                if schedule.closes - now > sampling.request.batch_seconds / 4:
                    self._cut(sampling, now, final=False)
            wake = min(wake, max(schedule.tick_due, earliest), schedule.batch_due, schedule.closes)
        # The short floor lets other threads take the lock when the loop is behind.
        return max(wake - time.monotonic(), 1e-4) if self._rounds else None

    def _tick(self, rounds: list[Sampling], now: float) -> None:
        self._follow_survey()
        weighted = [(sampling, *sampling.schedule.tick(now)) for sampling in rounds]
        for sampling in rounds:
            sampling.ticks += 1
        wanted = rounds[0].wanted if len(rounds) == 1 else set().union(*(each.wanted for each in rounds))
        for process in self._processes.values():  # a worker comes before its children
            if process not in wanted:
                continue
            before = process.reader
            failed, repaired = (before.failed_reads, before.repaired_reads) if before else (0, 0)
            worked = process.read()
            reader = process.reader
            if reader is None:
                continue
            failed, repaired = (
                (reader.failed_reads - failed, reader.repaired_reads - repaired)
                if reader is before
                else (0, 0)
            )
            for sampling, slot, micros in weighted:
                if process not in sampling.wanted:
                    continue
                sampling.reads += 1
                sampling.failed_reads += failed or not worked
                sampling.repaired_reads += repaired
                if worked:
                    tally = sampling.tallies[process]
                    tally.tick(slot, micros, reader.cpu_ns)
                    if sampling.observe:
                        sampling.observe(tally, now, micros)

    def _follow_survey(self) -> None:
        members = self._survey.members
        if members is self._members:
            return
        self._members, old, self._processes = members, self._processes, {}
        for pid, executor in members:
            key = (pid, executor.worker_id)
            parent = self._processes.get((executor.pid, executor.worker_id))
            process = old.pop(key) if key in old else Process(pid, executor, parent, self.abilities)
            self._processes[key] = process
            process.executor = executor
        for process in old.values():
            process.close()
        for sampling in self._rounds.values():
            self._choose_processes(sampling)

    def _choose_processes(self, sampling: Sampling) -> None:
        selection = sampling.request.selection
        sampling.wanted = {
            each
            for each in self._processes.values()
            if may_run(selection, each.executor) and (selection.children or each.root is each)
        }
        for process in sampling.wanted - sampling.tallies.keys():
            sampling.tallies[process] = Tally(process, keep_idle=sampling.request.dump)

    def _cut(self, sampling: Sampling, now: float, final: bool) -> None:
        for process in sampling.wanted if final else ():
            process.read()  # not a sample: it shows what has ended since the last one
        pages = [Page(tally, *tally.take()) for tally in sampling.tallies.values()]
        for process in sampling.tallies.keys() - sampling.wanted:
            sampling.tallies.pop(process).close()
        cpu_seconds = time.process_time()
        effort = Effort(
            now - sampling.cut_at,
            sampling.ticks,
            sampling.reads,
            sampling.failed_reads,
            sampling.repaired_reads,
            cpu_seconds - sampling.cpu_seconds,
        )
        sampling.cuts.put(Cut(pages, effort, now - sampling.schedule.opened, sampling.throttled, final))
        sampling.cut_at, sampling.cpu_seconds, sampling.throttled = now, cpu_seconds, False
        sampling.ticks = sampling.reads = sampling.failed_reads = sampling.repaired_reads = 0
        if final:
            self._drop(sampling)

    def _drop(self, sampling: Sampling) -> None:
        del self._rounds[sampling.request.stream]
        for tally in sampling.tallies.values():
            tally.close()
