"""What the scheduler knows about a thread."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from .errors import Gone, ReadError
from .samples import RunState, Thread

_STATES = {
    b"R": RunState.RUNNING,
    b"S": RunState.SLEEPING,
    b"I": RunState.SLEEPING,
    b"D": RunState.DISK_WAIT,
    b"T": RunState.STOPPED,
    b"t": RunState.STOPPED,
}
_ENDED = (b"Z", b"X")
_READ_SIZE = 256  # a part of `stat` is enough


def _may_keep(fd: int) -> bool:
    # A new descriptor has the lowest free number, so this leaves half of the limit to everyone else.
    return fd < os.sysconf("SC_OPEN_MAX") // 2


class _ProcFile:
    """Kept open where descriptors allow, which makes a read several times cheaper."""

    __slots__ = ("_fd", "_path")

    def __init__(self, path: str) -> None:
        self._path, self._fd = path, -1

    def read(self) -> bytes:
        """Empty if the file is missing or closed to us, or the thread has ended."""
        try:
            if self._fd >= 0:
                return os.pread(self._fd, _READ_SIZE, 0)
            self._fd = os.open(self._path, os.O_RDONLY)
            try:
                return os.pread(self._fd, _READ_SIZE, 0)
            finally:
                if not _may_keep(self._fd):
                    self.close()
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return b""
        except OSError as error:
            raise ReadError(f"cannot read {self._path}: {error}") from error

    def close(self) -> None:
        fd, self._fd = self._fd, -1
        if fd >= 0:
            os.close(fd)

    __del__ = close


class ThreadClock:
    def __init__(self, pid: int, tid: int) -> None:
        folder = f"/proc/{pid}/task/{tid}"
        self._schedstat = _ProcFile(f"{folder}/schedstat")
        self._stat = _ProcFile(f"{folder}/stat")
        self._syscall = _ProcFile(f"{folder}/syscall")
        self._times = b""

    def update(self, thread: Thread) -> None:
        """Fills in `state`, `cpu_ns` and `queued_ns`. The state is unknown where /proc does not tell."""
        thread.state = RunState.UNKNOWN
        if sys.platform == "linux":
            with suppress(ReadError):
                self.update_times(thread)
                thread.state = self.state()

    def update_times(self, thread: Thread) -> bool:
        """False if the thread has not had a core since. A running thread's times lag by a kernel tick."""
        times = self._schedstat.read()
        if times == self._times:
            # A kernel without these statistics has no file, or one of zeros.
            return not times or times == b"0 0 0\n"
        self._times = times
        if times:
            cpu_ns, queued_ns, _ = times.split()
            thread.cpu_ns, thread.queued_ns = int(cpu_ns), int(queued_ns)
        return True

    def has_run(self) -> bool:
        """Whether a thread that was asleep at the last update has had a core since."""
        return self._schedstat.read() != self._times

    def system_call(self) -> bytes:
        return self._syscall.read()

    def state(self) -> RunState:
        stat = self._stat.read()
        at = stat.rfind(b")") + 2
        letter = stat[at : at + 1]
        if not stat or letter in _ENDED:
            raise Gone("the thread has ended")
        return _STATES.get(letter, RunState.UNKNOWN)

    def state_given(self, gil: range) -> RunState:
        """Also tells a wait for the GIL, which lies at `gil`, from sleep. Needs the right to trace."""
        call = self._syscall.read()
        if call == b"running\n":
            return RunState.RUNNING
        fields = call.split(maxsplit=2)
        # Nothing but a futex wait has the address of one of the GIL's locks as its first argument.
        if len(fields) == 3 and int(fields[1], 16) in gil:
            return RunState.STOPPED if self.state() is RunState.STOPPED else RunState.GIL_WAIT
        return self.state()

    def rest(self) -> None:
        """Gives back the descriptors that a parked thread does not need."""
        self._stat.close()
        self._syscall.close()

    def close(self) -> None:
        self.rest()
        self._schedstat.close()
