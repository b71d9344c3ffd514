"""One round on this node, as three jobs of the loop: ticks, scans of coroutines, and close looks."""

from __future__ import annotations

import queue
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rayflame_workers.attribution.process import Process
from rayflame_workers.protocol import Effort, Problem, SampleRequest
from rayflame_workers.ray_private.records import actor_of
from rayflame_workers.ray_private.stock import Monitor
from rayflame_workers.sampling.closeup import looking
from rayflame_workers.sampling.levels import Levels, Series
from rayflame_workers.sampling.loop import Loop, Steps
from rayflame_workers.sampling.pacing import Budget, Schedule
from rayflame_workers.sampling.processes import Processes
from rayflame_workers.sampling.tally import Ledger, Tally

HOOK_WAIT_SECONDS = 0.6
_BRIEF_HOOK_WAIT_SECONDS = 0.02
_OLDEST_READ_SECONDS = 0.05
_SCAN_EVERY_SECONDS = 0.2
_SCAN_SHARE = 0.25  # of the round's budget
_SCAN_SECONDS = 0.1  # for all of the round's async actors
_SNAPSHOT_SCAN_SECONDS = 2.5  # the coordinator waits 5 s for the last batch

Observer = Callable[[Tally, float, int], None]


class Page(NamedTuple):
    """One process's share of a cut."""

    tally: Tally
    ledgers: list[Ledger]
    running: set[Ledger]


class Cut(NamedTuple):
    """A round's counts since its last cut. The loop does not touch them again."""

    pages: list[Page]
    effort: Effort
    elapsed: float
    problems: list[Problem]
    final: bool
    levels: Sequence[Series] = ()
    monitor: Monitor = Monitor()


class Upkeep:
    """The agent's CPU time outside of ticks. Rounds share it in proportion to their budgets."""

    def __init__(self, process_clock: Callable[[], float]) -> None:
        self.process_clock = process_clock
        self.tick_seconds = 0.0
        self.budgets: dict[Round, float] = {}

    def seconds(self) -> float:
        return self.process_clock() - self.tick_seconds


