"""Whether leaks are found and healthy jobs are left alone, and what measuring memory costs the agent.

    python -m benchmarks.memory [--runs N] [--seconds S]

It needs no cluster: the agent's own sampler reads the plain processes of `memory_jobs.py`. In each run 12
jobs have a leaking process and a healthy peer, and 30 have a healthy process alone. It needs about 5 GB.
"""

import argparse
import itertools
import random
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple
from unittest import mock

from benchmarks import memory_jobs
from benchmarks.report import Report
from coordinator import Finding, Profile
from rayflame_workers.sampling.levels import Levels
from tests.support.plain_node import PlainNode, nudge, running

RATES = (1, 1, 2, 5, 10)  # MB a second
HEALTHY_JOBS = 30

Command = tuple[object, ...]


class Trial(NamedTuple):
    command: Command  # of its first process, which is the one that leaks if any does
    pid: int
    rate: float  # by its own count
    profile: Profile

    @property
    def found(self) -> list[Finding]:
        return [each for each in self.profile.findings if each.kind == "memory_growth"]

    @property
    def has_subtask(self) -> bool:
        """Whether the leaking process is named, and no other."""
        if len(self.found) != 1 or self.found[0].figures["processes"] > 1:
            return False
        subtasks = self.profile.vertices[self.found[0].vertex].subtasks
        return any(
            each.index == self.found[0].subtask and each.tracks[0].pid == self.pid for each in subtasks
        )

    @property
    def has_function(self) -> bool:
        return self.has_subtask and self.found[0].frame.startswith("remember ")


def trials(seed: int, seconds: float) -> Iterator[Trial]:
    rng, healthy = random.Random(seed), itertools.cycle(memory_jobs.HEALTHY)
    shapes = list(itertools.product(memory_jobs.MATERIALS, memory_jobs.PACES, memory_jobs.COMPANIES))
    jobs: list[list[Command]] = [[("leak", *each, rng.choice(RATES), rng.random())] for each in shapes]
    jobs += [[] for _ in range(HEALTHY_JOBS)]
    for job in jobs:
        job.append((next(healthy), rng.random()))
    with running(jobs) as started:
        node = PlainNode(started)
        nudge(itertools.chain(*started))
        profiles = node.profiles(seconds)
        nudge(first for first, *_ in started)
        for job, (first, *_), profile in zip(jobs, started, profiles, strict=True):
            yield Trial(job[0], first.pid, float(first.stdout.readline()), profile)


def score(report: Report, done: Sequence[Trial]) -> None:
    leaks = [each for each in done if each.command[0] == "leak"]
    healthy = [each for each in done if each.command[0] != "leak"]

    def missed(measure: str, hits: list[bool], most: float | None) -> None:
        wrong = len(hits) - sum(hits)
        report.figure(measure, 100 * wrong / len(hits), "%", most, f"{wrong} of {len(hits)}")

    missed("Leaks whose subtask is missed", [each.has_subtask for each in leaks], 5)
    for pace, most in ("long", 10), ("short", None):
        own = [each for each in leaks if pace in each.command]
        missed(f"Leaks in {pace} steps whose function is missed", [each.has_function for each in own], most)
    sure = [each for each in leaks if each.has_subtask and each.found[0].figures["share"] >= 0.6]
    missed("Functions that are named as sure, and are wrong", [each.has_function for each in sure], None)
    errors = [100 * abs(t.found[0].figures["bytes_per_second"] / t.rate - 1) for t in leaks if t.has_subtask]
    report.figure("Error of the rate, median", statistics.median(errors), "%", 15)
    report.figure("Error of the rate, worst", max(errors), "%", 15)
    missed("Healthy jobs with memory_growth", [not each.found for each in healthy], 1)


def agent_cpu(job: list[Command], seconds: float, turns: int) -> float:
    """The sampler's CPU time with memory measured, over that without, in alternating windows."""
    spent: dict[bool, float] = {True: 0.0, False: 0.0}
    with running([job]) as started:
        node = PlainNode(started)
        nudge(started[0])
        for is_on in itertools.islice(itertools.cycle((True, False, False, True)), 2 * turns):
            with ExitStack() as patches:
                if not is_on:
                    patches.enter_context(mock.patch.object(Levels, "tick", lambda *_: None))
                before = time.process_time()
                node.profiles(seconds)
                spent[is_on] += time.process_time() - before
    return spent[True] / spent[False]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, default=4, help="of 42 jobs each")
    parser.add_argument("--seconds", type=float, default=30.0, help="the length of a run")
    options, report = parser.parse_args(), Report()
    if options.runs:
        score(report, [each for seed in range(options.runs) for each in trials(seed, options.seconds)])
    healthy: list[Command] = [(name, n) for n in range(8) for name in ("borrows", "makes_garbage")]
    leaking = [("leak", "arrays", "short", "computes", 5, 0), *healthy[1:]]
    for measure, job, most in ("16 healthy processes", healthy, 10), ("15 and one that leaks", leaking, None):
        report.figure(f"Extra CPU of the sampler, {measure}", 100 * (agent_cpu(job, 5.0, 4) - 1), "%", most)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
