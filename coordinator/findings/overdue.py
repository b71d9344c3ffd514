"""`straggler`, by the clock: a task, or an actor's calls, far slower than siblings that have finished.

Siblings that are done leave few samples or none, so this goes by run times. They are compared on a log
scale, so that a vertex whose tasks always vary widely needs a wider margin.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from statistics import median_high

import numpy as np

from coordinator.findings.activity import Activities, Activity
from coordinator.findings.finding import Finding
from coordinator.findings.peers import listed, most_outliers
from coordinator.findings.straggler import KINDS, advice
from coordinator.findings.survey import Survey
from coordinator.profile.columns import Array, total
from coordinator.profile.places import Place, Wait
from coordinator.profile.wording import counted, duration

_LEAST_SIBLINGS = 3
_TIMES_SLOWER = 3.0
_DEVIATIONS = 5.0
_LEAST_LOSS_SECONDS = 1.0
_LEAST_SAMPLES = 5
_INSTANT_SECONDS = 0.01  # below this, run times are Ray's overhead and scatter for no reason


def find(survey: Survey) -> Iterator[Finding]:
    calls = _Calls(survey)
    for key, vertex in survey.profile.vertices.items():
        # The calls to a Train worker are Ray's, not the user's.
        if vertex.kind in KINDS and vertex.kind != "train" and (finding := _find_in(survey, key, calls)):
            yield finding


class _Calls:
    """How long each attempt has run: by Ray's records where they say, and else as sampled."""

    def __init__(self, survey: Survey) -> None:
        owners, profile = survey.owners, survey.profile
        attempts, owner = owners.attempts, owners.subtask_of_attempt
        self.counts = np.bincount(owner, minlength=len(owners.subtasks))  # these two go by subtask
        self.have_done_one = total(owner, np.array([each.is_done for each in attempts]), len(self.counts)) > 0
        self._firsts = np.cumsum(self.counts) - self.counts
        started = np.array([each.started or 0.0 for each in attempts])
        ended = np.array([each.ended or 0.0 for each in attempts])
        is_timed = (ended > 0) | np.array([each.outcome == "running" for each in attempts], bool)
        ended = np.where(ended > 0, ended, profile.started + survey.figures.end[owner])
        sampled = total(owners.attempt + 1, survey.work_micros, len(attempts) + 1)[1:] / 1e6
        self._seconds = np.where((started > 0) & is_timed, ended - started, sampled)

    def run_times(self, activities: Activities) -> Array:
        """Of each task's latest attempt, or of each actor's typical call."""
        firsts, counts = self._firsts[activities.numbers], self.counts[activities.numbers]
        times: Array = self._seconds[firsts]
        for at in np.flatnonzero(counts > 1).tolist():
            subtask, own = activities[at].subtask, self._seconds[firsts[at] :][: counts[at]].tolist()
            if subtask.actor_id:
                times[at] = median_high(own) if len(own) > 2 else min(own)
            else:
                times[at] = own[np.argmax([attempt.number or 0 for attempt in subtask.attempts])]
        return times


def _find_in(survey: Survey, key: str, calls: _Calls) -> Finding | None:
    activities, recorded = survey.activities[key], survey.profile.vertices[key].finished_seconds
    called = activities.where(calls.counts[activities.numbers] > 0)
    are_done = calls.have_done_one[called.numbers]
    if not activities or max(are_done.sum(), len(recorded)) < _LEAST_SIBLINGS:
        return None
    times = calls.run_times(called)
    finished = max(np.array(recorded), times[are_done], key=len)
    typical = float(np.quantile(finished, 0.5, method="lower"))
    usual = max(typical, _INSTANT_SECONDS)
    logs = np.log(np.maximum(finished[finished <= _TIMES_SLOWER * usual], _INSTANT_SECONDS) / usual)
    if len(logs) < _LEAST_SIBLINGS:
        return None
    scatter = math.sqrt((logs**2).sum() / (len(logs) - 1))
    limit = usual * max(_TIMES_SLOWER, math.exp(_DEVIATIONS * scatter))
    everyone = np.r_[finished, times[~are_done]]
    most = min(most_outliers(len(everyone)), max(2, len(everyone) // 100))
    if (everyone >= limit).sum() > most:
        limit = _TIMES_SLOWER * finished.max()  # each worker's first task is slow too, since it imports
    if (everyone >= limit).sum() > most:
        return None
    over = zip(called.where(times >= limit), times[times >= limit].tolist(), strict=True)
    late = {each: seconds for each, seconds in over if _is_to_blame(each, seconds - usual)}
    if not late:
        return None
    odd = max(late, key=late.__getitem__)
    seconds, is_done = late[odd], bool(calls.have_done_one[odd.number])
    # The quick tasks finish first, and a job may move on to larger ones. Then slow is not rare.
    if (everyone >= min(limit, seconds / 2)).sum() > most:
        return None
    place = _main_place(odd)
    if odd.subtask.actor_id:
        siblings = int(are_done.sum()) - is_done
        facts = f"takes {duration(seconds)} per call to {odd.key}, and {counted(siblings, 'peer')} take"
    else:
        siblings = len(logs)
        facts = f"{'ran' if is_done else 'has run'} for {duration(seconds)}, and"
        facts += f" {counted(siblings, 'finished sibling')} in {odd.key} took"
    share = sum(count for each, count in odd.places.items() if each.frame == place.frame) / odd.samples
    message = (
        f"{odd.name} {facts} about {duration(typical)}."
        f" It spends {share:.0%} of its time in {place.chain}. {advice(odd)}"
    )
    if len(late) > 1:
        message += f" So too: {listed([each for each in late if each is not odd])}."
    others = activities.numbers[~np.isin(activities.numbers, [each.number for each in late])]
    seen = {frame for its in survey.places_of(others) for frame in its.frames}
    at = next((at for at in place.path if seen and at.frame not in seen), place.path[-1])
    figures = {"run_seconds": seconds, "usual_seconds": typical, "share": share}
    figures |= {"peers": siblings, "subtasks": len(late), "seconds": (seconds - usual) * _calls(odd)}
    return odd.finding("straggler", place, at, message, **figures)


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
