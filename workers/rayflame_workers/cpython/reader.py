"""Samples the threads of a CPython process without stopping it.

The cost of a sample should follow what the target does, not how many threads it has:

- A stack cannot change without the GIL. While the GIL has not changed hands, only its last holder is walked.
- A thread that the scheduler has not run is as it was.
- Threads that stay asleep are parked. They are looked at when the GIL has passed through unknown hands,
  and a few at a time when the process has used CPU that the others do not explain.
"""

from __future__ import annotations

import struct
import time
from collections import deque
from collections.abc import Collection

from .awaits import Awaits
from .codes import Codes
from .collector import Collector
from .contexts import Contexts
from .errors import Gone, ReadError
from .inspector import Inspector
from .layout import GIL_SIZE
from .memory import Memory
from .objects import Objects
from .roster import Roster
from .runtime import find_runtime
from .samples import UNREADABLE, RunState, Suspended, Thread
from .snapshots import shapes_of
from .tasks import Tasks
from .tracker import Replaced, Tagger, Tracker
from .walker import Walker

_GIL = struct.Struct("<8xQi4xQ")  # last holder, locked, number of switches
_IDLE_READS_TO_PARK = 16
_CPU_NS_PER_LOOK = 200_000
_MAX_LOOKS = 8
_QUIET_NS = 2_000_000
_QUIET_SECONDS = 0.045
_MAX_CLOCK_LAG_NS = 10_000_000
_READS_PER_ROUTINE_LOOK = 16  # the next two are multiples of it
_READS_PER_NAME = 64
_READS_PER_ROLL_CALL = 256
_NAME_ATTEMPTS = 4


