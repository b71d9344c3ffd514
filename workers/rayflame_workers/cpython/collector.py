"""Tells which thread runs the garbage collector. The interpreter only says that some thread does."""

from __future__ import annotations

from collections.abc import Collection

from .memory import Memory
from .samples import Stack, Thread

_COUNTS_BYTES = 72  # of finished collections, which tell one collection from the next


class Collector:
    def __init__(self, memory: Memory) -> None:
        self.flag = 0  # its address
        self._memory = memory
        self._collection = b""
        self._first_seen: tuple[bytes, Thread | None, Stack | None] = (b"", None, None)

    def look(self) -> bool:
        """Whether a collection is under way. Call it just after the GIL was found to be held."""
        data = self._memory.read(self.flag - _COUNTS_BYTES, _COUNTS_BYTES + 1)
        self._collection = data if data[-1] else b""
        return bool(self._collection)

    def is_run_by(self, holder: Thread, threads: Collection[Thread]) -> bool:
        """A finalizer can give up the GIL in mid-collection, so the one who holds it may be a bystander."""
        if not self._collection:
            return False
        if self._collection != self._first_seen[0]:
            names = (code.name for each in threads if each is not holder for code, _ in each.stack.frames)
            is_interrupted = any(name.endswith("__del__") for name in names)
            self._first_seen = (self._collection, None if is_interrupted else holder, holder.stack)
        return self._first_seen[1] is holder and self._first_seen[2] is holder.stack
