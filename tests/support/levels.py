"""Gauges for made-up profiles, through the agent's own counting."""

from itertools import groupby

from rayflame_workers.attribution.traces import Activity
from rayflame_workers.gauges import MEMORY, Gauge
from rayflame_workers.protocol import BATCH_SECONDS, ON_CPU, SLOT_SECONDS, trace_key
from rayflame_workers.sampling.growth import Pile
from rayflame_workers.sampling.levels import Series, add_point
from tests.support.profiles import INTERVAL, JOB, batch, node_usage, profile, row, track

MB = 10**6


class Life:
    """One process, tick by tick. `script` yields a stack, the bytes held then, and perhaps a state."""

    def __init__(self, work, script, start=0.0, **options):
        self.work, self.options = work, options
        self.ticks = [(round(start / INTERVAL) + at, *each) for at, each in enumerate(script)]
        self._pile = Pile(int(self.ticks[0][2]) // 1024)
        self._activities = {}

    def during(self, start, end):
        """Its track and its series, or None."""
        rows, points = [], []
        for tick, stack, size, *state in self.ticks:
            if start <= (tick + 0.5) * INTERVAL < end:
                slot, state = int((tick + 0.5) * INTERVAL / SLOT_SECONDS), (*state, ON_CPU)[0]
                rows.append((stack, state, slot))
                activity = Activity(stack, trace_key(stack), True, *[False] * 6)
                add_point(points, slot, int(size) // 1024)
                self._pile.note(slot, int(size) // 1024, self._activities.setdefault(stack, activity), state)
        rows = [row(stack, len(list(same)), state, slot) for (stack, state, slot), same in groupby(rows)]
        pid = self.options.get("pid", self.work.pid)
        gauge = Gauge(MEMORY, pid, self.work.pid, label=self.work.label, job_id=JOB)
        return rows and (track(self.work, *rows, **self.options), Series(gauge, points, self._pile.take()))


def series(gauge, values, start=0.0):
    """One value for each slot."""
    first = round(start / SLOT_SECONDS)
    return Series(gauge, [[first + at, *[round(value)] * 3] for at, value in enumerate(values)], [])


def batches(*lives, seconds, others=(), **usage):
    for sequence in range(int(-(-seconds // BATCH_SECONDS))):
        start, end = sequence * BATCH_SECONDS, min((sequence + 1) * BATCH_SECONDS, seconds)
        parts = list(filter(None, (life.during(start, end) for life in lives)))
        levels = [own for _, own in parts]
        for each in others:
            if points := [point for point in each.points if start <= point[0] * SLOT_SECONDS < end]:
                levels.append(each._replace(points=points))
        figures = {name: value(end) if callable(value) else value for name, value in usage.items()}
        yield batch(
            *(own for own, _ in parts),
            levels=levels,
            sequence=sequence,
            usage=node_usage(end, end - start, **figures),
        )


def measured(*lives, seconds=None, bounds=None, **options):
    """`others` are more series, and the rest are the node's figures, or functions of the time."""
    seconds = seconds or max(life.ticks[-1][0] + 1 for life in lives) * INTERVAL
    return profile(*batches(*lives, seconds=seconds, **options), seconds=seconds, bounds=bounds)


def steady(stack, size, seconds, rate=0):
    return ((stack, size + rate * tick * INTERVAL) for tick in range(round(seconds / INTERVAL)))
