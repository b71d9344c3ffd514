"""Notices that a vertex's steps have become far slower than they were. Free of I/O.

Where each step is a call, that is the time per call. Where the steps are a loop, they cannot be counted.
But if one part of a step grows, every other part's share of the time shrinks as much as the pace does.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

from coordinator.head.watch.sightings import Line, Sighting, Who

BLOCK_SECONDS = 10.0
_SLOW_BLOCKS = 3  # in a row
_PAST_BLOCKS = (4, 60)  # at least, and at most
_TIMES_SLOWER = 3.0
_RECOVERED = 1.5
_ACCEPTED_BLOCKS = 180  # then it is the new pace
_LEAST_CALLS = 3
_LEAST_SHARE = 0.05
_LEAST_EXPECTED_SAMPLES = 15


@dataclass
class _Block:
    lines: Counter[Line] = field(default_factory=Counter)  # samples
    seconds: float = 0.0
    calls: int = 0


class Slowdown(NamedTuple):
    who: Who  # one of the vertex's threads
    line: Line  # that has grown most
    times: float
    shares: tuple[float, float]  # of that line: before, and now
    since: float


class Pace:
    def __init__(self, who: Who, now: float) -> None:
        self.slowdown: Slowdown | None = None
        self.seen = now
        self._who = who
        self._block, self._began = _Block(), now
        self._past: deque[_Block] = deque(maxlen=_PAST_BLOCKS[1])
        self._slow: list[tuple[_Block, float]] = []
        self._slow_blocks = 0
        self._worst = 1.0  # the factor of the slowest phase that has come and gone before

    def add(self, sighting: Sighting, now: float) -> None:
        self.seen = now
        self._block.seconds += sighting.seconds
        for lines in sighting.slots.values():
            self._block.lines.update(lines)

    def tick(self, calls: int, now: float) -> None:
        self._block.calls += calls
        if now - self._began < BLOCK_SECONDS:
            return
        block, self._block, self._began = self._block, _Block(), now
        if not block.lines:
            self._settle()
            return
        times = self._times_slower(block) if len(self._past) >= _PAST_BLOCKS[0] else 1.0
        if times is None:  # it stands, or does something else
            self._slow = self._slow if self.slowdown else []
        elif times < (_RECOVERED if self.slowdown else max(_TIMES_SLOWER, 2 * self._worst)):
            self._settle()
            self._past.append(block)
        else:
            self._note_slow(block, times, now)

    def _note_slow(self, block: _Block, times: float, now: float) -> None:
        self._slow = [*self._slow, (block, times)][-_SLOW_BLOCKS:]
        self._slow_blocks += 1
        if self._slow_blocks > _ACCEPTED_BLOCKS:
            self._past.clear()
            self.slowdown, self._slow, self._slow_blocks = None, [], 0
        elif len(self._slow) == _SLOW_BLOCKS and not self.slowdown:
            before, after = _shares(list(self._past)), _shares([block for block, _ in self._slow])
            times = median(times for _, times in self._slow)
            line = max(after, key=lambda line: after[line] * times - before.get(line, 0.0))
            shares = before.get(line, 0.0), after[line]
            self.slowdown = Slowdown(self._who, line, times, shares, now - _SLOW_BLOCKS * BLOCK_SECONDS)

    def _settle(self) -> None:
        if self.slowdown:
            self._worst = self.slowdown.times
        self.slowdown, self._slow, self._slow_blocks = None, [], 0

    def _times_slower(self, block: _Block) -> float | None:
        """Than its past. None if that cannot be told."""
        stepped = [each.seconds / each.calls for each in self._past if each.calls >= _LEAST_CALLS]
        if len(stepped) >= max(_PAST_BLOCKS[0], len(self._past) / 2):
            usual = sorted(stepped)[len(stepped) * 3 // 4]
            return block.seconds / block.calls / usual if block.calls else None
        before, after = (_by_function(_shares(each)) for each in (list(self._past), [block]))
        total = block.lines.total()
        parts = [
            key
            for key, share in before.items()
            if share >= max(_LEAST_SHARE, _LEAST_EXPECTED_SAMPLES / total)
        ]
        shrunk = [key for key in parts if 2 * after[key] < before[key]]
        # One function that shrinks alone has simply become faster.
        if len(shrunk) < 2 or len(parts) - len(shrunk) > 2:
            return 1.0
        was, now = sum(before[key] for key in shrunk), sum(after[key] for key in shrunk)
        return was / now if sum(after[key] > 0 for key in shrunk) >= 2 else None


def _shares(blocks: list[_Block]) -> dict[Line, float]:
    lines: Counter[Line] = Counter()
    for block in blocks:
        lines.update(block.lines)
    total = lines.total()
    return {line: samples / total for line, samples in lines.items()}


def _by_function(shares: dict[Line, float]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for line, share in shares.items():
        sums[line.function] += share
    return sums
