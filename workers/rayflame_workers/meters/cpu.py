"""The operating system's figures for a machine and for a process."""

from __future__ import annotations

import math
import os
import time
from pathlib import Path

import psutil

from rayflame_workers.protocol import NodeUsage

_KERNEL_TICK_SECONDS = 0.01  # the kernel's figures are no finer
_CPU_KINDS = (
    ("user", "nice"),  # Ray's workers are niced
    ("system",),
    ("iowait",),
    ("irq", "softirq"),
    ("steal",),
    ("idle",),
)


class NodeMeter:
    def __init__(self) -> None:
        self._last = self._counters()

    def take(self, elapsed: float) -> NodeUsage:
        """The figures since the last call."""
        before, self._last = self._last, self._counters()
        seconds, received, sent, *cpu = (
            max(new - old, 0) for new, old in zip(self._last, before, strict=True)
        )
        memory = psutil.virtual_memory()
        used = memory.total - memory.available
        cores = psutil.cpu_count() or 1
        rest = (used, memory.total, int(received), int(sent), *NodeUsage._field_defaults.values())
        return NodeUsage._make((elapsed, seconds, cores, *cpu, *rest))

    @staticmethod
    def _counters() -> list[float]:
        times, network = psutil.cpu_times(), psutil.net_io_counters()
        cpu = [sum(getattr(times, field, 0.0) for field in fields) for fields in _CPU_KINDS]
        traffic = (network.bytes_recv, network.bytes_sent) if network else (0, 0)
        return [time.monotonic(), *traffic, *cpu]


class KernelShare:
    """The part of a process's recent CPU time that was spent in the kernel.

    The scheduler's exact clock, which each sample reads, does not tell the two apart.
    """

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._share = self._user = self._system = 0.0
        self.take(math.inf)

    def take(self, cpu_seconds: float) -> float:
        """`cpu_seconds` is about what the process has used since the last call."""
        if cpu_seconds < _KERNEL_TICK_SECONDS:
            return self._share
        try:
            times = psutil.Process(self._pid).cpu_times()
        except psutil.Error:
            return self._share
        user, system = times.user - self._user, times.system - self._system
        if user + system > 0:
            self._share = system / (user + system)
        self._user, self._system = times.user, times.system
        return self._share


def started_at(pid: int, tid: int) -> float | None:
    """When a thread began, in epoch seconds, up to 10 ms early. None if it is gone, or without /proc."""
    try:
        fields = Path(f"/proc/{pid}/task/{tid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    age = time.clock_gettime(time.CLOCK_BOOTTIME) - int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return time.time() - age
