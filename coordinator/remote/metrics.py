"""Counts and times the coordinator's operations, for `GET api/stats` and for the cluster's Prometheus."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from ray.util import metrics

_RECENT = 1024
_BOUNDARIES = [0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 600]

Publish = Callable[[str, float, bool], None]


@dataclass
class _Series:
    count: int = 0
    failures: int = 0
    mean: float = 0.0
    squares: float = 0.0  # of the distances from the mean, by Welford's method
    least: float = math.inf
    most: float = 0.0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT))


class Durations:
    def __init__(
        self, publish: Publish | None = None, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        self._series: dict[str, _Series] = {}
        self._publish = publish
        self._clock = clock
        self._lock = threading.Lock()

    @contextmanager
    def timed(self, operation: str) -> Iterator[None]:
        began, failed = self._clock(), True
        try:
            yield
            failed = False
        finally:
            self.add(operation, self._clock() - began, failed)

    def add(self, operation: str, seconds: float, failed: bool = False) -> None:
        with self._lock:
            series = self._series.get(operation) or self._series.setdefault(operation, _Series())
            series.count += 1
            series.failures += failed
            distance = seconds - series.mean
            series.mean += distance / series.count
            series.squares += distance * (seconds - series.mean)
            series.least, series.most = min(series.least, seconds), max(series.most, seconds)
            series.recent.append(seconds)
        if self._publish:
            self._publish(operation, seconds, failed)

    def report(self) -> dict[str, dict[str, float]]:
        """Seconds. The percentiles are of the latest 1,024."""
        with self._lock:
            return {operation: _figures(series) for operation, series in sorted(self._series.items())}


def _figures(series: _Series) -> dict[str, float]:
    recent = sorted(series.recent)
    return {
        "count": series.count,
        "failures": series.failures,
        "mean": series.mean,
        "deviation": math.sqrt(series.squares / series.count),
        "min": series.least,
        "max": series.most,
        **{f"p{rank}": recent[math.ceil(len(recent) * rank / 100) - 1] for rank in (50, 90, 99)},
    }


def published_durations() -> Durations:
    histogram = metrics.Histogram(
        "rayflame_operation_seconds",
        "Duration of rayflame's operations.",
        _BOUNDARIES,
        ("operation", "result"),
    )

    def publish(operation: str, seconds: float, failed: bool) -> None:
        histogram.observe(seconds, {"operation": operation, "result": "failed" if failed else "ok"})

    return Durations(publish)


class PublishedFigures:
    def __init__(self) -> None:
        self._levels = metrics.Gauge("rayflame_in_flight", "Pending requests, rounds and agents.", ("kind",))
        self._events = metrics.Counter(
            "rayflame_events", "Rounds, joins, expiries and dropped replies.", ("kind",)
        )
        self._published: dict[str, int] = {}
        self._incidents = metrics.Gauge("rayflame_open_incidents", "Open incidents.", ("kind", "job_id"))
        self._open: Counter[tuple[str, str]] = Counter()

    def update(self, levels: Mapping[str, int], totals: Mapping[str, int]) -> None:
        for kind, level in levels.items():
            self._levels.set(level, {"kind": kind})
        for kind, total in totals.items():
            if total > self._published.get(kind, 0):
                self._events.inc(total - self._published.get(kind, 0), {"kind": kind})
        self._published = dict(totals)

    def update_incidents(self, kinds_and_jobs: Iterable[tuple[str, str]]) -> None:
        """One that has ended is set to 0, which resolves its alert."""
        before, self._open = self._open, Counter(kinds_and_jobs)
        for kind, job_id in {*before, *self._open}:
            self._incidents.set(self._open[kind, job_id], {"kind": kind, "job_id": job_id})
