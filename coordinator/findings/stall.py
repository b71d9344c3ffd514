"""`stall`: work that repeats stood still for once, and then went on.

A phase looks the same but for one thing: after a stall, the subtask does again what it did before.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from coordinator.findings.activity import Activity
from coordinator.findings.finding import Finding
from coordinator.findings.survey import Survey
from coordinator.profile.columns import total
from coordinator.profile.model import numbers_of
from coordinator.profile.places import Place, Wait
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.wording import doing
from coordinator.profile.wording import duration
from rayflame_workers import protocol
from rayflame_workers.ray_private import names

_LEAST_SECONDS = 1.5
_STILL = 0.9  # of a time bucket's samples
_RARE = 0.1  # of the subtask's other time
_LEAST_SAMPLES = 3  # before it and after it
_REPEATED = 0.25  # of the time before it, or after it
_FEW = 1000


def find(survey: Survey) -> Iterator[Finding]:
    return filter(None, (_stood(survey, each, least_seconds(survey)) for each in candidates(survey)))


def least_seconds(survey: Survey) -> float:
    return max(_LEAST_SECONDS, 10 * survey.profile.interval)


def candidates(survey: Survey) -> Iterator[Activity]:
    """Of a large vertex, only those that had a fair part of that time of the critical path to themselves."""
    ends, owners, least = critical_path(survey.profile).flow.ends, survey.owners, least_seconds(survey)
    micros = np.bincount(owners.subtask[ends.track], ends.micros, len(owners.subtasks))
    for activities in survey.activities.values():
        counts = (len(activities) <= _FEW) | (micros[activities.numbers] >= least * 5e5)
        yield from activities.where((activities.figures.seconds >= least) & counts)


def _stood(survey: Survey, activity: Activity, least: float) -> Finding | None:
    profile, buckets = survey.profile, _by_bucket(survey, activity)
    runs = [
        (place, list(run))
        for place, run in groupby(range(max(buckets, default=0) + 1), lambda at: _still_at(buckets[at]))
    ]
    long_runs = [(place, run) for place, run in runs if place and len(run) * profile.bucket_seconds >= least]
    for place, run in long_runs:
        before, after = (
            sum((counts for at, counts in buckets.items() if is_outside(at)), Counter[Place]())
            for is_outside in (run[0].__gt__, run[-1].__lt__)
        )
        edges = buckets[run[0] - 1][place] + buckets[run[-1] + 1][place]
        elsewhere = before + after
        if place.waits_for() >= Wait.INPUT or place.imports or _is_left_to_ray(activity, place):
            continue
        if not _goes_on(before, after, place) or elsewhere[place] - edges > _RARE * elsewhere.total():
            continue
        seconds = (sum(buckets[at][place] for at in run) + edges) * activity.seconds / activity.samples
        began = run[0] * profile.bucket_seconds
        message = (
            f"{activity.name} stood for {duration(seconds)} in {place.chain}, from {began:.1f} s into the"
            f" window, and then went on as before.{cause_at(activity, place)}"
        )
        return activity.finding("stall", place, place.path[-1], message, seconds=seconds, began=began)
    return None


def _by_bucket(survey: Survey, activity: Activity) -> dict[int, Counter[Place]]:
    """The samples of its own threads in the user's code."""
    profile, places = survey.profile, survey.places
    buckets: dict[int, Counter[Place]] = defaultdict(Counter)
    own = numbers_of([track for track in activity.subtask.tracks if track.role == "task"])
    for _, rows in profile.columns.chunks(own):
        rows = rows.at(places.are_own[rows.stack] & (rows.state & protocol.AWAITING == 0))
        times = (rows.slot * protocol.SLOT_SECONDS // profile.bucket_seconds).astype(np.int64)
        keys, which = np.unique(times * len(places.all) + places.numbers[rows.stack], return_inverse=True)
        for key, samples in zip(keys.tolist(), total(which, rows.samples, len(keys)).tolist(), strict=True):
            buckets[key // len(places.all)][places.all[key % len(places.all)]] += samples
    return buckets


def _is_left_to_ray(activity: Activity, place: Place) -> bool:
    """Such as a dataset's run, or a flood of submissions. Only a rank's report is a step like any other."""
    return place.called_file.startswith(names.PACKAGE) and activity.vertex.kind not in ("train", "tune")


def _goes_on(before: Counter[Place], after: Counter[Place], place: Place) -> bool:
    """A script that logs a line before and after a phase does not repeat itself."""

    def step(at: Place) -> object:
        return at if at.frame == place.frame else at.frame

    repeated = {*map(step, before)} & {*map(step, after)} - {place}
    sides = [
        (sum(count for at, count in side.items() if step(at) in repeated and not at.imports), side.total())
        for side in (before, after)
    ]
    return all(count >= _LEAST_SAMPLES for count, _ in sides) and any(
        count >= _REPEATED * whole for count, whole in sides
    )


def _still_at(samples: Counter[Place]) -> Place | None:
    return next((place for place, count in samples.most_common(1) if count >= _STILL * samples.total()), None)


def cause_at(activity: Activity, place: Place) -> str:
    """A sentence with a space before it, if it is known what the subtask waits for there."""
    waits, places = activity.sums.profile.columns.waits, activity.sums.places
    seen = Counter(
        doing(waits[wait])
        for rows in (track.rows for track in activity.subtask.tracks)
        for stack, wait in zip(rows.stack.tolist(), rows.wait.tolist(), strict=True)
        if places[stack] is place
    )
    [(state, _)] = seen.most_common(1)
    return f" There it {state}." * bool(state)
