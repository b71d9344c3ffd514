"""`stuck`: of the many calls or coroutines that an actor has at once, one never comes back."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from statistics import median

from coordinator.findings.activity import Activity
from coordinator.findings.finding import Finding
from coordinator.findings.stall import candidates, cause_at, least_seconds
from coordinator.findings.survey import Survey
from coordinator.profile.model import Attempt
from coordinator.profile.places import Place, Wait
from coordinator.profile.wording import counted, duration
from rayflame_workers.protocol import AWAITING, SLOT_SECONDS

_LEAST_CALLS = 5
_TIMES_SLOWER = 10
_THROUGHOUT = 0.9  # of the window
_SCAN_SECONDS = 0.3  # a coroutine's time is counted up to this early or late
_RARE = 0.25  # of the time of all coroutines of a function


def find(survey: Survey) -> Iterator[Finding]:
    for activity in candidates(survey):
        if finding := _call(survey, activity) or _coroutine(survey, activity):
            yield finding


def _call(survey: Survey, activity: Activity) -> Finding | None:
    calls = list(zip(activity.subtask.attempts, activity.call_seconds, strict=True))
    done = [seconds for attempt, seconds in calls if attempt.is_done]
    if len(done) < _LEAST_CALLS:
        return None
    least = max(least_seconds(survey), _TIMES_SLOWER * median(done))
    # A call that has returned can leave a coroutine behind, whose samples are still the call's.
    whole = _THROUGHOUT * survey.profile.seconds
    late = [
        (call, seconds)
        for call, seconds in calls
        if seconds >= least and (call.outcome == "running" or (seconds >= whole and _is_suspended(call)))
    ]
    if not late or len(late) > max(1, len(calls) // 10):
        return None
    attempt, seconds = max(late, key=lambda each: each[1])
    places = {survey.places[stack] for track in attempt.tracks if track.role == "task" for stack, *_ in track}
    place = places.pop()
    if places or not place.is_own or place.waits_for() >= Wait.INPUT:
        return None
    message = (
        f"One call to {activity.name} (task {attempt.task_id[:16]}) has not moved from {place.chain} for"
        f" {duration(seconds)}, while {counted(len(done), 'other')} came and went."
    )
    return _finding(activity, place, message, seconds, attempt.samples, len(done))


def _is_suspended(call: Attempt) -> bool:
    return all(row[1] == AWAITING for track in call.tracks for row in track)


def _coroutine(survey: Survey, activity: Activity) -> Finding | None:
    """A coroutine has no id. But no work that moves keeps exactly one in a place at every moment.

    A loop that serves or polls does, so it counts only if many others run the same function.
    """
    profile, actor = survey.profile, activity.subtask
    if (
        not actor.actor_id
        or not survey.suspended[activity.key]
        or profile.seconds < 2 * least_seconds(survey)
    ):
        return None
    everyone: Counter[Place] = Counter()
    stays: dict[tuple[int, Place], Counter[int]] = defaultdict(Counter)  # by track and place, then by bucket
    for strand in survey.strands((actor.tracks[0].node_id, actor.tracks[0].pid)):
        for stack, state, slot, _, micros in strand.track:
            if state == AWAITING and (place := survey.places[stack]).is_own:
                everyone[place] += micros
                if strand.activity is activity:
                    stays[strand.track.number, place][int(slot * SLOT_SECONDS // profile.bucket_seconds)] += (
                        micros
                    )
    for (_, place), buckets in stays.items():
        if place.waits_for() >= Wait.INPUT or not _holds_exactly_one(survey, buckets):
            continue
        alike = [each for each in everyone if each.path[0].frame == place.path[0].frame]
        total = sum(everyone[each] for each in alike)
        # Of those that queue for a lock or a semaphore, one is always past it.
        take_turns = any(each.call.endswith(("acquire", "__aenter__")) for each in alike)
        if everyone[place] <= _RARE * total and not take_turns:
            seconds = min(buckets.total() / 1e6, profile.seconds)
            others = round((total - buckets.total()) / buckets.total())
            message = (
                f"One coroutine of {activity.name}, which a call to `{activity.key}` started, has not moved"
                f" from {place.chain} for {duration(seconds)}, while {others:,} like it went on."
            )
            return _finding(activity, place, message, seconds, round(seconds / profile.interval), others)
    return None


def _holds_exactly_one(survey: Survey, buckets: Counter[int]) -> bool:
    size = survey.profile.bucket_seconds
    leads = [*accumulate(buckets[at] / 1e6 - size for at in range(int(survey.profile.seconds / size)))]
    return len(leads) > 2 and max(map(abs, leads)) <= _SCAN_SECONDS


def _finding(
    activity: Activity, place: Place, message: str, seconds: float, samples: int, peers: int
) -> Finding:
    figures = {"seconds": seconds, "samples": samples, "cpu_seconds": 0.0, "peers": peers, "subtasks": 1}
    return activity.finding("stuck", place, place.path[-1], message + cause_at(activity, place), **figures)
