"""What the sampled workers do."""

import asyncio
import os
import threading
import time

import ray

from benchmarks import accuracy

DEPTH = 35
IDLE_THREADS = 3


def descend(levels: int, leaf) -> object:
    return descend(levels - 1, leaf) if levels else leaf()


def deep(leaf) -> object:
    """Calls `leaf` so that the whole stack, with Ray's frames, is `DEPTH` deep."""
    return descend(DEPTH - 8, leaf)


@ray.remote(num_cpus=0)
class Worker:
    def __init__(self) -> None:
        self.park(IDLE_THREADS)

    def pid(self) -> int:
        return os.getpid()

    def park(self, count: int) -> None:
        for _ in range(count):
            threading.Thread(target=threading.Event().wait, daemon=True).start()

    def stir(self, seconds: float) -> None:
        """Runs between any two samples, so no stack can be reused, but leaves the cores mostly free."""

        def leaf() -> None:
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                accuracy.spin(0.0001)
                time.sleep(0.005)

        deep(leaf)

    def count(self, seconds: float) -> float:
        """Loops per second."""

        def leaf() -> float:
            loops, began = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - began) < seconds:
                loops += 1
                sum(range(200))
            return loops / elapsed

        return deep(leaf)

    def perform(self, workload: str, seconds: float) -> None:
        result = getattr(accuracy, workload)(seconds)
        if result:
            asyncio.run(result)


@ray.remote(num_cpus=1)
def brief(seconds: float) -> None:
    deep(lambda: time.sleep(seconds))
