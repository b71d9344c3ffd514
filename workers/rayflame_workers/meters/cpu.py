"""The operating system's figures for a machine and for a process."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import psutil

from rayflame_workers.meters.cgroup import Cgroups
from rayflame_workers.protocol import NodeUsage
from rayflame_workers.ray_private.stock import Monitor

_KERNEL_TICK_SECONDS = 0.01  # the kernel's figures are no finer
_CPU_KINDS = (
    ("user", "nice"),  # Ray's workers are niced
    ("system",),
    ("iowait",),
    ("irq", "softirq"),
    ("steal",),
    ("idle",),
)
_NO_MONITOR = Monitor()
_own_cgroups = cache(Cgroups)


class NodeMeter:
    def __init__(self, cgroups: Cgroups | None = None) -> None:
        self._cgroups = cgroups or _own_cgroups()
        self._cores = psutil.cpu_count() or 1
        self._last = self._counters()
        self._group = self._cgroups.cpu(self._cores)

    def take(self, elapsed: float, monitor: Monitor = _NO_MONITOR) -> NodeUsage:
        """The figures since the last call."""
        before, self._last = self._last, self._counters()
        seconds, received, sent, *cpu = _growth(self._last, before)
        group_before, self._group = self._group, self._cgroups.cpu(self._cores)
        if group_before.cores != self._group.cores:  # the counts may be of another group
            group_before = self._group
        memory = psutil.virtual_memory()
        machine = (self._cores, *cpu, memory.total - memory.available, memory.total, int(received), int(sent))
        group = (self._group.cores, *_growth(self._group[1:], group_before[1:]))
        limit, used = self._cgroups.memory(memory.total)
        kills_at = monitor.kills_at(limit or memory.total)
        return NodeUsage._make((elapsed, seconds, *machine, *group, limit, used, kills_at))

    @staticmethod
    def _counters() -> list[float]:
        times, network = psutil.cpu_times(), psutil.net_io_counters()
        cpu = [sum(getattr(times, field, 0.0) for field in fields) for fields in _CPU_KINDS]
        traffic = (network.bytes_recv, network.bytes_sent) if network else (0, 0)
        return [time.monotonic(), *traffic, *cpu]


def _growth(new: Sequence[float], old: Sequence[float]) -> list[float]:
    return [max(after - before, 0) for after, before in zip(new, old, strict=True)]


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
