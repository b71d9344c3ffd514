"""Which subtasks can fairly be compared. Shared by `straggler` and `stuck`."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from statistics import median_high, median_low

from coordinator.findings.survey import Activity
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


def side_by_side(activities: Sequence[Activity]) -> list[Activity]:
    """Those that were there for the same stretch of the window, or none if most came and went."""
    sampled = [each for each in activities if each.samples >= LEAST_SAMPLES]
    if len(sampled) < 2:
        return []
    start, end = median_low(each.start for each in sampled), median_high(each.end for each in sampled)
    together = [
        each
        for each in sampled
        if min(each.end, end) - max(each.start, start)
        >= _OVERLAP * (max(each.end, end) - min(each.start, start))
    ]
    return together if len(together) >= max(2, 0.6 * len(sampled)) else []


def may_be_a_phase(profile: ProfileData, odd: Activity, peers: Sequence[Activity], excess: float) -> bool:
    """Whether `odd` could spend that much more of the window somewhere just for its age."""
    began = _began(profile, odd)
    if began is None:
        return False
    if 2 * len(peers) < len(odd.vertex.subtasks) - 1:
        return True  # most came and went, so these few are together by chance
    offsets = [abs(start - began) for peer in peers if (start := _began(profile, peer)) is not None]
    if 2 * len(offsets) < len(peers):
        return False
    typical = median_low(offsets)
    if typical <= _SAME_AGE * (odd.end - began):
        return False
    started_together = typical <= max(_OVERLAP * odd.seconds, _WORKER_START_SECONDS)
    return not started_together or excess - min(offsets) / odd.seconds < _UNEXPLAINED


def _began(profile: ProfileData, activity: Activity) -> float | None:
    """Seconds into the window at which its main call began. None for an actor that takes many calls."""
    longest = max(activity.call_seconds, default=0.0)
    if 2 * longest <= activity.seconds:
        return None
    started = activity.subtask.attempts[activity.call_seconds.index(longest)].started
    return activity.start if started is None else started - profile.started
