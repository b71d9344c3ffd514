"""Opens a process for reading from outside, with no more rights than it takes."""

from __future__ import annotations

import os
import time
from pathlib import Path

from rayflame_workers.cpython import Denied, NotPython, ProcessReader, ReadError
from rayflame_workers.cpython.memory import proc_errors
from rayflame_workers.readers.permission import may_be_python, observe
from rayflame_workers.readers.sudo import Sudo

_OPENING_SECONDS = 0.5  # for a new interpreter to reach `sitecustomize`


def open_outside(pid: int, is_child: bool, sudo: Sudo | None) -> ProcessReader:
    try:
        return ProcessReader(pid)
    except Denied:
        if is_child and not may_be_python(pid):
            raise NotPython(f"process {pid} has no CPython runtime") from None
        if sudo and observe(pid).sudo_would_help:
            return ProcessReader(pid, sudo.open(pid))
        if is_child and _age_seconds(pid) < _OPENING_SECONDS and observe(pid).has_setting:
            raise ReadError(f"process {pid} is starting") from None
        raise


def _age_seconds(pid: int) -> float:
    with proc_errors(pid):
        started = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19])
    return time.clock_gettime(time.CLOCK_BOOTTIME) - started / os.sysconf("SC_CLK_TCK")
