"""The limits of the control group that the agent and the job run in, as in a pod, and how much is used.

A limit may be set on any ancestor of a process's own group. The tightest one counts, and use is that group's.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_V2 = ""  # in place of a controller's name, as in /proc/self/cgroup


class CpuGroup(NamedTuple):
    cores: float = 0.0  # 0: no limit below the machine's
    used_seconds: float = 0.0  # this and the rest count from the group's start
    periods: int = 0  # of the quota, in which the group had work
    throttled_periods: int = 0


class MemoryGroup(NamedTuple):
    limit: int = 0  # 0: none below the machine's
    used: int = 0  # without the file cache that the kernel drops first, as Kubernetes counts it


class Cgroups:
    def __init__(self, root: Path = Path("/")) -> None:
        self._mounts: dict[str, Path] = {}  # by controller
        self._paths: dict[str, PurePosixPath] = {}  # of our own group, below the mount
        own: dict[str, PurePosixPath] = {}
        for line in _text(root / "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            own |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
        for line in _text(root / "proc/self/mountinfo").splitlines():
            fields = line.split()
            mounted, at, kind, options = fields[3], fields[4], fields[-3], fields[-1]
            for controller in {"cgroup": options.split(","), "cgroup2": [_V2]}.get(kind, ()):
                if controller in own and own[controller].is_relative_to(mounted):
                    self._mounts[controller] = root / at.lstrip("/")
                    self._paths[controller] = own[controller].relative_to(mounted)

    def cpu(self, machine_cores: float) -> CpuGroup:
        quota, quota_path = self._tightest("cpu", _quota_cores, machine_cores)
        pinned, pinned_path = self._tightest("cpuset", _pinned_cores, quota or machine_cores)
        if not (quota or pinned):
            return CpuGroup()
        counts = _counts(self._mount("cpu") / quota_path / "cpu.stat") if quota else {}
        folder = self._mount("cpuacct") / (pinned_path if pinned else quota_path)
        used = (
            _number(folder / "cpuacct.usage") / 1e9 or _counts(folder / "cpu.stat").get("usage_usec", 0) / 1e6
        )
        return CpuGroup(pinned or quota, used, counts.get("nr_periods", 0), counts.get("nr_throttled", 0))

    def memory(self, machine_bytes: int) -> MemoryGroup:
        limit, path = self._tightest("memory", _memory_limit, machine_bytes)
        if not limit:
            return MemoryGroup()
        folder = self._mount("memory") / path
        used = _number(folder / "memory.current") or _number(folder / "memory.usage_in_bytes")
        counts = _counts(folder / "memory.stat")
        cache = counts.get("total_inactive_file", counts.get("inactive_file", 0))
        return MemoryGroup(int(limit), max(used - cache, 0))

    def _mount(self, controller: str) -> Path:
        return self._mounts.get(controller) or self._mounts.get(_V2) or next(iter(self._mounts.values()))

    def _tightest(
        self, controller: str, limit_of: Callable[[Path], float], below: float
    ) -> tuple[float, PurePosixPath]:
        """The limit, or 0, and the outermost group that has it."""
        key = controller if controller in self._mounts else _V2
        tightest = 0.0, PurePosixPath()
        if own := self._paths.get(key):
            for path in reversed([own, *own.parents]):
                if 0 < (limit := limit_of(self._mounts[key] / path)) < (tightest[0] or below):
                    tightest = limit, path
        return tightest


def _quota_cores(folder: Path) -> float:
    words = _text(folder / "cpu.max") or _text(folder / "cpu.cfs_quota_us") + _text(
        folder / "cpu.cfs_period_us"
    )
    numbers = [int(word) for word in words.split() if word.isdigit()]  # no quota reads "max" or "-1"
    return numbers[0] / numbers[1] if len(numbers) == 2 else 0.0


def _pinned_cores(folder: Path) -> float:
    listed = _text(folder / "cpuset.cpus.effective") or _text(folder / "cpuset.effective_cpus")
    ranges = [part.split("-") for part in listed.strip().split(",") if part]
    return sum(int(ends[-1]) - int(ends[0]) + 1 for ends in ranges)


def _memory_limit(folder: Path) -> float:
    return _number(folder / "memory.max") or _number(folder / "memory.limit_in_bytes")


def _counts(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, _text(file).splitlines())}


def _number(file: Path) -> int:
    text = _text(file).strip()
    return int(text) if text.isdigit() else 0


def _text(file: Path) -> str:
    """Empty where the system, or this version of control groups, has no such file."""
    try:
        return file.read_text(errors="surrogateescape")
    except OSError:
        return ""
