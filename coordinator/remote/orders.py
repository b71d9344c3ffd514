"""The watch's settings. Kept in the GCS, they outlive the coordinator and end with the cluster."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field, fields

from rayflame_workers.ray_private.cluster import Cluster

_KEY = "watch"


@dataclass(frozen=True)
class Orders:
    interval: float
    job_id: str | None
    since: float
    notify: str = field(default="", repr=False)


def read_orders(cluster: Cluster) -> Orders | None:
    """None while the watch is off."""
    saved = json.loads(cluster.recall(_KEY) or b"{}")
    return Orders(**{f.name: saved[f.name] for f in fields(Orders) if f.name in saved}) if saved else None


def write_orders(cluster: Cluster, orders: Orders | None) -> None:
    cluster.remember(_KEY, json.dumps(asdict(orders) if orders else {}).encode())
