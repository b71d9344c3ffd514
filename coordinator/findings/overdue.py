"""`straggler`, by the clock: a task, or an actor's calls, far slower than siblings that have finished.

Siblings that are done leave few samples or none, so this goes by run times. They are compared on a log
scale, so that a vertex whose tasks always vary widely needs a wider margin.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from statistics import median_high, median_low

from coordinator.findings.finding import Finding
from coordinator.findings.peers import listed, most_outliers
from coordinator.findings.straggler import KINDS, advice
from coordinator.findings.survey import Activity, Survey
from coordinator.profile.model import ProfileData
from coordinator.profile.places import Place, Wait
from coordinator.profile.wording import counted, duration

_LEAST_SIBLINGS = 3
_TIMES_SLOWER = 3.0
_DEVIATIONS = 5.0
_LEAST_LOSS_SECONDS = 1.0
_LEAST_SAMPLES = 5
_INSTANT_SECONDS = 0.01  # below this, run times are Ray's overhead and scatter for no reason


def find(survey: Survey) -> Iterator[Finding]:
    for key, activities in survey.activities.items():
        kind = survey.profile.vertices[key].kind
        # The calls to a Train worker are Ray's, not the user's.
        if kind in KINDS and kind != "train" and (finding := _find_in(survey, activities)):
            yield finding


def _find_in(survey: Survey, activities: list[Activity]) -> Finding | None:
    done = {each for each in activities for call in each.subtask.attempts if call.is_done}
    if not activities or max(len(done), len(activities[0].vertex.finished_seconds)) < _LEAST_SIBLINGS:
        return None
    times = {each: _run_time(survey.profile, each) for each in activities if each.subtask.attempts}
    finished = max(activities[0].vertex.finished_seconds, [times[each] for each in done], key=len)
    usual = max(median_low(finished), _INSTANT_SECONDS)
    logs = [
        math.log(max(each, _INSTANT_SECONDS) / usual) for each in finished if each <= _TIMES_SLOWER * usual
    ]
    if len(logs) < _LEAST_SIBLINGS:
        return None
    scatter = math.sqrt(sum(each**2 for each in logs) / (len(logs) - 1))
    limit = usual * max(_TIMES_SLOWER, math.exp(_DEVIATIONS * scatter))
    everyone = [*finished, *(seconds for each, seconds in times.items() if each not in done)]
    most = min(most_outliers(len(everyone)), max(2, len(everyone) // 100))
    if sum(seconds >= limit for seconds in everyone) > most:
        limit = _TIMES_SLOWER * max(finished)  # each worker's first task is slow too, since it imports
    if sum(seconds >= limit for seconds in everyone) > most:
        return None
    late = [
        each for each, seconds in times.items() if seconds >= limit and _is_to_blame(each, seconds - usual)
    ]
    if not late:
        return None
    odd = max(late, key=times.__getitem__)
    # The quick tasks finish first, and a job may move on to larger ones. Then slow is not rare.
    slow = sum(seconds >= min(limit, times[odd] / 2) for seconds in everyone)
    if slow > most:
        return None
    place = _main_place(odd)
    if odd.subtask.actor_id:
        siblings = len(done - {odd})
        facts = f"takes {duration(times[odd])} per call to {odd.key}, and {counted(siblings, 'peer')} take"
    else:
        siblings = len(logs)
        facts = f"{'ran' if odd in done else 'has run'} for {duration(times[odd])}, and"
        facts += f" {counted(siblings, 'finished sibling')} in {odd.key} took"
    share = sum(count for each, count in odd.places.items() if each.frame == place.frame) / odd.samples
    message = (
        f"{odd.name} {facts} about {duration(median_low(finished))}."
        f" It spends {share:.0%} of its time in {place.chain}. {advice(odd)}"
    )
    if len(late) > 1:
        message += f" So too: {listed([each for each in late if each is not odd])}."
    seen = {frame for its in survey.places_of([*{*activities} - {*late}]) for frame in its.frames}
    at = next((at for at in place.path if seen and at.frame not in seen), place.path[-1])
    figures = {"run_seconds": times[odd], "usual_seconds": median_low(finished), "share": share}
    figures |= {"peers": siblings, "subtasks": len(late), "seconds": (times[odd] - usual) * _calls(odd)}
    return odd.finding("straggler", place, at, message, **figures)


def _run_time(profile: ProfileData, activity: Activity) -> float:
    """Of a task's latest attempt, or of an actor's typical call."""
    times = []
    for attempt, sampled in zip(activity.subtask.attempts, activity.call_seconds, strict=True):
        end = attempt.ended or profile.started + activity.end
        is_timed = attempt.ended or attempt.outcome == "running"
        times.append(end - attempt.started if attempt.started and is_timed else sampled)
    if activity.subtask.actor_id:
        return median_high(times) if len(times) > 2 else min(times)
    numbers = [attempt.number or 0 for attempt in activity.subtask.attempts]
    return times[numbers.index(max(numbers))]


def _calls(activity: Activity) -> int:
    return len(activity.subtask.attempts) if activity.subtask.actor_id else 1


def _is_to_blame(activity: Activity, loss_per_call: float) -> bool:
    """Not if it waits for other tasks, is held back by Ray, or is its worker's first and imports."""
    if activity.samples < _LEAST_SAMPLES or loss_per_call * _calls(activity) < _LEAST_LOSS_SECONDS:
        return False
    if 2 * activity.seconds < activity.end - activity.start:
        return False
    excused = sum(
        count for place, count in activity.places.items() if place.imports or place.waits_for() >= Wait.INPUT
    )
    return 2 * excused < activity.samples


def _main_place(activity: Activity) -> Place:
    """The top line of the top function."""
    functions: Counter[int] = Counter()
    places = activity.places
    for place, count in places.items():
        functions[place.path[-1].frame] += count
    return max(places, key=lambda place: (functions[place.path[-1].frame], places[place]))
