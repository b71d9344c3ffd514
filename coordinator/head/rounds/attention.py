"""The time that counts against an agent: only that in which the coordinator was listening."""

from __future__ import annotations

import math
from collections.abc import Callable

from rayflame_workers.protocol import BATCH_SECONDS

_LONGEST_STEP_SECONDS = 1.0  # the clock is read more often than this, unless the process stands still
SLOWDOWN = 7  # not a halt, so that a coordinator that never catches up still ends its rounds


class Attention:
    """A clock that skips the coordinator's own stalls, and runs slow while batches wait for their turn."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._read_at = clock()
        self._seconds = 0.0
        self._behind_until = -math.inf

    def __call__(self) -> float:
        now = self._clock()
        step = min(now - self._read_at, _LONGEST_STEP_SECONDS)
        self._seconds += step / SLOWDOWN if now < self._behind_until else step
        self._read_at = now
        return self._seconds

    @property
    def is_behind(self) -> bool:
        return self._clock() < self._behind_until

    def note_backlog(self) -> None:
        """Says that a batch has had to wait long for its turn."""
        self._behind_until = self._clock() + BATCH_SECONDS
