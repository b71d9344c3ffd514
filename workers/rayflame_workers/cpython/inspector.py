"""A closer look at a thread of the latest sample: its variables, its system call and its C function."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from .callees import Callees
from .codes import Codes
from .errors import ReadError
from .heap import Heap
from .memory import Witness
from .objects import Objects
from .runtime import Runtime
from .samples import Code, Thread
from .syscalls import Block, Blocks
from .tracker import Tracker
from .values import Value

_T = TypeVar("_T")


class Inspector:
    """Any method may raise `ReadError`."""

    def __init__(
        self, objects: Objects, runtime: Runtime, codes: Codes, trackers: Mapping[int, Tracker]
    ) -> None:
        self.gil = range(0)
        self._trackers = trackers
        self._heap = Heap(objects, runtime, codes)
        self._blocks = Blocks(objects.memory)
        self._callees = Callees(objects, codes)

    def witnessed(self, read: Callable[[], _T]) -> tuple[_T, Witness]:
        """The result of reading some values, and the bytes that it came from."""
        return self._heap.witnessed(read)

    def holds(self, witness: Witness) -> bool:
        return self._heap.holds(witness)

    def value(self, address: int) -> Value:
        return self._heap.at(address)

    def frame(self, thread: Thread, code: Code) -> Value:
        """The thread's innermost frame that runs this code."""
        return self._heap.frame(thread.address, code)

    def base_frame(self, thread: Thread, code: Code) -> Value:
        """One that lasts as long as its thread, so that it can be read while the thread runs."""
        tracker = self._tracker(thread)
        tracker.base_frame = tracker.base_frame or self.frame(thread, code)
        return tracker.base_frame

    def has_run(self, thread: Thread) -> bool:
        """Whether a thread that the sample found asleep has had a core since."""
        return self._tracker(thread).clock.has_run()

    def block(self, thread: Thread) -> Block | None:
        return self._blocks.of(self._tracker(thread).clock.system_call(), self.gil)

    def c_function(self, thread: Thread) -> str:
        walker = self._tracker(thread).walker
        is_known = walker.stack is thread.stack and walker.sites and not walker.stack.repaired
        return self._callees.name(walker.sites[-1], walker.snapshot.leaf) if is_known else ""

    def _tracker(self, thread: Thread) -> Tracker:
        tracker = self._trackers.get(thread.address)
        if tracker is None or tracker.thread is not thread:
            raise ReadError("the thread has ended")
        return tracker
