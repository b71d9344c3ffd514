"""What an async actor's suspended coroutines were doing when each was last seen.

Reading thousands takes too long for one sample, so a scan reads those that have waited longest for their
turn, and the others are taken to be where they were. Nothing is scaled up: a call counts once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Set
from itertools import chain, zip_longest
from typing import NamedTuple

from rayflame_workers.attribution.process import Coroutine, Process

_FEWEST_READS = 64  # so that a small actor is read whole, however slow the machine


class Census(NamedTuple):
    coroutines: list[Coroutine]  # the calls that have been known for longest come first
    is_stale: bool = False  # some are as an earlier scan saw them
    unread: int = 0  # tasks that no scan has reached


class Coroutines:
    """Of one process, for all rounds. Their scans may interleave."""

    def __init__(self, process: Process, clock: Callable[[], float]) -> None:
        self._process = process
        self._clock = clock
        self._listed_at = -math.inf
        self._seen_at: dict[int, float] = {}  # by handle, the longest ago first
        self._unread: set[int] = set()
        self._found: dict[int, Coroutine] = {}

    def scan(
        self, since: float, seconds: float, named: Set[str] = frozenset()
    ) -> Generator[None, None, Census]:
        """Reads what has not been seen `since`, for about `seconds`. Only `named` calls matter, if any."""
        if self._listed_at < since:
            self._list()
        deadline, missing, reads = self._clock() + seconds, set(named), 0
        first = [handle for handle, each in self._found.items() if _task_id(each) in named] if named else []
        # By turns, so that neither a stream of new tasks nor a crowd of old ones hides the other.
        others = chain.from_iterable(zip_longest(list(self._unread), list(self._seen_at), fillvalue=0))
        for handle in chain(first, others):
            if handle in self._unread or self._seen_at.get(handle, math.inf) < since:
                if reads >= _FEWEST_READS and self._clock() >= deadline:
                    is_stale = any(seen_at < since for seen_at in self._seen_at.values())
                    return Census(self._among(named), is_stale, len(self._unread))
                self._read(handle)
                reads += 1
                yield None
            if named and (found := self._found.get(handle)):
                missing.discard(_task_id(found))
                if not missing:
                    break
        return Census(self._among(named))

    def _among(self, named: Set[str]) -> list[Coroutine]:
        return [each for each in self._found.values() if not named or _task_id(each) in named]

    def _list(self) -> None:
        handles = self._process.task_handles()
        if handles is not None:
            self._listed_at, listed = self._clock(), set(handles)
            for handle in self._seen_at.keys() - listed:
                del self._seen_at[handle]
                self._found.pop(handle, None)
            self._unread = listed - self._seen_at.keys()

    def _read(self, handle: int) -> None:
        coroutine, before = self._process.suspended(handle), self._found.get(handle)
        self._unread.discard(handle)
        self._seen_at.pop(handle, None)
        self._seen_at[handle] = self._clock()
        if before and (coroutine is None or coroutine.call != before.call):
            del self._found[handle]
        if coroutine:
            self._found[handle] = coroutine


def _task_id(coroutine: Coroutine) -> str:
    return coroutine.call.task_id if coroutine.call else ""
