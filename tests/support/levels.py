"""Gauges for made-up profiles, through the agent's own counting."""

from itertools import cycle, groupby, islice

from rayflame_workers.attribution.traces import Activity
from rayflame_workers.gauges import GPU_BUSY, GPU_HELD, GPU_MEMORY, MEMORY, Gauge
from rayflame_workers.protocol import BATCH_SECONDS, ON_CPU, SLOT_SECONDS, trace_key
from rayflame_workers.sampling.growth import Pile, Suspect
from rayflame_workers.sampling.levels import Series, add_point
from tests.support.profiles import INTERVAL, JOB, batch, call, node_usage, profile, row, trace, track

MB = 10**6
MIB = 2**20


class Life:
    """One process, tick by tick. `script` yields a stack, the bytes held then, and perhaps a state."""

    def __init__(self, work, script, start=0.0, is_close=False, **options):
        self.work, self.options, self.is_close = work, options, is_close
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
                self._pile.note(
                    slot,
                    int(size) // 1024,
                    Suspect(self._activities.setdefault(stack, activity), True, bool(state)),
                    self.is_close,
                )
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


def cycles(seconds, *phases, size=100 * MB):
    """Each phase is a function, its ticks, and the bytes that it adds in each."""
    ticks = (each for name, count, gain in cycle(phases) for each in [(name, gain)] * count)
    for name, gain in islice(ticks, round(seconds / INTERVAL)):
        size += gain
        yield trace("step", name), size


def gpu(device, holder, loads, slots=10):
    """The series of one device. `loads` is its load in each slot, or None where NVML does not give that."""
    return [
        series(Gauge(GPU_HELD, holder.pid, holder.pid, device, holder.label), [100] * slots),
        series(Gauge(GPU_MEMORY, device=device, label="T1", total=16384), [2048] * slots),
        *([series(Gauge(GPU_BUSY, device=device, label="T1"), loads)] if loads else []),
    ]


def one_of_three_leaks(**options):
    """Rank 1 keeps 10 MiB a second in `remember`, for 10 s."""
    leak = cycles(10, ("compute", 15, 0), ("remember", 5, 2 * MIB), size=100 * MIB)
    flat = [cycles(10, ("compute", 15, 0), ("remember", 5, 0), size=100 * MIB) for _ in range(2)]
    lives = (Life(call(n), script) for n, script in enumerate([flat[0], leak, flat[1]]))
    return measured(*lives, memory_used=2**30, kill_memory=2**32, **options)