class ProcessReader:
    """For use by one thread at a time."""

    def __init__(self, pid: int, memory: Memory | None = None) -> None:
        self.pid = pid
        self.tagger: Tagger | None = None
        self.cpu_ns = self.failed_reads = self.repaired_reads = 0
        self.memory = memory or Memory(pid)
        try:
            self._runtime = runtime = find_runtime(self.memory)
            self._objects = Objects(self.memory, runtime)
            self._roster = Roster(self._objects, runtime)
            self._shapes = shapes_of(runtime.layout)
            self._codes = Codes(self._objects)
        except ReadError:
            self.memory.close()
            raise
        self.version = runtime.version
        self._contexts = Contexts(self._objects)
        self._tasks = Tasks(self._objects, Awaits(self._objects, self._codes), self._roster.addresses)
        self._cpu_clock = ~pid << 3 | 2  # as `clock_getcpuclockid` makes it
        self._gil = range(0)
        self._holder = self._owner = self._reads = self._unexplained_ns = 0
        self._clock_due = 0.0
        self._switches = -1
        self._roster_is_due = True
        self._trackers: dict[int, Tracker] = {}  # by the address of the thread state
        self._threads: dict[int, Thread] = {}  # by the id of the thread state
        self._awake: dict[Tracker, None] = {}
        self._turns: deque[Tracker] = deque()
        self._name_turns: deque[Tracker] = deque()
        self._changed: dict[Thread, None] = {}
        self._collector = Collector(self.memory)
        self.inspector = Inspector(self._objects, runtime, self._codes, self._trackers)

    @property
    def threads(self) -> Collection[Thread]:
        return self._threads.values()

    def read(self) -> list[Thread]:
        """Takes a sample. Returns the threads that are new, have run, have changed or have ended."""
        try:
            self._sample()
        except ReadError as error:
            self.failed_reads += not isinstance(error, Gone)
            self._switches = -1  # so that the next sample looks at everyone
            raise
        changed = list(self._changed)
        self._changed.clear()
        return changed

    def context_values(self, context: int) -> dict[str, int]:
        """The address of each context variable's value, by the variable's name."""
        return self._contexts.values(context)

    def text(self, address: int) -> str:
        return self._objects.text(address)

    def task_handles(self) -> list[int]:
        """A number for each asyncio task. That of a task that has ended may go to a new one."""
        return self._tasks.handles()

    def suspended(self, handle: int) -> Suspended | None:
        """The await chain of a task. None if it runs or is done, and `ReadError` if it moves meanwhile."""
        return self._tasks.suspended(handle)

    def close(self) -> None:
        for tracker in self._trackers.values():
            tracker.clock.close()
        self._codes.forget()
        self.memory.close()

    def _sample(self) -> None:
        if self._switches < 0 and not self._find_gil():
            return
        holder, locked, switches = _GIL.unpack(self.memory.read(self._gil.start, _GIL.size))
        handovers = switches - self._switches if self._switches >= 0 else -1
        due = (self._awake if handovers in (0, 1) else dict.fromkeys(self._trackers.values())).copy()
        first = self._trackers.get(holder)
        if holder != self._holder and (previous := self._trackers.get(self._holder)):
            due[previous] = None
        self._holder, self._owner, self._switches = holder, holder if locked > 0 else 0, switches
        if first:  # while what we know of the GIL is fresh
            due.pop(first, None)
            if self._owner:
                self._collector.look()
            self._look_at(first)
            if self._owner and self._collector.is_run_by(first.thread, self.threads):
                first.thread.is_collecting = True
                self._changed[first.thread] = None
        for tracker in due:
            self._look_at(tracker)
        if time.monotonic() >= self._clock_due:
            self._update_cpu()
        self._reads += 1
        if self._unexplained_ns >= _CPU_NS_PER_LOOK or not self._reads % _READS_PER_ROUTINE_LOOK:
            self._look_around()
        if self._roster_is_due or not first or (handovers and self._roster.has_changed()):
            self._admit_newcomers()

    def _find_gil(self) -> bool:
        layout = self._runtime.layout
        if interpreter := self._objects.interpreter():
            start = (interpreter if layout.minor >= 12 else self._runtime.address) + layout.gil
            self._gil = self.inspector.gil = range(start, start + GIL_SIZE)
            self._collector.flag = interpreter + layout.interpreter_collecting
        return bool(self._gil)

    def _update_cpu(self) -> None:
        """The process's clock is dear. While the known threads explain it, their sum stands in for it."""
        try:
            cpu_ns = time.clock_gettime_ns(self._cpu_clock)
        except OSError:
            return  # an exit shows at the next read of memory
        unexplained_ns, self.cpu_ns = cpu_ns - self.cpu_ns, cpu_ns
        self._unexplained_ns = max(self._unexplained_ns + unexplained_ns, -_MAX_CLOCK_LAG_NS)
        if unexplained_ns < _QUIET_NS:
            self._clock_due = time.monotonic() + _QUIET_SECONDS

    def _look_around(self) -> None:
        """Finds parked threads that run without the GIL, and names that have changed."""
        unexplained_ns = min(self._unexplained_ns, _MAX_LOOKS * _CPU_NS_PER_LOOK)
        looks = max(unexplained_ns // _CPU_NS_PER_LOOK, 0)
        self._unexplained_ns = unexplained_ns - looks * _CPU_NS_PER_LOOK
        if self._reads % _READS_PER_ROUTINE_LOOK == 0:
            looks += 1
        if self._reads % _READS_PER_NAME == 0 and (tracker := self._next(self._name_turns)):
            self._update_name(tracker)
        if self._reads % _READS_PER_ROLL_CALL == 0:
            self._call_roll()
        if looks:
            for _ in range(min(looks, len(self._trackers))):
                tracker = self._next(self._turns)
                if tracker and tracker not in self._awake:
                    self._look_at(tracker)

    def _call_roll(self) -> None:
        """Learns anew what is cached unchecked, so that one disturbed read cannot hide threads for good."""
        self._objects.forget_types()
        self._find_gil()
        self._roster.reconsider(1)
        self._roster_is_due = True

    def _next(self, turns: deque[Tracker]) -> Tracker | None:
        if not turns:
            turns.extend(self._trackers.values())
        tracker = turns.popleft() if turns else None
        return tracker if tracker and tracker.thread.alive else None

    def _look_at(self, tracker: Tracker) -> None:
        thread = tracker.thread
        cpu_ns, holds_gil = thread.cpu_ns, tracker.address == self._owner
        has_run = tracker.clock.update_times(thread)
        if (
            not has_run
            and thread.state is RunState.SLEEPING
            and holds_gil == thread.holds_gil
            and thread.stack is not UNREADABLE
        ):
            tracker.idle_reads += 1
            if tracker.idle_reads >= _IDLE_READS_TO_PARK and tracker in self._awake:
                del self._awake[tracker]
                tracker.clock.rest()
            return
        self.cpu_ns += cpu_ns and thread.cpu_ns - cpu_ns
        self._awake[tracker] = self._changed[thread] = None
        tracker.idle_reads = 0
        thread.holds_gil, thread.is_collecting = holds_gil, False
        try:
            # Asking what a thread waits for is dear, and nobody waits for a GIL that is free or their own.
            may_wait = self._owner and not holds_gil
            thread.state = tracker.clock.state_given(self._gil) if may_wait else tracker.clock.state()
        except Gone:
            self._drop(tracker)
            return
        if tracker.address == self._holder or tracker.walked_at_switch != self._switches:
            self._walk(tracker)
        else:
            thread.tag = tracker.tag(self.tagger)

    def _walk(self, tracker: Tracker) -> None:
        thread = tracker.thread
        try:
            tracker.walk(self.tagger)
        except Replaced:
            self._drop(tracker)
            return
        # A freed thread state can look like one that runs no Python code.
        if not thread.stack.frames and not self._roster.is_listed(tracker.address):
            self._drop(tracker)
        elif thread.stack is UNREADABLE:
            self.failed_reads += 1
            tracker.walked_at_switch = -1
        else:
            self.repaired_reads += tracker.walker.mended
            tracker.walked_at_switch = self._switches
            if not thread.name and tracker.name_attempts < _NAME_ATTEMPTS:
                tracker.name_attempts += 1
                self._update_name(tracker)

    def _update_name(self, tracker: Tracker) -> None:
        thread = tracker.thread
        name = self._roster.name(thread.ident) or thread.name or ("MainThread" if thread.is_main else "")
        if name != thread.name:
            thread.name = name
            self._changed[thread] = None

    def _admit_newcomers(self) -> None:
        try:
            entries = self._roster.newcomers(self._threads)
        except Gone:
            raise
        except ReadError:
            # The known threads have been read all the same.
            self.failed_reads += 1
            self._roster_is_due = True
            return
        self._roster_is_due = False
        trackers = []
        for entry in entries:
            if entry.address in self._trackers:
                self._drop(self._trackers[entry.address])
            tracker = Tracker(self.pid, entry, Walker(self.memory, self._shapes, self._codes, entry.address))
            self._trackers[entry.address], self._threads[entry.id] = tracker, tracker.thread
            trackers.append(tracker)
        for tracker in trackers:
            self._look_at(tracker)
            tracker.idle_reads = _IDLE_READS_TO_PARK

    def _drop(self, tracker: Tracker) -> None:
        del self._trackers[tracker.address], self._threads[tracker.id]
        self._awake.pop(tracker, None)
        tracker.clock.close()
        tracker.thread.alive = tracker.thread.holds_gil = False
        self._changed[tracker.thread] = None
        self._roster.reconsider(tracker.id)
        self._roster_is_due = True
