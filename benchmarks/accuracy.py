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

CALL_SECONDS = 10e-6
STEP_SECONDS = 50e-6
HEAVY_SHARE = 0.75
MAX_IMPOSSIBLE_SHARE = 0.01
MAX_SPLIT_ERROR_POINTS = 3
CHAINS = (["left_1", "left_2", "left_3"], ["right_1", "right_2", "right_3"])


def spin(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def left_1() -> None:
    left_2()


def left_2() -> None:
    left_3()


def left_3() -> None:
    spin(CALL_SECONDS)


def right_1() -> None:
    right_2()


def right_2() -> None:
    right_3()


def right_3() -> None:
    spin(CALL_SECONDS)


def two_chains(seconds: float) -> None:
    """Alternates between two chains of calls whose frames take each other's place in memory."""
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        left_1()
        right_1()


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
    if workload == "split_coroutines":
        asyncio.run(split_coroutines(seconds))
    else:
        {"two_chains": two_chains, "split_calls": split_calls}[workload](seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pythons", nargs="*", default=[sys.executable], metavar="PYTHON")
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--run", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        run(options.run, seconds=60 + options.samples / 100)
        return 0
    print("impossible  error in calls  error in coroutines  interpreter")
    met = True
    for python in options.pythons:
        impossible = impossible_share(sample(python, "two_chains", options.samples))
        calls = split_error_points(sample(python, "split_calls", options.samples))
        coroutines = split_error_points(sample(python, "split_coroutines", options.samples))
        print(f"{impossible:10.2%}  {calls:7.1f} points  {coroutines:12.1f} points  {python}")
        met &= impossible <= MAX_IMPOSSIBLE_SHARE and max(calls, coroutines) <= MAX_SPLIT_ERROR_POINTS
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
