"""Which incidents are open. Free of I/O. One cause makes one incident, so an open one covers its symptoms."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

from coordinator.head.watch.detector import Anchor

_HANGS = ("deadlock", "stall")
# A job gets no incident of a kind while it has an open one of these.
_COVERED_BY = {
    "deadlock": _HANGS,
    "stall": (*_HANGS, "unschedulable", "worker_lost"),
    "unschedulable": (*_HANGS, "unschedulable", "worker_lost"),
    "slowdown": (*_HANGS, "slowdown", "worker_lost", "memory"),
    "memory": ("memory",),
    "worker_lost": ("worker_lost",),
}


@dataclass
class Incident:
    kind: str
    job_id: str
    started: float
    message: str
    profile_id: str | None = None
    anchor: Anchor = field(default_factory=Anchor)
    ended: float | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    def as_json(self) -> dict[str, object]:
        names = ("id", "kind", "started", "ended", "job_id", "message", "profile_id")
        return {name: getattr(self, name) for name in names}


def covering(incidents: Iterable[Incident], kind: str, job_id: str) -> Incident | None:
    return next(
        (each for each in incidents if each.job_id == job_id and each.kind in _COVERED_BY[kind]), None
    )
