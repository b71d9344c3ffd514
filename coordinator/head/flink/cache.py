"""The cache behind Flink's flame graph route. Free of I/O: the clock is passed in."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cachetools import TTLCache

from coordinator.request.messages import FlinkKey

REFRESH_SECONDS = 60.0
UNREAD_SECONDS = 600.0

# What `endTimestamp` says in place of a time.
ENDED = -1
TRIGGER_IS_OFF = -2
NO_RESULT_YET = -3


class Result(NamedTuple):
    profile_id: str
    started: float
    ended: float
    subtasks: frozenset[int]


class FlinkCache:
    def __init__(self, clock: Callable[[], float]) -> None:
        """The clock gives epoch seconds."""
        self._clock = clock
        self._results: TTLCache[FlinkKey, Result] = TTLCache(10_000, UNREAD_SECONDS, timer=clock)
        self._pending: dict[str, FlinkKey] = {}  # by round

    def read(self, key: FlinkKey) -> Result | None:
        found = []
        for each in {key, key.whole}:
            result = self._results.get(each)
            if result and (key.subtask is None or key.subtask in result.subtasks):
                self._results[each] = result  # restarts its time to live
                found.append(result)
        return max(found, key=lambda result: result.started, default=None)

    def needs_round(self, key: FlinkKey) -> bool:
        if {key, key.whole} & set(self._pending.values()):
            return False
        result = self.read(key)
        return result is None or self._clock() - result.ended > REFRESH_SECONDS

    def started(self, round_id: str, key: FlinkKey) -> None:
        self._pending[round_id] = key

    def finished(self, round_id: str, result: Result | None) -> None:
        key = self._pending.pop(round_id, None)
        if key and result:
            old = self._results.get(key)
            if old is None or old.started <= result.started:
                self._results[key] = result

    def forget(self, profile_id: str) -> None:
        for key in [key for key, result in self._results.items() if result.profile_id == profile_id]:
            self._results.pop(key, None)
