"""A child process that is not Python, such as ffmpeg: it has no frames to read, but a state and CPU time."""

from __future__ import annotations

import psutil

from rayflame_workers.cpython import Code, Gone, Stack, Thread, ThreadClock


class OpaqueReader:
    failed_reads = repaired_reads = 0

    def __init__(self, pid: int) -> None:
        try:
            self._process = psutil.Process(pid)
            name = self._process.name()
        except psutil.Error as error:
            raise Gone(str(error)) from None
        self._clock = ThreadClock(pid, pid)
        self.threads = [Thread(0, pid, True, Stack(((Code(f"process {name}", "", 0, ""), 0),)), name)]
        self.cpu_ns = 0

    def read(self) -> list[Thread]:
        try:
            with self._process.oneshot():
                times = self._process.cpu_times()
                if self._process.name() != self.threads[0].name or self._process.status() == "zombie":
                    raise Gone("it has ended, or runs another program now")
        except psutil.Error as error:
            raise Gone(str(error)) from None
        self._clock.update(self.threads[0])
        self.cpu_ns = round((times.user + times.system) * 1e9)
        return self.threads

    def close(self) -> None:
        self._clock.close()
