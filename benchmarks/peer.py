"""Other profilers, run beside ours. They are tools of the benchmarks, and only py-spy is a dependency."""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

RATE = 100
PY_SPY, NONBLOCKING, AUSTIN, CPYTHON = "py-spy", "py-spy --nonblocking", "Austin", "CPython 3.15's sampler"
WARM_SECONDS = 1.0
_LONGEST_SECONDS = 600


def program_of(peer: str) -> str | None:
    """None if it is not installed."""
    name = {AUSTIN: "austin", CPYTHON: "python3.15"}.get(peer, "py-spy")
    return shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)


def _arguments(peer: str, pid: int, output: Path) -> list[object]:
    """Each reads all threads, and writes its cheapest format."""
    if peer == AUSTIN:
        return ["-p", pid, "-i", 1_000_000 // RATE, "-t", "10s", "-o", output]
    if peer == CPYTHON:
        return ["-um", "profiling.sampling", "attach", "-a", "-r", RATE, "--binary", "-o", output, pid]
    options = ["-p", pid, "-r", RATE, "-d", _LONGEST_SECONDS, "-f", "raw", "-o", output, "--idle"]
    return ["record", *options, *peer.split()[1:]]


class EndedEarly(Exception):
    pass


class Spy:
    def __init__(self, peer: str, pid: int, output: Path) -> None:
        self.process = psutil.Popen(
            [program_of(peer), *map(str, _arguments(peer, pid, output))],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # A shell starts its background jobs with the signal ignored, and the peers would inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._peer, self._output = peer, output

    def await_start(self) -> None:
        if self._peer in (PY_SPY, NONBLOCKING):
            self.process.stdout.readline()

    def stop(self) -> None:
        if self.process.poll() is not None:
            raise EndedEarly(f"{self._peer} ended early: {self.process.stdout.read().decode()}")
        self.process.send_signal(signal.SIGINT)
        self.process.communicate(timeout=60)

    def stacks(self) -> list[list[str]]:
        """Of py-spy: one list of function names per sample and thread, root first."""
        self.stop()
        found = []
        for line in self._output.read_text().splitlines():
            frames, _, count = line.rpartition(" ")
            found += [[frame.partition(" (")[0] for frame in frames.split(";")]] * int(count)
        return found


@contextmanager
def spying(pids: Sequence[int], peer: str) -> Iterator[list[Spy]]:
    """One per process. Enters once their start-up is over, so that it is not held against them."""
    with tempfile.TemporaryDirectory() as folder:
        spies = [Spy(peer, pid, Path(folder, str(pid))) for pid in pids]
        try:
            for spy in spies:
                spy.await_start()
            time.sleep(WARM_SECONDS)
            yield spies
        finally:
            for spy in spies:
                if spy.process.poll() is None:
                    spy.process.kill()
                    spy.process.communicate()


def cost(pids: Sequence[int], peer: str, seconds: float) -> float:
    """Microseconds of CPU per process and sample. A peer that falls behind is credited with the full rate."""
    with spying(pids, peer) as spies:
        own = [spy.process.pid for spy in spies]
        began, before = time.monotonic(), cpu_seconds(own)
        time.sleep(seconds)
        cores = (cpu_seconds(own) - before) / (time.monotonic() - began)
        for spy in spies:
            spy.stop()
        return cores * 1e6 / (RATE * len(spies))


def cpu_seconds(pids: Sequence[int]) -> float:
    """By the kernel's exact clock of each process."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
