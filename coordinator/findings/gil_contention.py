"""`gil_contention`: threads of one process wait for the GIL. Names the code that holds it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from coordinator.findings.activity import Activity
from coordinator.findings.finding import Finding
from coordinator.findings.survey import Strand, Survey
from coordinator.profile.places import Place
from coordinator.profile.wording import counted, duration
from rayflame_workers.protocol import HOLDS_GIL, WANTS_GIL

_LEAST_SAMPLES = 10
# Waiting threads on average, while the GIL is held. A heartbeat thread beside busy code stays below this.
_LEAST_WAITING = 0.5
_LEAST_WINDOW_SHARE = 0.2


def find(survey: Survey) -> Iterator[Finding]:
    for process, samples in survey.gil_waits.items():
        if samples >= _LEAST_SAMPLES and (finding := _judge(survey, survey.strands(process))):
            yield finding


def _judge(survey: Survey, strands: list[Strand]) -> Finding | None:
    holders: Counter[tuple[Activity, Place]] = Counter()
    functions: Counter[int] = Counter()
    waiters: set[int] = set()
    waited = collected = 0
    for activity, _, track in strands:
        for (stack, state, _, _, micros), wait in zip(track, track.rows.wait.tolist(), strict=True):
            place = survey.places[stack]
            if survey.profile.columns.waits[wait].kind == "gc":
                collected += micros
            elif state & HOLDS_GIL:
                holders[activity, place] += micros
                functions[place.path[-1].frame] += micros
            elif state & WANTS_GIL and place.is_own:
                waited += micros
                waiters.add(track.tid)
    held = holders.total()
    least = max(_LEAST_WAITING * held, _LEAST_WINDOW_SHARE * survey.profile.seconds * 1e6)
    if held <= collected or waited < least:  # the collector is a `bottleneck`
        return None
    activity, place = max(holders, key=lambda each: (functions[each[1].path[-1].frame], holders[each]))
    share = functions[place.path[-1].frame] / held
    message = (
        f"In {activity.name}, {counted(len(waiters), 'thread')} waited {duration(waited / 1e6)} for the GIL."
        f" {place.chain} holds it most ({share:.0%} of the time that it is held)."
        " Move that work to more actors or tasks, or into code that releases the GIL."
    )
    figures = {"seconds": waited / 1e6, "threads": len(waiters), "share": share}
    return activity.finding("gil_contention", place, place.path[-1], message, **figures)
