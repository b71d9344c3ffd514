"""A node of made-up processes whose reads cost time on a fake clock, under the real sampler."""

import random
from collections import Counter
from itertools import count
from types import SimpleNamespace

from rayflame_workers.attribution.process import Coroutine, Process
from rayflame_workers.cpython import Code, RunState, Stack, Thread
from rayflame_workers.protocol import (
    SampleRequest,
    Selection,
    unpack_traces,
)
from rayflame_workers.ray_private.records import ActorRecord, WorkerRecord
from rayflame_workers.readers.calls import Call
from rayflame_workers.sampling.batches import BatchMaker
from rayflame_workers.sampling.loop import Loop
from rayflame_workers.sampling.processes import Processes
from rayflame_workers.sampling.sampler import Sampler
from rayflame_workers.sampling.survey import Member
from rayflame_workers.sampling.works import Works
from tests.support.clock import Clock

FIRST_PID = 2**22  # no real process has it


def stack_in(function):
    return Stack(((Code(function, "/job/job.py", 1, "job"), 2),))


def actor_id(worker):
    return f"{worker + 1:024x}01000000"


def call_of(worker, number=0, method="work"):
    return Call(f"{number:016x}{actor_id(worker)}", 0, f"job.Actor.{method}", method)


class BusyReader:
    """Of a process whose one thread computes all the time."""

    failed_reads = repaired_reads = cpu_ns = 0

    def __init__(self, node, worker):
        self.node = node
        self.threads = [
            Thread(1, 1, True, stack_in("work"), "MainThread", RunState.RUNNING, tag=call_of(worker))
        ]

    def read(self):
        self.node.spend(self.node.read_seconds)
        self.node.reads += 1
        self.cpu_ns = self.threads[0].cpu_ns = round(self.node.clock.now * 1e9)
        return self.threads


class Node:
    def __init__(self, workers, read_seconds, seed=0):
        self.clock, self.cpu = Clock(), Clock(0.0)
        self.read_seconds, self.reads = read_seconds, 0
        members = [
            Member(
                FIRST_PID + n,
                WorkerRecord(f"w{n}", "node", FIRST_PID + n, "01000000", False, "", actor_id(n)),
            )
            for n in range(workers)
        ]
        self.loop = Loop(self.clock, self.cpu)
        self.processes = Processes(lambda: members, self.clock)
        self.processes.follow_survey()
        for worker, process in enumerate(self.processes.all):
            process.reader = BusyReader(self, worker)
        self.sampler = Sampler(self.loop, self.processes, self.cpu, random.Random(seed))
        self._survey = SimpleNamespace(actor=lambda actor: ActorRecord(actor, "Actor"))
        self._streams = count()
        self._results = []

    def spend(self, seconds):
        self.clock.now += seconds
        self.cpu.now += seconds

    def make_async(self, coroutines, read_seconds):
        """Gives the first worker these suspended coroutines: (function, call) by handle."""
        process: Process = self.processes.all[0]
        stacks = {}

        def suspended(handle):
            self.spend(read_seconds)
            function, call = coroutines[handle]
            return Coroutine(stacks.setdefault(function, stack_in(function)), call)

        process.is_async, process.reader.threads = True, []
        process.reader.read = lambda: []
        process.task_handles, process.suspended = lambda: list(coroutines), suspended

    def prepare(self):
        done = self.sampler.prepare(Selection())
        self.run(until=done.done)
        done.result()

    def begin(self, interval, most, selection=Selection(), **options):  # noqa: B008
        request = SampleRequest("round", f"s{next(self._streams)}", selection, interval, most, **options)
        batches = BatchMaker(request, "node", self._survey, Works(None, self._survey))
        self._results.append(Result(self.sampler.begin(request), batches, self.clock))
        return self._results[-1]

    def run(self, seconds=1000.0, until=None):
        """Until all rounds have ended, unless told otherwise."""
        end = self.clock.now + seconds
        until = until or (lambda: all(result.took for result in self._results))
        while self.clock.now < end and not until():
            due = self.loop.step()
            for result in self._results:
                result.collect()
            if not until():
                self.clock.now = max(self.clock.now + 1e-7, min(due, end))


class Result:
    def __init__(self, round_, batches, clock):
        self.round, self.took, self.error = round_, None, None
        self.batches, self.arrivals, self.problems = [], [], {}
        self.samples, self.seconds = Counter(), Counter()  # by (task id, leaf function)
        self._maker, self._clock, self._began = batches, clock, clock()

    def collect(self):
        while not self.round.cuts.empty():
            cut = self.round.cuts.get()
            self.arrivals.append(self._clock() - self._began)
            if isinstance(cut, Exception):
                self.error, self.took = cut, self.arrivals[-1]
                return
            self._add(self._maker.make(cut))
            self.took = self.arrivals[-1] if cut.final else None

    def _add(self, batch):
        self.batches.append(batch)
        self.problems |= {problem.cause: problem.message for problem in batch.problems}
        locations, stacks = unpack_traces(batch.stacks)
        rows = zip(*batch.rows, strict=True)
        for part in batch.tracks:
            for _ in range(part.row_count):
                stack, _, _, _, samples, micros = next(rows)
                key = part.track.work.task_id, locations[stacks[stack][-1]][0].function
                self.samples[key] += samples
                self.seconds[key] += micros / 1e6

    @property
    def ticks(self):
        return sum(batch.effort.ticks for batch in self.batches)
