"""The reader without an agent, and its system calls without the reader."""

import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple
from unittest import mock

from benchmarks import peer
from rayflame_workers.cpython import ProcessReader

FLOOR_SECONDS = 1.5


class Bare(NamedTuple):
    reader: float  # microseconds of CPU per process and sample
    floor: float  # the same, for its system calls alone
    calls: float  # per process and sample
    moved_share: float  # of the samples, those before which the process had run


def _ticks(seconds: float) -> Iterator[int]:
    began = time.monotonic()
    for tick in range(round(seconds * peer.RATE)):
        time.sleep(max(began + (tick + random.random()) / peer.RATE - time.monotonic(), 0))
        yield tick


def _sample(readers: list[ProcessReader], seconds: float) -> tuple[float, float]:
    began, moves = time.thread_time(), []
    for _ in _ticks(seconds):
        for reader in readers:
            before = reader.cpu_ns
            reader.read()
            moves.append(reader.cpu_ns != before)
    return (time.thread_time() - began) * 1e6 / len(moves), sum(moves) / len(moves)


def _floor(readers: list[ProcessReader]) -> tuple[float, float]:
    """Notes each read of memory and of /proc that some samples make, and then makes only those."""
    ticks: list[list[tuple[Callable, tuple]]] = []

    def noting(function: Callable) -> Callable:
        return lambda *arguments: ticks[-1].append((function, arguments)) or function(*arguments)

    with ExitStack() as patches:
        patches.enter_context(mock.patch("os.pread", noting(os.pread)))
        for memory in (reader.memory for reader in readers):
            patches.enter_context(mock.patch.object(memory, "_read_batch", noting(memory._read_batch)))
        for _ in _ticks(FLOOR_SECONDS / 3):
            ticks.append([])
            for reader in readers:
                reader.read()
    began, calls = time.thread_time(), 0
    for tick in _ticks(FLOOR_SECONDS):
        calls += len(ticks[tick % len(ticks)])
        for function, arguments in ticks[tick % len(ticks)]:
            try:  # noqa: SIM105 (`suppress` would cost as much as the call)
                function(*arguments)
            except (OSError, OverflowError):  # the reader had met a garbage address
                pass
    samples = (tick + 1) * len(readers)
    return (time.thread_time() - began) * 1e6 / samples, calls / samples


def cost(pids: Sequence[int], seconds: float) -> Bare:
    """Both figures include waking up for each tick, as a peer's does."""
    with ExitStack() as stack:
        readers = [stack.enter_context(closing(ProcessReader(pid))) for pid in pids]
        _sample(readers, peer.WARM_SECONDS)
        reader, moved_share = _sample(readers, seconds)
        return Bare(reader, *_floor(readers), moved_share)
