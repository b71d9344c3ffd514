"""A process's private memory: what is resident, without files and without the object store's shared pages."""

from __future__ import annotations

import mmap
import os

import psutil

_PAGE_KIB = mmap.PAGESIZE // 1024


class MemoryMeter:
    """Needs no right to read the process itself."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        try:
            self._file: int | None = os.open(f"/proc/{pid}/statm", os.O_RDONLY)
        except OSError:
            self._file = None

    def read(self) -> int:
        """KiB, or 0 for a process that has ended."""
        try:
            if self._file is None:
                return int(psutil.Process(self._pid).memory_info().rss) // 1024
            _, resident, shared, _ = os.pread(self._file, 128, 0).split(None, 3)
        except (OSError, psutil.Error):
            return 0
        return (int(resident) - int(shared)) * _PAGE_KIB

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
