"""Plain processes that leak in a known function, or use memory in a healthy way.

    python benchmarks/memory_jobs.py leak MATERIAL PACE COMPANY MB_PER_SECOND SEED
    python benchmarks/memory_jobs.py HEALTHY SEED

Each prints a line when it is ready, and begins at a line on its input. At the next line it prints the bytes
a second that it has kept. They mostly sleep, so that many can run at once.
"""

import os
import random
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

import numpy as np

MB = 10**6
MATERIALS = ("arrays", "objects")
PACES = ("long", "short")  # the leaking step lasts 0.25 s, or about a millisecond
COMPANIES = ("computes", "borrows", "lends")  # the last holds a large buffer while the leak happens
PIECES = 25
kept: list[object] = []
kept_bytes = 0


def compute(seconds: float) -> None:
    for _ in range(max(round(seconds / 0.01), 1)):
        sum(range(5_000))
        time.sleep(0.01)


def load(size: int, pieces: int = PIECES) -> object:
    buffer = np.empty(size, np.uint8)
    for piece in np.array_split(buffer, pieces):
        piece.fill(1)
        time.sleep(0.005 * (pieces > 1))
    return buffer


def remember(material: str, size: int, pieces: int) -> None:
    global kept_bytes
    for _ in range(pieces):
        if material == "arrays":
            kept.append(np.ones(size // pieces, np.uint8))
            kept_bytes += size // pieces
        else:
            names = [f"{number:047}" for number in range(size // pieces // 104)]
            kept.append(names)
            kept_bytes += sys.getsizeof(names) + 96 * len(names)
        if pieces > 1:
            time.sleep(0.01)


def leak(rng: random.Random, material: str, pace: str, company: str, rate: str) -> None:
    began, pieces = time.monotonic(), PIECES if pace == "long" else 1
    while True:
        buffer = load(40 * MB) if company != "computes" else None
        if company == "borrows":
            buffer = None
        compute(rng.uniform(0.2, 0.5) if pace == "long" else 0.03)
        remember(material, max(int((time.monotonic() - began) * float(rate) * MB) - kept_bytes, 0), pieces)
        compute(rng.uniform(0.1, 0.3) if pace == "long" else 0.02)
        del buffer


def borrows(rng: random.Random) -> None:
    seconds = rng.uniform(0.05, 1.0)
    while True:
        buffer = load(rng.randint(5, 60) * MB)
        compute(seconds)
        del buffer
        compute(seconds)


def loads_once(rng: random.Random) -> None:
    compute(rng.uniform(0, 10))
    model = [load(20 * MB) for _ in range(rng.randint(3, 15))]
    while model:
        compute(1)


def fills_a_cache(rng: random.Random) -> None:
    cache: deque[object] = deque(maxlen=rng.randint(60, 300))
    while True:
        cache.append(np.ones(MB // 2, np.uint8))
        compute(0.04)


def warms_a_cache(rng: random.Random) -> None:
    keys, cache = rng.randint(50, 250), {}
    while True:
        cache[rng.randrange(keys)] = np.ones(MB // 2, np.uint8)
        compute(0.04)


def flushes(rng: random.Random) -> None:
    size = rng.randint(20, 150)
    while True:
        batch = []
        for _ in range(size):
            batch.append(np.ones(MB, np.uint8))
            compute(0.05)


def makes_garbage(rng: random.Random) -> None:
    while True:
        rings: list[list[object]] = [[bytes(200)] for _ in range(rng.randint(200, 2000))]
        for ring in rings:
            ring.append(ring)
        compute(0.1)


HEALTHY: dict[str, Callable[[random.Random], None]] = {
    each.__name__: each
    for each in (borrows, loads_once, fills_a_cache, warms_a_cache, flushes, makes_garbage)
}


def report() -> None:
    began = time.monotonic()
    sys.stdin.readline()
    print(kept_bytes / (time.monotonic() - began), flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    name, *arguments, seed = sys.argv[1:]
    print(flush=True)
    sys.stdin.readline()
    threading.Thread(target=report, daemon=True).start()
    work: Callable[..., None] = leak if name == "leak" else HEALTHY[name]
    work(random.Random(seed), *arguments)
