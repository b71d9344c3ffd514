"""py-spy, run as the peer."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import psutil

RATE = 100
MODES = {"py-spy": [], "py-spy --nonblocking": ["--nonblocking"]}
START_SECONDS = 2.0


class Spy:
    def __init__(self, pid: int, mode: str, seconds: int, output: Path) -> None:
        program = Path(sys.executable).with_name("py-spy")
        options = ["-p", pid, "-r", RATE, "-d", seconds, "-f", "raw", "-o", output, "--idle", *MODES[mode]]
        self.process = psutil.Popen(
            [program, "record", *map(str, options)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self._output = output

    def stacks(self) -> list[list[str]]:
        """Waits for the end. One list of function names per sample and thread, root first."""
        self.process.wait()
        found = []
        for line in self._output.read_text().splitlines():
            frames, _, count = line.rpartition(" ")
            found += [[frame.partition(" (")[0] for frame in frames.split(";")]] * int(count)
        return found


@contextmanager
def spying(pids: Sequence[int], mode: str, seconds: int) -> Iterator[list[Spy]]:
    """One py-spy per process. Enters once their start-up is over, so that it is not held against them."""
    with tempfile.TemporaryDirectory() as folder:
        spies = [Spy(pid, mode, seconds, Path(folder, str(pid))) for pid in pids]
        try:
            time.sleep(START_SECONDS)
            yield spies
        finally:
            for spy in spies:
                if spy.process.poll() is None:
                    spy.process.kill()
                    spy.process.wait()


def cpu_seconds(pids: Sequence[int]) -> float:
    """By the kernel's exact clock of each process."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)
