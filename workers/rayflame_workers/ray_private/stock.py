"""What a raylet says of its node's object store, its workers and their GPUs, and when it kills for memory."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_GPU_RESOURCE = re.compile(r"GPU(_group_[0-9a-f]+)?")  # the second is a placement group's
_MONITOR_DEFAULTS = {
    "memory_usage_threshold": 0.95,
    "memory_monitor_refresh_ms": 250,
    "min_memory_free_bytes": -1,
}


class Stock:
    """One answer of a raylet. It is taken apart only when asked."""

    def __init__(self, reply: Any) -> None:
        self._workers = reply.core_workers_stats
        store = reply.store_stats
        self.worker_count: int = reply.num_workers
        self.store_bytes: int = store.object_store_bytes_used
        self.store_size: int = store.object_store_bytes_avail
        self.spilled_bytes: int = store.spilled_bytes_total

    def owned_objects(self) -> dict[int, int]:
        """By pid, at most so many in the store. Ray counts the owned and the stored ones apart."""
        return {each.pid: min(each.num_owned_objects, each.num_in_plasma) for each in self._workers}

    def gpu_shares(self) -> Iterator[tuple[int, int, float]]:
        """A pid, the place of a GPU among the raylet's own, and the part of it that the worker holds."""
        for each in self._workers:
            # A free worker still shows what its last task had.
            if each.num_running_tasks or each.actor_id.strip(b"\xff"):
                for name in filter(_GPU_RESOURCE.fullmatch, each.used_resources):
                    for part in each.used_resources[name].resource_slots:
                        yield each.pid, part.slot, part.allocation


class Monitor(NamedTuple):
    """The settings of Ray's memory monitor."""

    threshold: float = 0.0  # 0: it is off, or its settings are not known
    least_free_bytes: int = -1

    def kills_at(self, total_bytes: int) -> int:
        if not self.threshold:
            return 0
        by_bytes = total_bytes - self.least_free_bytes if self.least_free_bytes >= 0 else 0
        return max(int(total_bytes * self.threshold), by_bytes)


def monitor_of(system_config: str, environment: Mapping[str, str] = os.environ) -> Monitor:
    """A worker has its raylet's environment, and the cluster's configuration goes before that."""
    try:
        given = json.loads(system_config or "{}")
        threshold, refresh, least_free = (
            float(given.get(name, environment.get(f"RAY_{name}", default)))
            for name, default in _MONITOR_DEFAULTS.items()
        )
    except ValueError:
        return Monitor()
    return Monitor(threshold, int(least_free)) if refresh else Monitor()


def raylet_gpu_ids() -> list[str] | None:
    """Its `CUDA_VISIBLE_DEVICES`, which Ray overwrites in a worker. None: it has all devices, in order."""
    from ray._private.worker import global_worker

    ids: list[str] | None = global_worker.original_visible_accelerator_ids.get("GPU")
    return ids


def nvml() -> Any:
    """NVIDIA's own bindings, as Ray ships them."""
    from ray._private.thirdparty import pynvml

    return pynvml
