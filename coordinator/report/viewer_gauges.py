"""Memory and GPUs as the page shows them. `static/gauges.js` reads it."""

from __future__ import annotations

from typing import Any

import numpy as np

from coordinator.profile.devices import gpus_of
from coordinator.profile.gauges import Curve
from coordinator.profile.memory import Scales, room_of
from coordinator.profile.model import ProfileData
from rayflame_workers.gauges import GPU_BUSY, GPU_HELD

_MOST_POINTS = 60
_ALL_POINTS = 300_000  # in all curves together
_LEAST_POINTS = 6


def gauge_parts(profile: ProfileData) -> dict[str, Any]:
    """A curve is its start, the seconds of each value, and the values. A track leads to its executor's."""
    bucket, scales = profile.bucket_seconds, Scales(profile.gauges, profile.bucket_seconds)
    executors: dict[tuple[str, int] | None, int] = {None: 0}
    of_tracks = [
        executors.setdefault(scales.executor_of(each), len(executors)) for each in profile.owners.tracks
    ]
    most = min(max(_ALL_POINTS // len(executors), _LEAST_POINTS), _MOST_POINTS)
    held: dict[tuple[str, int] | None, list[int]] = {}
    for each in profile.gauges.curves(GPU_HELD, bucket):
        held.setdefault((each.node_id, each.gauge.pid), []).append(each.gauge.device)
    loads = {(each.node_id, each.gauge.device): each for each in profile.gauges.curves(GPU_BUSY, bucket)}
    return {
        "track_executors": of_tracks,
        "executors": [
            key
            and {"node": key[0], "gpus": held.get(key, []), **_memory(scales.of_executor(key), bucket, most)}
            for key in executors
        ],
        "rooms": {
            key: room_of(node.usage[-1])._asdict() for key, node in profile.nodes.items() if node.usage
        },
        "gpus": [
            {"node": node_id, **gpu._asdict(), "load": _load(loads.get((node_id, gpu.device)), bucket)}
            for node_id, gpus in profile.derived(gpus_of).items()
            for gpu in gpus
        ],
    }


def _memory(curve: Curve, bucket: float, most: int) -> dict[str, Any]:
    """In KiB."""
    firsts = np.arange(0, len(curve.times), step := -(-len(curve.times) // most))
    lows, highs = np.minimum.reduceat(curve.low, firsts), np.maximum.reduceat(curve.high, firsts)
    lasts = curve.last[np.r_[firsts[1:], len(curve.times)] - 1]
    columns = {"low": lows, "high": highs, "last": lasts}
    return {"start": float(curve.times[0]), "step": step * bucket} | {
        k: (v >> 10).tolist() for k, v in columns.items()
    }


def _load(curve: Curve | None, bucket: float) -> dict[str, Any] | None:
    if curve is None:
        return None
    firsts = np.arange(0, len(curve.times), step := -(-len(curve.times) // _MOST_POINTS))
    means = np.add.reduceat(curve.last, firsts) / np.diff(np.r_[firsts, len(curve.times)])
    return {
        "start": float(curve.times[0]),
        "step": step * bucket,
        "values": means.round().astype(int).tolist(),
    }
