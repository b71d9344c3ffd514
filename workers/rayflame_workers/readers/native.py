"""Mixed mode: runs py-spy beside our own sampler, for its C, C++ and Cython frames.

py-spy pauses the target for each sample, so it never runs without `native_guard`, which ends it. Its
files have no names, so nothing is left behind whoever is killed.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from typing import IO

from rayflame_workers.cpython import Stack
from rayflame_workers.readers import native_guard
from rayflame_workers.readers.native_stacks import NATIVE_MODULE, NativeStacks

__all__ = ["NATIVE_MODULE", "NativeError", "NativeSampler"]

OLDEST_PY_SPY = (0, 4, 2)  # the first to read Python 3.14. pyproject.toml has the same
# Below this range py-spy is slow to stop, and above it the target hardly runs.
_MIN_RATE, _MAX_RATE = 5, 100
_STARTED = re.compile(rf"^{native_guard.STARTED} (\S+)\n", re.MULTILINE)
_COUNTS = re.compile(r"Samples: (\d+) Errors: (\d+)")
_MAX_QUOTED_CHARACTERS = 300
_REAP_SECONDS = 1.0


class NativeError(Exception):
    """There are no native frames. The message says why."""


class NativeSampler:
    """One run of py-spy on one process. A failure to start is raised by `collect`, like any other."""

    def __init__(self, pid: int, interval: float, seconds: float) -> None:
        self._pid = pid
        self._rate = min(max(round(1 / interval), _MIN_RATE), _MAX_RATE)
        self._files = ExitStack()
        self._guard: subprocess.Popen[bytes] | None = None
        self._stacks: NativeStacks | None = None
        self._failure = self._program = ""
        try:
            self._start(time.monotonic() + seconds)
        except (OSError, NativeError) as error:
            self._failure = f"py-spy could not be started: {error}"
            self.close()

    def stop(self) -> None:
        """Asks py-spy to end. Does not wait."""
        if self._guard and self._guard.stdin:
            self._guard.stdin.close()

    def collect(self, timeout: float) -> None:
        """Ends py-spy and reads its samples."""
        try:
            if self._guard:
                self.stop()
                self._guard.wait(max(timeout, 0))
                self._parse(_contents(self._trace), _contents(self._log).decode(errors="replace"))
                if self._failure:
                    self._failure += _if_too_old(self._program)
        except subprocess.TimeoutExpired:
            self._failure = f"py-spy had not ended {timeout:.1f} s after it was asked to, and was killed"
        finally:
            self._release()
        if self._failure:
            raise NativeError(self._failure)

    def stack_at(
        self, ident: int, tid: int, stack: Stack, when: float, span: tuple[float, float]
    ) -> Stack | None:
        """`stack` with the native frames of the nearest like sample within `span`, on the monotonic clock."""
        return self._stacks.stack_at(ident, tid, stack, when, span) if self._stacks else None

    def close(self) -> None:
        self._release()
        self._stacks = None

    def _start(self, deadline: float) -> None:
        if sys.platform != "linux":
            raise NativeError("it unwinds native frames only on Linux")
        folders = [os.path.dirname(sys.executable), *os.get_exec_path()]
        program = shutil.which("py-spy", path=os.pathsep.join(folders))
        if program is None:
            raise NativeError(f"it is neither beside {sys.executable} nor on PATH; run `pip install py-spy`")
        self._program = program
        self._trace = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._log = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        command = [program, "record", "--native", "--idle", "--threads", "--full-filenames"]
        command += ["--pid", str(self._pid), "--rate", str(self._rate), "--format", "chrometrace"]
        command += ["--output", f"/proc/self/fd/{self._trace.fileno()}"]
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", native_guard.__file__, str(deadline), *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            pass_fds=[self._trace.fileno()],
            # A stop signal to the agent's group must not catch py-spy while it holds the worker.
            start_new_session=True,
        )

    def _parse(self, trace: bytes, log: str) -> None:
        started, counts = _STARTED.search(log), _COUNTS.search(log)
        if not (started and counts):
            lines = [line for line in _STARTED.sub("", log).splitlines() if not line.startswith("py-spy> ")]
            said = " ".join(" ".join(lines).split())[-_MAX_QUOTED_CHARACTERS:].rstrip(".")
            self._failure = f"py-spy failed: {said}" if said else "py-spy ended before it had any samples"
            return
        try:
            self._stacks = NativeStacks(trace, float(started[1]), 1 / self._rate)
        except (ValueError, LookupError, TypeError) as error:
            self._failure = f"py-spy's output cannot be read: {error!r}"
            return
        # py-spy counts a sample for each thread, but an error for the whole process.
        good, failed = int(counts[1]) // max(self._stacks.thread_count, 1), int(counts[2])
        if failed > good:
            self._failure = f"py-spy could not unwind {failed} of {good + failed} samples"
        elif not self._stacks.thread_count:
            self._failure = "py-spy ended before it had any samples"

    def _release(self) -> None:
        if self._guard:
            self.stop()
            self._guard.kill()  # py-spy dies with it
            with suppress(subprocess.TimeoutExpired):
                self._guard.wait(_REAP_SECONDS)
            self._guard = None
        self._files.close()


def _if_too_old(program: str) -> str:
    """An older one is tried all the same, since it may do for an older Python."""
    try:
        said = subprocess.run([program, "--version"], capture_output=True, timeout=_REAP_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    found = re.search(rb"(\d+)\.(\d+)\.(\d+)", said)
    if not found or tuple(map(int, found.groups())) >= OLDEST_PY_SPY:
        return ""
    oldest = ".".join(map(str, OLDEST_PY_SPY))
    return (
        f". This node's py-spy, {program}, is version {found[0].decode()}, and {oldest} or later is needed:"
        f" run `pip install 'py-spy>={oldest}'` there"
    )


def _contents(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read()
