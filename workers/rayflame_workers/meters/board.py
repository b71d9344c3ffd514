"""The gauges of a node as a whole, as of the latest survey. All rounds read the same board."""

from __future__ import annotations

from collections.abc import Sequence

from rayflame_workers.gauges import GPU_HELD, OBJECTS, SPILLED, STORE, WORKERS, Gauge
from rayflame_workers.meters.gpu import GpuMeter
from rayflame_workers.ray_private.records import WorkerRecord
from rayflame_workers.ray_private.stock import Monitor, Stock

_MANY_OBJECTS = 4  # every worker owns a few


class Board:
    def __init__(self, gpus: GpuMeter | None = None) -> None:
        self.monitor = Monitor()
        self.stock: Stock | None = None  # None while the raylet does not answer
        self._gpus = gpus

    def read(self, executors: Sequence[WorkerRecord]) -> dict[Gauge, int]:
        """Of the gauges that belong to an executor, those of `executors`."""
        values = dict(self._gpus.latest()) if self._gpus else {}
        if not (stock := self.stock):
            return values
        values[Gauge(STORE, total=stock.store_size >> 20)] = stock.store_bytes >> 20
        values[Gauge(SPILLED)] = stock.spilled_bytes >> 20
        values[Gauge(WORKERS)] = stock.worker_count
        jobs = {each.pid: each.job_id for each in executors}
        for pid, count in stock.owned_objects().items():
            if count >= _MANY_OBJECTS and pid in jobs:
                values[Gauge(OBJECTS, pid, pid, job_id=jobs[pid])] = count
        if self._gpus and self._gpus.devices:
            for pid, place, share in stock.gpu_shares():
                if pid in jobs and (device := self._gpus.device_at(place)) is not None:
                    values[Gauge(GPU_HELD, pid, pid, device, job_id=jobs[pid], total=100)] = round(
                        100 * share
                    )
        return values
