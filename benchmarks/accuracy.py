"""Whether the reader reports stacks that existed, in their true shares.

    python -m benchmarks.accuracy [PYTHON ...]

The workloads need only the standard library. The scores take stacks as function names, root first,
so that they can judge any profiler.
"""

import argparse
import asyncio
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import closing

STEP_SECONDS = 50e-6
HEAVY_SHARE = 0.75
MAX_IMPOSSIBLE_SHARE = 0.01
CHAINS = (["left_1", "left_2", "left_3"], ["right_1", "right_2", "right_3"])

call_seconds = 10e-6


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def left_1() -> None:
    left_2()


def left_2() -> None:
    left_3()


def left_3() -> None:
    spin(call_seconds)


def right_1() -> None:
    right_2()


def right_2() -> None:
    right_3()


def right_3() -> None:
    spin(call_seconds)


def two_chains(seconds: float) -> None:
    """Alternates between two chains of calls whose frames take each other's place in memory."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        left_1()
        right_1()


def two_quick_chains(seconds: float) -> None:
    global call_seconds
    call_seconds = 1e-6
    two_chains(seconds)


def heavy() -> None:
    spin(3 * STEP_SECONDS)


def light() -> None:
    spin(STEP_SECONDS)


def split_calls(seconds: float) -> None:
    """Spends 75% in `heavy` and 25% in `light`."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        heavy()
        light()


async def step() -> None:
    spin(STEP_SECONDS)
    await asyncio.sleep(0)


async def heavy_steps(end: float) -> None:
    while time.monotonic() < end:
        await step()


async def light_steps(end: float) -> None:
    while time.monotonic() < end:
        spin(STEP_SECONDS)
        await asyncio.sleep(0)


async def split_coroutines(seconds: float) -> None:
    """The same split between tasks with equal steps. The heavy ones are deeper, and so harder to read."""
    end = time.monotonic() + seconds
    await asyncio.gather(heavy_steps(end), heavy_steps(end), heavy_steps(end), light_steps(end))


def down(levels: int) -> int:
    return levels and down(levels - 1)


def quick_recursion(seconds: float) -> None:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        down(300)


def impossible_share(stacks: Iterable[Sequence[str]]) -> float:
    """Of the stacks with a frame of `two_chains`'s callees, the share that cannot have existed."""
    members = {name for chain in CHAINS for name in chain}
    possible = [["two_chains", *chain, "spin"] for chain in CHAINS]
    verdicts = []
    for stack in map(list, stacks):
        if members.intersection(stack):
            tail = stack[stack.index("two_chains") :] if "two_chains" in stack else stack
            verdicts.append(all(tail != whole[: len(tail)] for whole in possible))
    return sum(verdicts) / len(verdicts)


def split_error_points(stacks: Iterable[Sequence[str]]) -> float:
    """How far the heavy side of either split workload is from 75%."""
    sides = [{name.partition("_")[0] for name in stack} for stack in stacks]
    heavy_count, light_count = (sum(side in names for names in sides) for side in ("heavy", "light"))
    return 100 * abs(heavy_count / (heavy_count + light_count) - HEAVY_SHARE)


def impossible_percent(stacks: Iterable[Sequence[str]]) -> float:
    return 100 * impossible_share(stacks)


def rootless_percent(stacks: Sequence[Sequence[str]]) -> float:
    return 100 * sum("quick_recursion" not in stack for stack in stacks) / len(stacks)


WORKLOADS = {
    each.__name__: each
    for each in (two_chains, two_quick_chains, split_calls, split_coroutines, quick_recursion)
}
SCORES = {  # a workload's measure, its score, the unit and the target
    "two_chains": ("Impossible stacks, calls of 10 us", impossible_percent, "%", 0.1),
    "two_quick_chains": ("Impossible stacks, calls of 1 us", impossible_percent, "%", 1),
    "split_calls": ("Error of a 75:25 split in calls", split_error_points, "points", 3),
    "split_coroutines": ("Error of a 75:25 split in coroutines", split_error_points, "points", 3),
}
# Of the reader alone, since a peer leaves out what it could not read.
LOSSES = {"quick_recursion": ("Unreadable, in a quick recursion", rootless_percent, "%", 0.5)}


def sample(python: str, workload: str, count: int) -> list[list[str]]:
    """The main thread's stacks while `python` runs a workload."""
    from rayflame_workers.cpython import ProcessReader  # the target need not have it

    cores = sorted(os.sched_getaffinity(0))
    command = [python, __file__, "--run", workload, "--samples", str(count)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as target:
        try:
            assert target.stdout
            target.stdout.readline()
            # On a shared core the target would stand still during every read, which proves nothing.
            os.sched_setaffinity(target.pid, cores[-1:])
            os.sched_setaffinity(0, cores[:1])
            with closing(ProcessReader(target.pid)) as reader:
                (thread,) = reader.read()
                stacks = []
                for _ in range(count):
                    time.sleep(random.uniform(0, 0.001))
                    reader.read()
                    stacks.append(thread.stack)
        finally:
            target.kill()
            os.sched_setaffinity(0, cores)
    return [[code.name for code, _ in stack.frames] for stack in stacks]


def run(workload: str, seconds: float) -> None:
    print(flush=True)
    if coroutine := WORKLOADS[workload](seconds):
        asyncio.run(coroutine)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--run", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        run(options.run, seconds=60 + options.samples / 100)
        return 0
    met = True
    for python in options.pythons:
        print(python)
        for workload, (measure, score, unit, most) in (SCORES | LOSSES).items():
            value = score(sample(python, workload, options.samples))
            verdict = "met" if value <= most else "MISSED"
            print(f"  {measure:<40} {value:6.2f} {unit:<7} {verdict} (at most {most})")
            met &= value <= most
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
