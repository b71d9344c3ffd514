"""Which subtasks can fairly be compared. Shared by `straggler` and `stuck`."""

from __future__ import annotations

from collections.abc import Collection
from functools import cached_property

import numpy as np

from coordinator.findings.activity import Activities, Activity
from coordinator.findings.survey import Survey
from coordinator.profile.columns import Array
from coordinator.profile.model import ProfileData

LEAST_SAMPLES = 10
_OVERLAP = 0.7
_UNEXPLAINED = 0.25  # of the window
_SAME_AGE = 0.05
_WORKER_START_SECONDS = 1.5


def most_outliers(peers: int) -> int:
    """Beyond a quarter they are a second kind of work, not exceptions."""
    return max(1, peers // 4)


def listed(activities: Collection[Activity]) -> str:
    first = sorted(activities, key=lambda each: each.subtask.index)[:3]
    more = len(activities) - len(first)
    return ", ".join(each.name for each in first) + f" and {more:,} more" * bool(more)


class Team:
    """Subtasks of one vertex that are compared. A part of it is a mask over `members`."""

    def __init__(self, survey: Survey, members: Activities) -> None:
        self.survey = survey
        self.members = members
        self.samples = members.figures.samples
        self.only_places = members.figures.only_place

    def __len__(self) -> int:
        return len(self.members)

    def part(self, mask: Array) -> list[Activity]:
        return list(self.members.where(mask))

    def may_be_a_phase(self, odd: Activity, peers: Array, excess: float) -> bool:
        """Whether `odd` could spend that much more of the window somewhere just for its age."""
        began = _began(self.survey.profile, odd)
        if began is None:
            return False
        if 2 * peers.sum() < len(odd.vertex.subtasks) - 1:
            return True  # most came and went, so these few are together by chance
        offsets = np.sort(np.abs(self._beginnings[peers & ~np.isnan(self._beginnings)] - began))
        if 2 * len(offsets) < peers.sum():
            return False
        typical = offsets[(len(offsets) - 1) // 2]
        if typical <= _SAME_AGE * (odd.end - began):
            return False
        started_together = typical <= max(_OVERLAP * odd.seconds, _WORKER_START_SECONDS)
        return not started_together or bool(excess - offsets[0] / odd.seconds < _UNEXPLAINED)

    @cached_property
    def _beginnings(self) -> Array:
        return np.array([_began(self.survey.profile, each) for each in self.members], float)


def side_by_side(activities: Activities) -> Activities:
    """Those that were there for the same stretch of the window, or none if most came and went."""
    sampled, nobody = activities.where(activities.figures.samples >= LEAST_SAMPLES), activities.where([])
    if len(sampled) < 2:
        return nobody
    starts, ends = sampled.figures.start, sampled.figures.end
    start, end = np.quantile(starts, 0.5, method="lower"), np.quantile(ends, 0.5, method="higher")
    shared, either = (
        np.minimum(ends, end) - np.maximum(starts, start),
        np.maximum(ends, end) - np.minimum(starts, start),
    )
    together = sampled.where(shared >= _OVERLAP * either)
    return together if len(together) >= max(2, 0.6 * len(sampled)) else nobody


def _began(profile: ProfileData, activity: Activity) -> float | None:
    """Seconds into the window at which its main call began. None for an actor that takes many calls."""
    call_seconds = activity.call_seconds
    longest = max(call_seconds, default=0.0)
    if 2 * longest <= activity.seconds:
        return None
    started = activity.subtask.attempts[call_seconds.index(longest)].started
    return activity.start if started is None else started - profile.started
