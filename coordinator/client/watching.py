"""The public calls of the watch. docs/watch.md describes them."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from coordinator.client.service import connect
from coordinator.remote.calls import CoordinatorCalls
from coordinator.report.profile import Profile
from coordinator.request.errors import TargetNotFound
from coordinator.request.watching import DEFAULT_WATCH_INTERVAL, Range, WatchRequest, parse_target

Moment = float | str | datetime | timedelta


@dataclass(frozen=True)
class Incident:
    """Something that went wrong in a job while the watch was on. Times are epoch seconds."""

    id: str
    kind: str  # stall, deadlock, unschedulable, slowdown, memory or worker_lost
    started: float
    ended: float | None  # None while it is open
    job_id: str
    message: str  # that of its profile's first finding
    profile_id: str | None

    def profile(self) -> Profile:
        """The minute before it was opened, and a closer look."""
        if self.profile_id is None:
            raise TargetNotFound(f"Incident {self.id} has no profile. Use look_back for its time.")
        return connect()._result(self.profile_id)

    def __str__(self) -> str:
        return f"{self.kind} in job {self.job_id}: {self.message}"


def watch(interval: float = DEFAULT_WATCH_INTERVAL, *, job_id: Any = None, notify: str | None = None) -> None:
    """Samples every job, or one, until `unwatch()`. `notify` is a webhook's URL, which is told of incidents.

    A second call sets `interval` and `job_id` anew. It keeps the URL, unless `notify` is another or "".
    """
    request = WatchRequest(interval, job_id, notify)
    for problem in connect()._ask(CoordinatorCalls.watch, request)["problems"]:
        warnings.warn(problem["message"], RuntimeWarning, stacklevel=2)


def unwatch() -> None:
    """Ends the watch. What it has stored stays."""
    connect()._ask(CoordinatorCalls.unwatch)


def look_back(since: Moment, until: Moment | None = None, target: Any = None) -> Profile:
    """A profile of a range that was watched. Times are epoch seconds, datetimes, ISO text, or ages as "10m".

    `target` is a job, a vertex, tasks, an actor, a worker or a node.
    """
    span, chosen = Range.of(since, until), parse_target(target)
    service = connect()
    return service._result(service._ask(CoordinatorCalls.look_back, span, chosen)["id"])


def incidents() -> list[Incident]:
    """Newest first."""
    return [Incident(**each) for each in connect()._ask(CoordinatorCalls.incidents)]
