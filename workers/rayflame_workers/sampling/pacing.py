"""When to sample. Free of I/O: the clock and the CPU time are passed in."""

from __future__ import annotations

import random

from rayflame_workers.protocol import BATCH_SECONDS, SLOT_SECONDS

# Ray's task events are a second old when they arrive, and the first batch may need them.
_EARLIEST_BATCH_SECONDS = 1.1
_LONGEST_SAMPLE_SECONDS = 1.0


class Schedule:
    """One tick at a random point of each interval, so that ticks cannot lock on to periodic work."""

    def __init__(
        self,
        now: float,
        elapsed: float,
        interval: float,
        most: int | None,
        rng: random.Random,
        batch_seconds: float = BATCH_SECONDS,
    ) -> None:
        self.opened = now - elapsed
        self.closes = float("inf") if most is None else self.opened + most * interval
        self.batch_due = now + rng.uniform(_EARLIEST_BATCH_SECONDS, batch_seconds)
        self._interval = interval
        self._rng = rng
        self._last_tick = now - interval / 2
        self._most = most
        self._turn = int(elapsed / interval)
        self._turn_opens = now
        # A single sample is a snapshot, and is taken at once, even by an agent that comes late.
        self._owed = most == 1
        self.tick_due = now if self._owed else now + rng.random() * min(interval, max(self.closes - now, 0))

    def may_tick(self, now: float) -> bool:
        """Whether a read at `now` may count, even if it is taken for another round."""
        return self._owed or self._turn_opens <= now < self.closes + self._interval

    def tick(self, now: float) -> tuple[int, int]:
        """The sample's time slot, and the microseconds that it stands for."""
        # After a stall, one stack cannot vouch for the whole gap.
        seconds = min(now - self._last_tick, max(2 * self._interval, _LONGEST_SAMPLE_SECONDS))
        elapsed = now - self.opened
        self._last_tick, self._owed = now, False
        # A tick that slips into the next interval leaves that one its own. Longer gaps are not made up.
        self._turn = max(self._turn + 1, int(elapsed / self._interval))
        self._turn_opens = self.opened + self._turn * self._interval
        self.tick_due = self._turn_opens + self._rng.random() * self._interval
        if self._most is not None and self._turn >= self._most:
            self._turn_opens = self.tick_due = float("inf")
        return int(elapsed / SLOT_SECONDS), round(seconds * 1e6)

    def is_over(self, now: float) -> bool:
        return now >= self.closes and not self._owed


class Budget:
    """Holds the agent to a share of a core, by saying when the next tick may be."""

    _CREDIT_SECONDS = 0.05  # of CPU, for bursts such as packing a batch

    def __init__(self, now: float, cpu_seconds: float) -> None:
        self._now = now
        self._cpu_seconds = cpu_seconds
        self._debt = -self._CREDIT_SECONDS

    def earliest(self, now: float, cpu_seconds: float, cores: float) -> float:
        spent, allowed = cpu_seconds - self._cpu_seconds, (now - self._now) * cores
        self._debt = max(self._debt + spent - allowed, -self._CREDIT_SECONDS)
        self._now, self._cpu_seconds = now, cpu_seconds
        return now + max(self._debt, 0.0) / cores
