"""Who held each GPU, by Ray's assignment, and how busy it was meanwhile."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array
from coordinator.profile.model import ProfileData, Track
from rayflame_workers.gauges import GPU_BUSY, GPU_HELD, GPU_MEMORY, Gauge


class Holding(NamedTuple):
    """One executor's hold on one device whose load is known."""

    node_id: str
    device: Gauge
    label: str
    tracks: list[Track]
    bucket_seconds: float
    loads: Array  # from 0 to 1, for each bucket of the window. NaN where it was not held, or is not known

    @property
    def seconds(self) -> float:
        return int((~np.isnan(self.loads)).sum()) * self.bucket_seconds

    @property
    def load(self) -> float:
        return float(np.nanmean(self.loads))

    def loads_at(self, times: Array) -> Array:
        return np.take(self.loads, (times // self.bucket_seconds).astype(np.int64), mode="clip")


def holdings_of(profile: ProfileData) -> Iterator[Holding]:
    gauges, bucket = profile.gauges, profile.bucket_seconds
    busy = {(each.node_id, each.gauge.device): each for each in gauges.curves(GPU_BUSY, bucket)}
    tracks: dict[tuple[str, int], list[Track]] = defaultdict(list)
    for track in profile.owners.tracks if busy else ():
        tracks[track.node_id, track.pid].append(track)
    for held in gauges.curves(GPU_HELD, bucket):
        if device := busy.get((held.node_id, held.gauge.device)):
            loads = np.full(round(max(held.times[-1], device.times[-1]) / bucket) + 2, np.nan)
            is_held = np.isin(device.times, held.times[held.high > 0])
            loads[(device.times[is_held] / bucket).round().astype(np.int64)] = device.last[is_held] / 100
            label = _holder_name(held.gauge)
            yield Holding(
                held.node_id, device.gauge, label, tracks[held.node_id, held.gauge.pid], bucket, loads
            )


class Gpu(NamedTuple):
    """One device over the window. A figure that NVML does not give for it is None."""

    device: int  # NVML's index
    name: str
    utilisation: float | None  # the mean, from 0 to 1
    memory_peak: int | None
    memory_total: int | None
    holders: list[str]


def gpus_of(profile: ProfileData) -> dict[str, list[Gpu]]:
    """By node."""
    busy, memory = (
        {
            (each.node_id, each.gauge.device): each
            for each in profile.gauges.curves(kind, profile.bucket_seconds)
        }
        for kind in (GPU_BUSY, GPU_MEMORY)
    )
    holders = defaultdict(list)
    for held in profile.gauges.curves(GPU_HELD, profile.bucket_seconds):
        holders[held.node_id, held.gauge.device].append(_holder_name(held.gauge))
    found = defaultdict(list)
    for key, either in sorted((busy | memory).items()):
        load = float(busy[key].last.mean()) / 100 if key in busy else None
        peak, total = (
            (int(memory[key].high.max()), memory[key].gauge.total << 20) if key in memory else (None, None)
        )
        found[key[0]].append(Gpu(key[1], either.gauge.label, load, peak, total, holders[key]))
    return dict(found)


def _holder_name(held: Gauge) -> str:
    return held.label or f"worker {held.pid}"
