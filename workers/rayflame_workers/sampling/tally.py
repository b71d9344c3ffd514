"""Counts one round's samples of one process.

A tick costs time only for the threads that changed. Every other thread is in an open run: it stays on its
stack, and is credited with all the ticks since the run began when the run is closed.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from rayflame_workers.attribution.process import Process
from rayflame_workers.attribution.roles import IDLE, UNATTRIBUTED, Owner, coroutine_owner, owner_of, state_of
from rayflame_workers.attribution.traces import Activity, activity_of
from rayflame_workers.cpython import UNREADABLE, Code, Stack, Thread
from rayflame_workers.meters.cpu import started_at
from rayflame_workers.protocol import AWAITING, NO_WAIT, STATE_UNKNOWN, Wait
from rayflame_workers.readers.calls import Call
from rayflame_workers.sampling.coroutines import Census

# Of an actor's calls that wait in one place, so many of the oldest are counted each by itself.
NAMED_CALLS = 200
_UNREAD = Stack(((Code("coroutines not read", "", 0, ""), 0),))
_POOLED = Wait("tasks", unread=1)  # a row for each of their tasks would undo the pooling

Key = tuple[Activity, int, int, Wait]  # stack, state, slot, wait
Cell = list[int]  # samples, microseconds


@dataclass(slots=True, eq=False)
class Ledger:
    """What one thread did for one owner, since the last batch."""

    owner: Owner
    tid: int
    thread: str
    call_seen_after: float | None
    born: float | None = None  # of a helper that the running call may have started
    is_pool: bool = False  # of many calls to the function of the owner's call
    cells: dict[Key, Cell] = field(default_factory=dict)
    cpu_ns: int = 0
    queued_ns: int = 0
    native_ns: int = 0

    def count(self, key: Key, samples: int, micros: int) -> None:
        new = [samples, micros]
        cell = self.cells.setdefault(key, new)
        if cell is not new:
            cell[0] += samples
            cell[1] += micros


@dataclass(slots=True)
class _Run:
    cpu_ns: int
    queued_ns: int
    ledger: Ledger | None = None
    key: Key | None = None
    born: float | None = None
    ticks: int = 0
    micros: int = 0


class Tally:
    def __init__(
        self, process: Process, keep_idle: bool, names_all_calls: bool, focus: Collection[str] = ()
    ) -> None:
        self._focus = frozenset(focus)
        self.process = process
        self.has_remembered = self.has_unread = False  # coroutines; see `Census`
        self._named_calls = sys.maxsize if names_all_calls else NAMED_CALLS
        self._keep_idle = keep_idle
        self._changed: set[Thread] = set(process.reader.threads if process.reader else ())
        self._runs: dict[Thread, _Run] = {}
        self._ledgers: dict[tuple[Owner, int, str, bool], Ledger] = {}
        self._working: Ledger | None = None
        self._awaiting: Counter[tuple[Owner, bool, Activity, Wait]] = Counter()  # the flag marks a pool
        self._census: Census | None = None
        self._missed: dict[int, Cell] = {}  # by slot: the ticks since the last read that worked
        self._ticks = self._micros = 0
        self._scanned_ticks = self._scanned_micros = 0
        self._slot = -1
        self._call: Call | None = None
        self._cpu_ns: int | None = None
        process.watchers.append(self._changed)

    def tick(self, slot: int, micros: int, process_cpu_ns: int) -> None:
        """Counts the process's latest read as one sample that stands for `micros`."""
        process, changed = self.process, self._changed
        if slot != self._slot or process.root.call is not self._call:
            self._slot, self._call = slot, process.root.call
            changed.update(thread for thread, run in self._runs.items() if run.ledger)
        before = self._open_ledgers() if self._missed else None
        threads_cpu_ns = 0
        for thread in changed:
            threads_cpu_ns += self._restart(thread)
        changed.clear()
        if before is not None:
            self._credit_missed(before, self._open_ledgers())
        self._charge_native(process_cpu_ns, threads_cpu_ns)
        self._ticks += 1
        self._micros += micros

    def miss(self, slot: int, micros: int) -> None:
        """Notes a tick whose read failed. Whose time it was shows with the next read that works."""
        cell = self._missed.setdefault(slot, [0, 0])
        cell[0] += 1
        cell[1] += micros

    def note_times(self) -> None:
        """Takes the CPU times of a read that is no sample, at the window's start or end."""
        threads_cpu_ns = 0
        for thread in self._changed:
            run = self._runs.setdefault(thread, _Run(thread.cpu_ns, thread.queued_ns))
            threads_cpu_ns += _charge(run, thread, run.ledger)
        if self.process.reader:
            self._charge_native(self.process.reader.cpu_ns, threads_cpu_ns)

    def note_coroutines(self, census: Census) -> None:
        """The ticks since the last census are credited to this one."""
        self._census, self._awaiting = census, Counter()
        places: dict[tuple[Activity, str], list[tuple[Owner, Wait]]] = {}
        for stack, call, wait in census.coroutines:
            activity = activity_of(stack)
            owner = coroutine_owner(call, activity)
            if owner is not IDLE:
                places.setdefault((activity, call.function if call else ""), []).append((owner, wait))
        for (activity, function), owners in places.items():
            named = min(len(owners), self._named_calls) if function else len(owners)
            if self._focus and named < len(owners):
                in_focus = [bool(owner.call and owner.call.task_id in self._focus) for owner, _ in owners]
                owners = [owners[at] for at in sorted(range(len(owners)), key=lambda at: not in_focus[at])]
                named = max(named, sum(in_focus))
            self._awaiting.update((owner, False, activity, wait) for owner, wait in owners[:named])
            for _, wait in owners[named:]:
                self._awaiting[owners[0][0], True, activity, _POOLED if wait.tasks else wait] += 1
        if census.unread:
            self._awaiting[UNATTRIBUTED, False, activity_of(_UNREAD), NO_WAIT] = census.unread
        self._credit_coroutines()

    def take(self, is_last: bool) -> tuple[list[Ledger], set[Ledger]]:
        """The ledgers since the last call, and those of them whose work goes on as of the latest read."""
        self._credit_coroutines()
        if is_last and self._missed:
            self._credit_missed(self._open_ledgers(), {})
        running = {self._ledger(owner, 0, "", is_pool) for owner, is_pool, _, _ in self._awaiting}
        for thread, run in self._runs.items():
            self._close(run)
            if run.ledger and thread.alive:
                call = thread.tag if run.ledger.owner.role == "task" else self.process.root.call
                if run.ledger.owner.call in (None, call):
                    running.add(run.ledger)
        self._changed.update(self._runs)
        ledgers, self._ledgers, self._working = list(self._ledgers.values()), {}, None
        for run in self._runs.values():  # the next batch may have no tick, and must still say what runs
            if old := run.ledger:
                run.ledger = self._ledger(old.owner, old.tid, old.thread)
                run.ledger.born, run.ledger.call_seen_after = old.born, old.call_seen_after
        return ledgers, running if self.process.reader else set()

    def close(self) -> None:
        self.process.watchers[:] = [each for each in self.process.watchers if each is not self._changed]

    def current(self) -> list[tuple[Thread, Ledger, Key]]:
        """Where the latest tick was counted."""
        return [(thread, run.ledger, run.key) for thread, run in self._runs.items() if run.ledger and run.key]

    def _open_ledgers(self) -> dict[Thread, Ledger]:
        return {thread: run.ledger for thread, run in self._runs.items() if run.ledger}

    def _credit_missed(self, before: dict[Thread, Ledger], after: dict[Thread, Ledger]) -> None:
        """A gap belongs to the work that a thread had on both sides of it. Any other would be a guess."""
        for thread, ledger in (before | after).items():
            if before.get(thread) is not after.get(thread) and ledger.owner.call:
                ledger = self._ledger(UNATTRIBUTED, ledger.tid, ledger.thread)
            for slot, cell in self._missed.items():
                ledger.count((activity_of(UNREADABLE), STATE_UNKNOWN, slot, NO_WAIT), *cell)
        self._missed = {}

    def _close(self, run: _Run) -> None:
        if run.ledger and run.key:
            run.ledger.count(run.key, self._ticks - run.ticks, self._micros - run.micros)
        run.key = None

    def _restart(self, thread: Thread) -> int:
        """Returns the CPU time that the thread used since its last restart."""
        run = self._runs.get(thread)
        if run is None:
            run = self._runs[thread] = _Run(thread.cpu_ns, thread.queued_ns)
        self._close(run)
        previous, run.ledger = run.ledger, None
        if thread.alive:
            activity = activity_of(thread.stack)
            owner = owner_of(self.process, thread, activity)
            if owner is not IDLE or self._keep_idle:
                run.ledger = self._ledger(owner, thread.tid, thread.name)
                wait = self.process.wait_of(thread)
                run.key = (activity, state_of(thread, activity, owner), self._slot, wait)
                run.ticks, run.micros = self._ticks, self._micros
                if owner.call and owner.role != "task":
                    pid = self.process.pid
                    run.born = run.born or started_at(pid, pid if owner.role == "child" else thread.tid)
                    run.ledger.born = run.born
        else:
            del self._runs[thread]
        cpu_ns = _charge(run, thread, run.ledger or previous)
        # Threads without Python frames are charged to the work that moved last, or else to any that waits.
        if self._working is previous or (run.ledger and (cpu_ns or not self._working)):
            self._working = run.ledger
        return cpu_ns

    def _charge_native(self, process_cpu_ns: int, threads_cpu_ns: int) -> None:
        if self._working and self._cpu_ns is not None:
            self._working.native_ns += process_cpu_ns - self._cpu_ns - threads_cpu_ns
        self._cpu_ns = process_cpu_ns

    def _ledger(self, owner: Owner, tid: int, thread: str, is_pool: bool = False) -> Ledger:
        key = (owner, tid, thread, is_pool)
        ledger = self._ledgers.get(key)
        if ledger is None:
            ledger = Ledger(owner, tid, thread, self.process.root.call_seen_after, is_pool=is_pool)
            self._ledgers[key] = ledger
        return ledger

    def _credit_coroutines(self) -> None:
        ticks, micros = self._ticks - self._scanned_ticks, self._micros - self._scanned_micros
        if not (ticks and self._census):
            return
        self._scanned_ticks, self._scanned_micros = self._ticks, self._micros
        self.has_remembered |= self._census.is_stale
        self.has_unread |= bool(self._census.unread)
        for (owner, is_pool, activity, wait), count in self._awaiting.items():
            ledger = self._ledger(owner, 0, "", is_pool)
            ledger.count((activity, AWAITING, self._slot, wait), ticks * count, micros * count)


def _charge(run: _Run, thread: Thread, ledger: Ledger | None) -> int:
    """Returns the CPU time that the thread has used since it was last charged."""
    cpu_ns = thread.cpu_ns - run.cpu_ns
    if ledger:
        ledger.cpu_ns += cpu_ns
        ledger.queued_ns += thread.queued_ns - run.queued_ns
    run.cpu_ns, run.queued_ns = thread.cpu_ns, thread.queued_ns
    return cpu_ns
