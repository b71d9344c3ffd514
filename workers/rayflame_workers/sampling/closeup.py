"""Takes close looks at a process that keeps growing.

A step that is shorter than the interval is over when a tick sees its memory, and the next line is blamed.
Memory is far cheaper to read than a stack. So for a moment it is read thousands of times a second, and the
stack whenever it has risen.
"""

from __future__ import annotations

import time
from collections.abc import Generator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from rayflame_workers.readers.inside import InsideReader
from rayflame_workers.sampling.levels import Followed, Levels
from rayflame_workers.sampling.loop import Loop, Steps
from rayflame_workers.sampling.processes import Processes

_POLL_SECONDS = 0.00025
_CLOSE_SECONDS = 0.0015  # a rise that is older may have come anywhere
_GOING_ON_SECONDS = 0.001
_LOOK_SECONDS = 0.3
_CHOOSE_SECONDS = 0.5
_SHARE = 0.05  # of the round's budget
# For each process and minute.
_MOST_LOOKS = 10
_ENOUGH_CATCHES = 24
_LEAST_LOOKS = 3
_RENEWAL_SECONDS = 60.0


@dataclass
class _Account:
    opened: float
    looks: int = 0
    catches: int = 0


def looking(levels: Levels, processes: Processes, loop: Loop, cpu_budget: float) -> Steps:
    accounts: WeakKeyDictionary[Followed, _Account] = WeakKeyDictionary()
    while True:
        began, spent = loop.clock(), loop.spent()
        wanted = []
        for each in levels.growing:
            if each not in accounts or began - accounts[each].opened > _RENEWAL_SECONDS:
                accounts[each] = _Account(began)
            account = accounts[each]
            has_had_enough = account.looks >= (
                _LEAST_LOOKS if account.catches >= _ENOUGH_CATCHES else _MOST_LOOKS
            )
            if not (has_had_enough or isinstance(each.process.reader, InsideReader)):
                wanted.append(each)
        if wanted:
            chosen = max(wanted, key=lambda each: each.growth / (1 + accounts[each].looks) ** 2)
            accounts[chosen].looks += 1
            accounts[chosen].catches += yield from _look(chosen, processes, loop)
        rest = (loop.spent() - spent) / (_SHARE * cpu_budget)
        yield began + (rest if wanted else max(rest, _CHOOSE_SECONDS))


def _look(followed: Followed, processes: Processes, loop: Loop) -> Generator[None, None, int]:
    """Returns the number of times that it saw a step under way."""
    catches, read_at, seen_at = 0, 0.0, 0.0
    seen, ends = None, loop.clock() + _LOOK_SECONDS
    while (now := loop.clock()) < ends and (level := followed.meter.read()):
        has_risen = level > followed.pile.level
        if level != followed.pile.level:
            is_close = has_risen and processes.read(followed.process, now).worked
            seen = seen if has_risen and now - seen_at < _GOING_ON_SECONDS else None
            catches += seen is not None
            seen = followed.note(level, is_close and loop.clock() - read_at < _CLOSE_SECONDS, seen)
            seen_at = loop.clock()
        read_at = now
        time.sleep(0 if has_risen else _POLL_SECONDS)
        yield None
    return catches
