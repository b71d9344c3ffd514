"""The cluster's timeline. Each stretch is stored with its outline, so that drawing one reads no samples."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from coordinator.head.history.stretch import Lapse, Stretch, ceil_to, floor_to, joined_lapses, unwatched
from coordinator.profile.columns import Array
from rayflame_workers.protocol import AWAITING, ON_CPU, SLOT_SECONDS

Outline = dict[str, Any]
_SERIES = ("present", "on_cpu")


def outline(stretch: Stretch) -> Outline:
    """For each job, the milliseconds of its threads in each time bucket."""
    bucket = stretch.bucket_seconds
    origin = floor_to(stretch.start, bucket)
    size = math.floor((stretch.end - origin) / bucket) + 1
    sums: dict[str, Array] = defaultdict(lambda: np.zeros((len(_SERIES), size)))
    for segment in stretch.segments:
        rows, jobs = segment.columns.rows, [(t.work.kind != "ray") * t.work.job_id for t in segment.tracks]
        steps = np.minimum((segment.start - origin + rows.slot * SLOT_SECONDS) // bucket, size - 1).astype(
            int
        )
        for job_id in filter(None, set(jobs)):
            is_own = np.repeat([each == job_id for each in jobs], segment.columns.sizes)
            present = rows.micros * (is_own & (rows.state & AWAITING == 0))
            sums[job_id] += [np.bincount(steps, m, size) for m in (present, present * (rows.state & ON_CPU))]
    return {
        "start": origin,
        "bucket_seconds": bucket,
        "watched": list(stretch.watched),
        "lapses": [each._asdict() for each in stretch.lapses],
        "jobs": {
            key: {"name": stretch.jobs.get(key, "")}
            | dict(zip(_SERIES, np.round(own / 1000).astype(int).tolist(), strict=True))
            for key, own in sums.items()
        },
    }


def draw(outlines: Sequence[Outline], since: float, until: float, points: int) -> dict[str, Any]:
    """A job's series are its threads in each step, on average."""
    coarsest = max((each["bucket_seconds"] for each in outlines), default=SLOT_SECONDS)
    step = ceil_to(max((until - since) / points, SLOT_SECONDS), coarsest)
    start = floor_to(since, step)
    size = max(math.ceil((until - start) / step), 1)
    sums: dict[str, Array] = defaultdict(lambda: np.zeros((len(_SERIES), size)))
    names: dict[str, str] = {}
    for each in outlines:
        for job_id, job in each["jobs"].items():
            steps = (each["start"] + np.arange(len(job["present"])) * each["bucket_seconds"] - start) // step
            inside = (steps >= 0) & (steps < size)
            at = steps[inside].astype(int)
            sums[job_id] += [np.bincount(at, np.array(job[name])[inside], size) for name in _SERIES]
            names[job_id] = job["name"] or names.get(job_id, "")
    lapses = joined_lapses(
        Lapse(*map(lapse.get, Lapse._fields)) for each in outlines for lapse in each["lapses"]
    )
    gaps = unwatched((span for each in outlines for span in each["watched"]), start, until)
    gaps += [each for each in lapses if min(each.end, until) - max(each.start, start) > SLOT_SECONDS]
    return {
        "start": start,
        "end": until,
        "step": step,
        "jobs": [
            {"job_id": key, "name": names[key]}
            | dict(zip(_SERIES, np.round(own / step / 1000, 3).tolist(), strict=True))
            for key, own in sorted(sums.items())
            if own.any()
        ],
        "gaps": [each._asdict() for each in sorted(gaps, key=lambda each: each.start)],
    }
