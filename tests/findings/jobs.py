"""Simulated jobs: timelines of what each subtask does, sampled as an agent would."""

from collections import Counter
from dataclasses import astuple
from itertools import count

import numpy as np

from coordinator.profile.columns import TIMES, Columns, Rows
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track, Usage, Vertex
from coordinator.profile.stacks import Location
from coordinator.report.profile import Profile
from rayflame_workers.protocol import ON_CPU, SLOT_SECONDS, as_columns
from tests.support.profiles import INTERVAL, JOB, NODE, frame, trace

EPOCH = 1_700_000_000.0
STEP = frame("step", "train.py", 10)
RAY_GET = (frame("get", "ray/_private/worker.py", 2800, "ray"), 2900)


def doing(line, *below, state=ON_CPU):
    """The task's function at `line`, with the frames that it calls."""
    return trace((STEP, line), *below), state


COMPUTE = doing(11, "compute")
LOAD = doing(12, "load", state=0)
WRITE = doing(13, "write")
SLOW = doing(14, "slow_path", "helper")
NAP = doing(15, "checkpoint", state=0)
LOCK = doing(16, "update", state=0)
BARRIERS = {
    "ray.get": doing(20, RAY_GET, state=0),
    "named poll": doing(20, "barrier", state=0),
    "named spin": doing(20, "wait_for_peers"),
    "inline poll": doing(20, state=0),
    "unnamed spin": doing(20, "until_flag"),
}


class Job:
    """Fills in a profile directly, which is many times faster than going through batches."""

    def __init__(self, rng, samples=100):
        self.rng = rng
        self.seconds = samples * INTERVAL
        self.data = ProfileData("0" * 16, "test", EPOCH, self.seconds, INTERVAL)
        self._stacks = {}
        self._tracks = []  # with their rows and usage
        self._pids = count(100)

    def vertex(self, name="step", kind="task"):
        return self.data.vertices.setdefault(name, Vertex(name, JOB, kind))

    def add(self, *calls, name="step", kind="task", usage=None):
        """A subtask. Each call is its start, in seconds into the window, and (what, seconds) pairs."""
        vertex, pid = self.vertex(name, kind), next(self._pids)
        is_task = kind == "task"
        ids = (f"{pid:048x}", None) if is_task else (None, f"{pid:032x}")
        subtask = Subtask(len(vertex.subtasks), name if is_task else f"rank {len(vertex.subtasks)}", *ids)
        phase = self.rng.random()
        for number, (start, timeline) in enumerate(calls):
            rows, end = self._sample(start, timeline, phase)
            done = end < self.seconds
            if done and is_task:
                vertex.finished_seconds.append(end - start)
            if rows:
                track = Track(NODE, pid, pid, "MainThread", "task")
                self._tracks.append((track, rows, astuple(usage or Usage())))
                attempt = Attempt(f"{number:048x}", 0, NODE, pid, "", name, "finished" if done else "running")
                attempt.started, attempt.ended = EPOCH + start, EPOCH + end if done else None
                attempt.tracks.append(track)
                subtask.attempts.append(attempt)
        if subtask.attempts:
            vertex.subtasks.append(subtask)
        return subtask

    def noisy(self, mix, start=-60.0):
        """A call that outlasts the window and switches much faster than it is sampled."""
        drawn = self.rng.choices(list(mix), list(mix.values()), k=round(self.seconds / INTERVAL))
        return start, [(COMPUTE, -start), *((each, INTERVAL) for each in drawn), (COMPUTE, 60)]

    def profile(self):
        tracks, rows, times = zip(*self._tracks, strict=True) if self._tracks else ((), (), ())
        sizes = np.array([len(each) for each in rows], int)
        rows = Rows.of(as_columns([row for each in rows for row in each]))
        columns = Columns(rows, sizes, np.array(times).reshape(-1, len(TIMES)))
        self.data.adopt(columns, tracks)
        return Profile._of(self.data)

    def _sample(self, now, timeline, phase):
        cells = Counter()
        ticks = round(self.seconds / INTERVAL)
        tick = max(0, int(now / INTERVAL - phase + 1))
        for what, seconds in timeline:
            now += seconds
            while tick < ticks and (tick + phase) * INTERVAL < now:
                cells[id(what), int(tick * INTERVAL / SLOT_SECONDS + 1e-9)] += 1
                if id(what) not in self._stacks:
                    self._stacks[id(what)] = self._intern(what[0]), what
                tick += 1
        rows = []
        for (key, slot), samples in cells.items():
            stack, (_, state) = self._stacks[key]
            rows.append((stack, state, slot, 0, samples, round(samples * INTERVAL * 1e6)))
        return rows, now

    def _intern(self, entries):
        table = self.data.stacks
        locations = [Location(_index(table.frames, each), line) for each, line in entries]
        return _index(table.stacks, tuple(_index(table.locations, each) for each in locations))


def _index(items, item):
    if item not in items:
        items.append(item)
    return items.index(item)


def lockstep(job, ranks, barrier, work, kind="actor", usage=None):
    """Ranks that repeat `work(rank)`, a timeline, and then wait for the slowest."""
    start = now = -job.rng.uniform(0, 2)
    timelines = [[] for _ in range(ranks)]
    while now < job.seconds:
        steps = [work(rank) for rank in range(ranks)]
        lengths = [sum(seconds for _, seconds in step) for step in steps]
        longest = max(lengths) + 0.003
        for timeline, step, length in zip(timelines, steps, lengths, strict=True):
            timeline += [*step, (barrier, longest - length)]
        now += longest
    for timeline in timelines:
        job.add((start - 30, [(COMPUTE, 30), *timeline]), kind=kind, usage=usage)


def alarms(profile):
    return [each for each in profile.findings if each.kind in ("straggler", "stuck")]
