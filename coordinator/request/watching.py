"""The requests that concern the watch. Like the others, they normalise themselves."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from yarl import URL

from coordinator.request import limits, parsing
from coordinator.request.messages import ProfileCluster, ProfileExecutor, ProfileTask, dump_request

DEFAULT_WATCH_INTERVAL = 0.1
_LONGEST_URL = 4000


@dataclass(frozen=True)
class WatchRequest:
    interval: float = DEFAULT_WATCH_INTERVAL
    job_id: Any = None
    notify: str | None = field(default=None, repr=False)  # None keeps the one in force, and "" removes it

    def __post_init__(self) -> None:
        interval, (least, most) = (
            parsing.parse_seconds("interval", self.interval),
            limits.WATCH_INTERVAL_SECONDS,
        )
        if not least <= interval <= most:
            raise parsing.refuse("interval", f"from {least:g} s to {most:g} s", self.interval)
        object.__setattr__(self, "interval", interval)
        object.__setattr__(self, "job_id", ProfileCluster(job_id=self.job_id).job_id)
        object.__setattr__(self, "notify", None if self.notify is None else _parse_url(self.notify))


class Range(NamedTuple):
    """Epoch seconds, or at most 0 for so many seconds ago."""

    since: float
    until: float = 0.0

    @classmethod
    def of(cls, since: object, until: object = None) -> Range:
        last = 0.0 if until is None else parsing.parse_moment("until", until)
        return cls(parsing.parse_moment("since", since), last)

    def at(self, now: float) -> tuple[float, float]:
        since, until = (each if each > 0 else now + each for each in self)
        if since >= min(until, now):
            problem = "lies in the future" if since > now else "must be before until"
            raise ValueError(f"since {problem}. Without an offset, a time is read in the caller's time zone.")
        return since, min(until, now)


Target = str | tuple[str, ...] | None


def parse_target(target: object) -> Target:
    """Ids, or a name. What they stand for is looked up in the store, since Ray may have forgotten it."""
    try:
        request = dump_request(target.hex() if isinstance(target, ray.JobID) else target)
    except ValueError as error:
        raise ValueError(str(error).replace("task_id", "target", 1)) from None
    found: Target = None
    if isinstance(request, ProfileTask):
        found = request.task_id
    elif isinstance(request, ProfileExecutor):
        found = request.executor
    return found


def _parse_url(value: object) -> str:
    """The URL is a secret, so no refusal repeats it."""
    if isinstance(value, str | URL) and len(text := str(value).strip().strip("'\"")) <= _LONGEST_URL:
        try:
            url = URL(text)
            if not text or (url.scheme in ("http", "https") and url.host and url.port and text.isprintable()):
                return text
        except (ValueError, UnicodeError):
            pass
    raise ValueError(f"notify must be an http:// or https:// URL of at most {_LONGEST_URL:,} characters.")