class Round:
    def __init__(
        self,
        request: SampleRequest,
        schedule: Schedule,
        observe: Observer | None,  # called for each sample, in mixed mode
        loop: Loop,
        processes: Processes,
        upkeep: Upkeep,
    ) -> None:
        self.request = request
        self.schedule = schedule
        self.cuts: queue.SimpleQueue[Cut | Exception] = queue.SimpleQueue()
        self.wanted: list[Process] = []  # replaced whole
        self._observe, self._loop, self._processes, self._upkeep = observe, loop, processes, upkeep
        self._clock = loop.clock
        self._chosen_from: list[Process] | None = None
        self._tallies: dict[Process, Tally] = {}
        self._levels = Levels(processes.board)
        self._named: dict[str | None, set[str]] = {}  # by actor
        for task_id in request.selection.task_ids:
            self._named.setdefault(actor_of(task_id), set()).add(task_id)
        self._focus = frozenset(request.selection.focus)
        self._budget = Budget(self._clock(), request.cpu_budget)
        self._swept_at = self._cut_at = self._clock()
        self._cut_cpu_seconds = upkeep.process_clock()
        self._paid_ticks = self._paid_upkeep = 0.0
        self._ticks = self._reads = self._failed_reads = self._repaired_reads = 0
        self._is_closing = False

    def ticking(self) -> Steps:
        schedule, request = self.schedule, self.request
        self._paid_upkeep = self._upkeep.seconds()
        self._choose()
        patience = HOOK_WAIT_SECONDS if schedule.is_snapshot else _BRIEF_HOOK_WAIT_SECONDS
        for process in (yield from self._processes.look_at(self.wanted, patience)):
            self._tallies[process].note_times()
        while not schedule.is_counted or (schedule.is_snapshot and not self._ticks):
            now = self._clock()
            if now >= min(schedule.tick_due, schedule.closes):
                yield from self._sweep(now)
                self._pay()
            if now >= schedule.batch_due and not schedule.is_snapshot:
                schedule.batch_due = now + request.batch_seconds
                if schedule.closes - now > request.batch_seconds / 4:
                    yield from self._cut(final=False)
            yield min(schedule.tick_due, schedule.batch_due, schedule.closes)
        if schedule.is_snapshot:
            yield from self._scan(self._cut_at, _SNAPSHOT_SCAN_SECONDS)
        # The last interval may be long, and the coordinator must hear from us meanwhile.
        while (now := self._clock()) < schedule.closes:
            if now >= schedule.batch_due:
                schedule.batch_due = now + request.batch_seconds
                yield from self._cut(final=False)
            yield min(schedule.batch_due, schedule.closes)
        self._is_closing = True
        for process in self.wanted:  # not a sample: it shows what has ended since the last one
            if self._processes.read(process, schedule.closes).worked:
                self._tallies[process].note_times()
            yield None
        if not schedule.is_snapshot:
            yield from self._scan(schedule.closes, _SCAN_SECONDS)
        yield from self._cut(final=True)

    def scanning(self) -> Steps:
        """Await chains are dear, so they are read less often, and beside the ticks."""
        while not (self.schedule.is_snapshot or self._is_closing):
            began, spent = self._clock(), self._loop.spent()
            yield from self._scan(began - _SCAN_EVERY_SECONDS / 2, _SCAN_SECONDS)
            pause = (self._loop.spent() - spent) / (_SCAN_SHARE * self.request.cpu_budget)
            yield began + max(pause, _SCAN_EVERY_SECONDS, self.request.interval / 2)

    def looking(self) -> Steps:
        return looking(self._levels, self._processes, self._loop, self.request.cpu_budget)

    def close(self) -> None:
        for tally in self._tallies.values():
            tally.close()
        self._levels.close()

    def _choose(self) -> None:
        self._processes.follow_survey()
        if self._chosen_from is not self._processes.all:
            self._chosen_from = self._processes.all
            self.wanted = self._processes.chosen(self.request.selection)
            for process in self.wanted:
                if process not in self._tallies:
                    is_exact = self.request.dump or bool(self._named)
                    self._tallies[process] = Tally(process, self.request.dump, is_exact, self._focus)
                    self._levels.follow(process)

    def _sweep(self, now: float) -> Steps:
        self._choose()
        slot, micros = self.schedule.tick(now)
        since = max(self._swept_at, now - min(self.request.interval / 2, _OLDEST_READ_SECONDS))
        self._ticks += 1
        for process in self.wanted:  # a worker comes before its children
            reading = self._processes.read(process, self._cut_at if self.schedule.is_snapshot else since)
            if process.reader:
                self._reads += 1
                self._failed_reads += reading.failed
                self._repaired_reads += reading.repaired
                tally = self._tallies[process]
                if reading.worked:
                    tally.tick(slot, micros, process.reader.cpu_ns)
                    if self._observe:
                        self._observe(tally, reading.at, micros)
                else:
                    tally.miss(slot, micros)
            self._levels.tick(process, slot)
            yield None
        self._swept_at = self._clock()

    def _pay(self) -> None:
        upkeep, now, spent = self._upkeep, self._clock(), self._loop.spent()
        own, self._paid_ticks = spent - self._paid_ticks, spent
        upkeep.tick_seconds += own
        before, self._paid_upkeep = self._paid_upkeep, upkeep.seconds()
        part = self.request.cpu_budget / sum(upkeep.budgets.values())
        self.schedule.hold(now, self._budget.earliest(now, own, max(self._paid_upkeep - before, 0.0) * part))

    def _scan(self, since: float, seconds: float) -> Steps:
        actors = [process for process in self.wanted if process.is_async]
        deadline = self._clock() + seconds
        for position, process in enumerate(actors):
            named = self._named.get(process.executor.actor_id, set())
            if coroutines := self._processes.coroutines.get(process):
                part = max((deadline - self._clock()) / (len(actors) - position), seconds / len(actors))
                census = yield from coroutines.scan(since, part, named)
                if tally := self._tallies.get(process):
                    tally.note_coroutines(census)
            yield None

    def _cut(self, final: bool) -> Steps:
        pages = []
        for tally in list(self._tallies.values()):
            pages.append(Page(tally, *tally.take(final or tally.process.reader is None)))
            yield None
        for process in self._tallies.keys() - self.wanted:
            self._tallies.pop(process).close()
        now, cpu_seconds = self._clock(), self._upkeep.process_clock()
        counts = self._ticks, self._reads, self._failed_reads, self._repaired_reads
        effort = Effort(now - self._cut_at, *counts, cpu_seconds - self._cut_cpu_seconds)
        problems, levels = self.schedule.shortfalls(now, final), self._levels.take(self.wanted)
        elapsed, monitor = now - self.schedule.opened, self._processes.board.monitor
        self.cuts.put(Cut(pages, effort, elapsed, problems, final, levels, monitor))
        self._cut_at, self._cut_cpu_seconds = now, cpu_seconds
        self._ticks = self._reads = self._failed_reads = self._repaired_reads = 0
