"""Mixed mode: swaps the stack of each of our own samples for py-spy's, which has the native frames.

Counts, times and attempts stay ours. py-spy writes only when it ends, so the rows wait for the last batch.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from rayflame_workers.attribution.process import Process
from rayflame_workers.attribution.roles import Owner
from rayflame_workers.attribution.traces import activity_of
from rayflame_workers.cpython import ProcessReader, Stack
from rayflame_workers.protocol import AWAITING, STOPPED, Problem, SampleBatch, SampleRequest, Wait, as_columns
from rayflame_workers.readers.inside import InsideReader
from rayflame_workers.readers.native import NativeError, NativeSampler
from rayflame_workers.sampling.batches import BatchMaker
from rayflame_workers.sampling.levels import Series
from rayflame_workers.sampling.round import Cut, Page
from rayflame_workers.sampling.tally import Ledger, Tally

MAX_PROCESSES = 32
_COLLECT_SECONDS = 4.0
_LONGEST_INTERVAL = 0.1


class _Sample(NamedTuple):
    ident: int
    stack: Stack
    state: int
    slot: int
    when: float
    micros: int
    wait: Wait


class MixedMode:
    def __init__(self, request: SampleRequest, batches: BatchMaker) -> None:
        self._interval = min(request.interval, _LONGEST_INTERVAL)
        self._is_dump = request.dump
        self._closes = time.monotonic() + (request.max or 0) * request.interval - request.elapsed
        self._batches = batches
        self._spies: dict[Process, NativeSampler | None] = {}
        self._samples: dict[Ledger, list[_Sample] | None] = {}  # None: not part of this round
        self._spans: dict[tuple[int, Owner], tuple[float, float]] = {}
        self._states: dict[int, int] = {}
        self._held: list[Page] = []
        self._held_levels: list[Series] = []
        self._failures: list[Problem] = []

    def observe(self, tally: Tally, now: float, micros: int) -> None:
        for thread, ledger, (_, state, slot, wait) in tally.current():
            if ledger not in self._samples:
                self._samples[ledger] = [] if self._batches.selected_work(tally.process, ledger) else None
            samples = self._samples[ledger]
            if samples is None:
                continue
            if tally.process not in self._spies:
                self._spies[tally.process] = self._attach(tally.process, now)
            # A stop is py-spy's doing, and says nothing about the job.
            state = self._states[thread.tid] = self._states.get(thread.tid, 0) if state & STOPPED else state
            samples.append(_Sample(thread.ident, thread.stack, state, slot, now, micros, wait))
            # A dump's one sample is taken before py-spy has started, so it must look ahead.
            first, _ = self._spans.get((thread.tid, ledger.owner), (now, now))
            self._spans[thread.tid, ledger.owner] = first, self._closes if self._is_dump else now

    def make(self, cut: Cut) -> SampleBatch:
        if not cut.final:
            self._held += [page._replace(running=set()) for page in cut.pages]
            self._held_levels += cut.levels
            return self._batches.make(cut._replace(levels=()))._replace(
                tracks=(), rows=as_columns(()), stack_keys=b""
            )
        spies = self._collect()
        pages = [*self._held, *cut.pages]
        for page in pages:
            for ledger in page.ledgers:
                self._rewrite(ledger, spies.get(page.tally.process))
        for problem in self._failures:
            self._batches.note(problem)
        cut = cut._replace(pages=pages, levels=[*self._held_levels, *cut.levels])
        return self._batches.make(cut, ["native"] if spies else [])

    def close(self) -> None:
        for spy in filter(None, self._spies.values()):
            spy.close()

    def _attach(self, process: Process, now: float) -> NativeSampler | None:
        if isinstance(process.reader, InsideReader):
            self._fail(process, "it is sampled from inside, where native frames cannot be seen")
        if not isinstance(process.reader, ProcessReader):
            return None
        if sum(map(bool, self._spies.values())) >= MAX_PROCESSES:
            self._fail(process, f"mixed mode covers {MAX_PROCESSES} processes per node")
            return None
        return NativeSampler(process.pid, self._interval, max(self._closes - now, self._interval))

    def _collect(self) -> dict[Process, NativeSampler]:
        spies = {process: spy for process, spy in self._spies.items() if spy}
        for spy in spies.values():
            spy.stop()
        deadline = time.monotonic() + _COLLECT_SECONDS
        for process, spy in list(spies.items()):
            try:
                spy.collect(max(deadline - time.monotonic(), 0.0))
            except NativeError as error:
                self._fail(process, str(error))
                del spies[process]
        return spies

    def _rewrite(self, ledger: Ledger, spy: NativeSampler | None) -> None:
        ledger.cells = {key: cell for key, cell in ledger.cells.items() if key[1] == AWAITING}
        for ident, stack, state, slot, when, micros, wait in self._samples.get(ledger) or ():
            span = self._spans[ledger.tid, ledger.owner]
            mixed = spy.stack_at(ident, ledger.tid, stack, when, span) if spy else None
            ledger.count((activity_of(mixed or stack), state, slot, wait), 1, micros)

    def _fail(self, process: Process, reason: str) -> None:
        message = f"Process {process.pid} has its Python frames only: {reason.rstrip('.')}."
        self._failures.append(
            Problem("native_failed", message, task_id=process.call and process.call.task_id)
        )
