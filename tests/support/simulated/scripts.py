"""Jobs that follow a script. A script yields for how long its threads do what."""

from bisect import bisect_right
from collections import Counter, defaultdict
from typing import NamedTuple

from rayflame_workers.attribution.naming import is_selected
from rayflame_workers.protocol import NO_WAIT, ON_CPU, SLOT_SECONDS, TrackId, Wait, Work

_WAKING_SECONDS = 3e-5  # of CPU
_KEPT_SECONDS = 120


class Doing(NamedTuple):
    node: int
    work: Work
    trace: tuple
    state: int = ON_CPU
    wait: Wait = NO_WAIT
    role: str = "task"

    @property
    def track(self):
        is_main = self.role == "task"
        pid = self.work.pid
        return TrackId(
            self.work, pid, pid if is_main else pid + 1000, "MainThread" if is_main else "T", self.role
        )


class Script:
    def __init__(self, steps, start):
        self._steps = iter(steps)
        self._ends, self._doings = [start], [()]

    def at(self, moment):
        number = self._number(moment)
        return self._doings[number] if number < len(self._doings) else ()

    def sample(self, node, request, ticks, opened, since, until):
        """Rows and CPU seconds by track. A thread that is given a new `Doing` has woken up."""
        rows, cpu = defaultdict(Counter), Counter()

        def own(doings):
            return (d for d in doings if d.node == node and is_selected(request.selection, d.work))

        while len(self._ends) > 2000 and self._ends[1000] < since - _KEPT_SECONDS:
            del self._ends[:1000], self._doings[:1000]
        for tick in ticks:
            for each in own(self.at(tick)):
                rows[each.track][each.trace, each.state, int((tick - opened) / SLOT_SECONDS), each.wait] += 1
                cpu[each.track] += request.interval * (each.state & ON_CPU)
        for number in range(self._number(since) + 1, min(self._number(until) + 1, len(self._doings))):
            before = set(map(id, self._doings[number - 1]))
            cpu.update(
                {each.track: _WAKING_SECONDS for each in own(self._doings[number]) if id(each) not in before}
            )
        return rows, cpu, [each.work.lease_key for each in own(self.at(until))]

    def _number(self, moment):
        while self._ends[-1] <= moment and (step := next(self._steps, None)):
            self._ends.append(self._ends[-1] + step[0])
            self._doings.append(step[1])
        return bisect_right(self._ends, moment)


def ticks_between(request, opened, since, until):
    """One at a random point of each interval, whichever batch asks."""
    turns = range(int((since - opened) / request.interval), int((until - opened) / request.interval) + 1)
    ticks = (opened + (turn + hash((turn, turn * turn)) % 1009 / 1009) * request.interval for turn in turns)
    return [tick for tick in ticks if since <= tick < until]
