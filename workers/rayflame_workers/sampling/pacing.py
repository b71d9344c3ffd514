"""When a round samples, and what each sample stands for. Free of I/O: the times are passed in."""

from __future__ import annotations

import math
import random

from rayflame_workers.protocol import SLOT_SECONDS, Problem, SampleRequest

# Ray's task events are a second old when they arrive, and the first batch may need them.
_EARLIEST_BATCH_SECONDS = 1.1
_PROMPT_SECONDS = 0.25  # an agent that begins later than this does not speak for the time before
_STALL_SECONDS = 3.0
_ENOUGH_TICKS = 0.9
_SETTLED_SECONDS = 10.0
_NEWSWORTHY_RATIO = 1.5


class Schedule:
    """One tick at a random point of each interval, so that ticks cannot lock on to periodic work.

    A tick stands for the time since the one before, and the last one for the rest of the window too.
    So a lower rate costs precision and no seconds, unless the agent itself stood still.
    """

    def __init__(self, now: float, request: SampleRequest, rng: random.Random) -> None:
        interval, elapsed = request.interval, request.elapsed
        self.opened = now - elapsed
        self.closes = math.inf if request.max is None else self.opened + request.max * interval
        self.batch_due = now + (
            request.first_batch or rng.uniform(_EARLIEST_BATCH_SECONDS, request.batch_seconds)
        )
        self.is_snapshot = request.max == 1  # taken at once, even by an agent that comes late
        self.tick_due = now
        self._request = request
        self._rng = rng
        self._joined = now
        self._counted_to = self.opened if elapsed <= _PROMPT_SECONDS or self.is_snapshot else now
        self._turn = int(elapsed / interval)
        self._ticks = 0
        self._held_seconds = self._lost_seconds = self._reported_lost_seconds = 0.0
        self._reported_rate = math.inf
        if request.resumes and request.max and self._turn + 2 < request.max:
            # The stream before may have ticked twice in this interval, and `max` bounds the sum.
            self._turn += 2
            self._joined = self.tick_due = self.opened + self._turn * interval
        if not self.is_snapshot:
            self.tick_due += rng.random() * min(interval, max(self.closes - self.tick_due, 0))

    @property
    def is_counted(self) -> bool:
        """Whether the whole window has its samples."""
        return self._counted_to >= self.closes

    def tick(self, now: float) -> tuple[int, int]:
        """The sample's time slot, and the microseconds that it stands for."""
        interval, at = self._request.interval, min(now, self.closes)
        # A tick that slips into the next interval leaves that one its own. Longer gaps are not made up.
        self._turn = max(self._turn + 1, int((now - self.opened) / interval))
        turn_opens = self.opened + self._turn * interval
        until = self.closes if self._turn >= (self._request.max or math.inf) else at
        lost = max(at - self.tick_due - _STALL_SECONDS, 0.0)  # one stack cannot vouch for a long stall
        seconds = max(until - self._counted_to - lost, 0.0)
        self._counted_to = until
        self._lost_seconds += lost
        self._ticks += 1
        self.tick_due = math.inf if self.is_counted else turn_opens + self._rng.random() * interval
        return int(max(at - self.opened - 1e-6, 0.0) / SLOT_SECONDS), round(seconds * 1e6)

    def hold(self, now: float, earliest: float) -> None:
        """Puts the next tick off, for the budget's sake."""
        if earliest > max(self.tick_due, now):
            due = earliest + self._rng.random() * (earliest - now) / 2
            self._held_seconds += min(due, self.closes) - max(self.tick_due, now)
            self.tick_due = due

    def stop(self, now: float) -> None:
        self.closes = min(self.closes, now)

    def shortfalls(self, now: float, final: bool) -> list[Problem]:
        """What the round has not been told yet. A recording hears when its rate has changed much."""
        problems = []
        if lost := self._lost_seconds - self._reported_lost_seconds:
            self._reported_lost_seconds = self._lost_seconds
            message = f"The agent stood still, so {lost:.1f} s of the window have no samples."
            problems.append(Problem("agent_stalled", message + " The node may be overloaded or swapping."))
        request, seconds = self._request, min(now, self.closes) - self._joined
        missed = seconds / request.interval - 1 - self._ticks
        if missed <= max((1 - _ENOUGH_TICKS) * seconds / request.interval, 1.0):
            return problems
        rate = self._ticks / seconds
        is_news = not 1 / _NEWSWORTHY_RATIO < rate / self._reported_rate < _NEWSWORTHY_RATIO
        if is_news and self._ticks and (final or (request.max is None and seconds >= _SETTLED_SECONDS)):
            self._reported_rate = rate
            reason = (
                f"to stay within {request.cpu_budget:g} cores. Raise `interval` or `cpu_budget`"
                if self._held_seconds > missed * request.interval / 2
                else "because it could not keep up. Raise `interval`, or run fewer rounds at once"
            )
            message = (
                f"The agent sampled at {rate:.3g} Hz in place of {1 / request.interval:.4g} Hz, {reason}."
            )
            problems.append(Problem("rate_lowered", message + " Each sample stands for more time."))
        return problems


class Budget:
    """Holds one round to its share of a core, by saying when its next tick may be."""

    _CREDIT_SECONDS = 0.05  # of CPU, for bursts
    _LONGEST_HOLD_SECONDS = 10.0

    def __init__(self, now: float, cores: float) -> None:
        self._now = now
        self._cores = cores
        self._debt = -self._CREDIT_SECONDS

    def earliest(self, now: float, own_seconds: float, upkeep_seconds: float) -> float:
        """Takes the CPU time since the last call: that of the ticks, and the round's part of all else."""
        allowed, self._now = (now - self._now) * self._cores, now
        # Fewer ticks do not lower the upkeep, so it may not take all.
        debt = self._debt + own_seconds + min(upkeep_seconds, allowed / 2) - allowed
        self._debt = min(max(debt, -self._CREDIT_SECONDS), self._LONGEST_HOLD_SECONDS * self._cores)
        return now + max(self._debt, 0.0) / self._cores
