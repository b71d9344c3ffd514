"""The files are laid out as the kernel has them, for each way in which a container can see its group."""

import psutil
import pytest

from rayflame_workers.meters.cgroup import Cgroups, CpuGroup, MemoryGroup
from rayflame_workers.meters.cpu import NodeMeter

GIB = 2**30
V2_MOUNT = "31 23 0:26 / /sys/fs/cgroup rw,nosuid shared:9 - cgroup2 cgroup2 rw,nsdelegate"
POD = "/kubepods/burstable/pod1/c1"


def v2(folder):
    files = {
        "cpu.max": "150000 100000",
        "cpu.stat": "usage_usec 7000000\nnr_periods 50\nnr_throttled 40\nthrottled_usec 9000000",
        "memory.max": 4 * GIB,
        "memory.current": 3 * GIB,
        "memory.stat": f"anon 1\ninactive_file {GIB}",
    }
    return {f"sys/fs/cgroup{folder}/{name}": text for name, text in files.items()}


def v1(cpu, cpuacct):
    files = {
        f"{cpu}/cpu.cfs_quota_us": 150000,
        f"{cpu}/cpu.cfs_period_us": 100000,
        f"{cpu}/cpu.stat": "nr_periods 50\nnr_throttled 40\nthrottled_time 9000000000",
        f"{cpuacct}/cpuacct.usage": 7 * 10**9,
        "memory/memory.limit_in_bytes": 4 * GIB,
        "memory/memory.usage_in_bytes": 3 * GIB,
        "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIB}",
    }
    controllers = dict.fromkeys([cpu, cpuacct, "memory"])
    mounts = [f"40 30 0:33 {POD} /sys/fs/cgroup/{name} ro - cgroup cgroup rw,{name}" for name in controllers]
    return {f"sys/fs/cgroup/{name}": text for name, text in files.items()} | {
        "proc/self/cgroup": "\n".join([*(f"3:{name}:{POD}" for name in controllers), "0::/"]),
        "proc/self/mountinfo": "\n".join([*mounts, V2_MOUNT.replace("/cgroup ", "/cgroup/unified ")]),
    }


def in_v2(path, files):
    return {"proc/self/cgroup": f"0::{path}", "proc/self/mountinfo": V2_MOUNT, **files}


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return Cgroups(root)


PODS = {
    "v2, own namespace": in_v2("/", v2("")),
    "v2, the host's namespace": in_v2(POD, v2(POD)),
    "v2, limited by an ancestor": in_v2(
        "/ray/workers",
        v2("") | {"sys/fs/cgroup/ray/cpu.max": "max 100000", "sys/fs/cgroup/ray/workers/memory.max": 9 * GIB},
    ),
    "v1": v1("cpu,cpuacct", "cpu,cpuacct"),
    "v1, mounted apart": v1("cpu", "cpuacct"),
}


@pytest.mark.parametrize("pod", PODS)
def test_a_pods_limits_use_and_throttling(tmp_path, pod):
    cgroups = lay_out(tmp_path, PODS[pod])
    assert cgroups.cpu(64) == CpuGroup(1.5, 7.0, 50, 40)
    assert cgroups.memory(256 * GIB) == MemoryGroup(4 * GIB, 2 * GIB)


def test_pinned_cores_are_a_limit_too(tmp_path):
    pinned = {"sys/fs/cgroup/cpu.max": "max 100000", "sys/fs/cgroup/cpuset.cpus.effective": "2-4,9"}
    assert lay_out(tmp_path, in_v2("/", v2("") | pinned)).cpu(64) == CpuGroup(4, 7.0)


@pytest.mark.parametrize(
    "files",
    [
        {},
        in_v2("/", v2("")),
        PODS["v1"] | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": -1},
        in_v2("/../elsewhere", {}),
    ],
)
def test_a_limit_that_is_missing_or_above_the_machines_is_none(tmp_path, files):
    cgroups = lay_out(tmp_path, files)
    assert (cgroups.cpu(1), cgroups.memory(GIB)) == (CpuGroup(), MemoryGroup())


def test_a_stretch_has_the_groups_figures_since_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "cpu_count", lambda: 64)
    meter = NodeMeter(lay_out(tmp_path, in_v2("/", v2("") | {"sys/fs/cgroup/memory.max": GIB // 4})))
    lay_out(tmp_path, {"sys/fs/cgroup/cpu.stat": "usage_usec 10000000\nnr_periods 70\nnr_throttled 59"})
    usage = meter.take(2.0)
    assert (usage.cores, usage.cpu_limit, usage.group_cpu, usage.memory_limit) == (64, 1.5, 3.0, GIB // 4)
    assert (usage.quota_periods, usage.throttled_periods) == (20, 19)
