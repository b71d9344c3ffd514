"""The time that counts against an agent: only that in which the coordinator was listening."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rayflame_workers.protocol import BATCH_SECONDS

_LONGEST_STEP_SECONDS = 1.0  # the clock is read more often than this, unless the process stands still
_BACKLOG_SECONDS = 0.5
SLOWDOWN = 7  # not a halt, so that a coordinator that never catches up still ends its rounds


class Attention:
    """A clock that skips the coordinator's own stalls, and runs slow while batches wait for their turn."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._read_at = clock()
        self._seconds = 0.0
        self._behind_until = -math.inf
        self._arrivals: OrderedDict[object, float] = OrderedDict()  # of the batches in hand, oldest first

    def __call__(self) -> float:
        now = self._clock()
        step = min(now - self._read_at, _LONGEST_STEP_SECONDS)
        self._seconds += step / SLOWDOWN if self.is_behind else step
        self._read_at = now
        return self._seconds

    @property
    def is_behind(self) -> bool:
        now = self._clock()
        if self._arrivals and now - next(iter(self._arrivals.values())) > _BACKLOG_SECONDS:
            self._behind_until = now + BATCH_SECONDS
        return now < self._behind_until

    @contextmanager
    def holding_a_batch(self) -> Iterator[None]:
        """From its arrival until it is merged. Its agent is not heard meanwhile."""
        batch = object()
        self._arrivals[batch] = self._clock()
        try:
            yield
        finally:
            del self._arrivals[batch]
