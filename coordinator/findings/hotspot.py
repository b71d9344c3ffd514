"""`hotspot`: the user's functions and lines that take the most time in a vertex.

Time in libraries counts for the user's line that called them. Waiting for peers or for input is no
hotspot, and neither is an import, a parked helper thread or a sleeping driver.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from coordinator.findings.finding import Finding
from coordinator.findings.survey import Survey
from coordinator.profile.places import Place
from coordinator.profile.wording import duration, harmless
from rayflame_workers.protocol import Frame

_LEAST_SAMPLES = 5
_LEAST_SHARE = 0.05
_RUNNERS_UP = 2


def find(survey: Survey) -> Iterator[Finding]:
    return filter(None, (_hottest(survey, key) for key in survey.profile.vertices))


def _hottest(survey: Survey, key: str) -> Finding | None:
    running, blocked = survey.running[key], survey.blocked[key]
    total = sum(running.values()) + sum(blocked.values())
    spent = Counter(running)
    if survey.profile.vertices[key].kind not in ("driver", "background"):
        spent.update({place: micros for place, micros in blocked.items() if not place.waits_for()})
    functions: dict[Frame, Counter[Place]] = defaultdict(Counter)
    for place, micros in spent.items():
        if not place.imports:
            functions[place.frame][place] = micros
    ranked = sorted(functions.values(), key=lambda places: -places.total())
    ranked = [places for places in ranked[: 1 + _RUNNERS_UP] if places.total() > _LEAST_SHARE * total]
    if not ranked or ranked[0].total() < _LEAST_SAMPLES * survey.profile.interval * 1e6:
        return None
    micros = ranked[0].total()
    place, line_micros = _hottest_line(ranked[0])
    on_cpu = sum(running.get(each, 0) for each in ranked[0]) / micros
    state = ", running" if on_cpu >= 0.5 else ", off CPU" * survey.activities[key].have_run_state
    message = (
        f"{key} spends {micros / total:.0%} of its time ({duration(micros / 1e6)}) in"
        f" `{place.frame.function}`{state}. The top line is"
        f" {place.position} ({line_micros / total:.0%}){f', which calls `{place.call}`' * bool(place.call)}."
    )
    if others := [(_hottest_line(places)[0], places.total() / total) for places in ranked[1:]]:
        listed = (f"`{each.frame.function}` at {each.position} ({share:.0%})" for each, share in others)
        message += f" Next: {', '.join(listed)}."
    figures = {"share": micros / total, "seconds": micros / 1e6, "line_share": line_micros / total}
    return Finding("hotspot", key, None, place.frame.name, harmless(message), place.line, None, figures)


def _hottest_line(places: Counter[Place]) -> tuple[Place, int]:
    lines: Counter[int] = Counter()
    for place, micros in places.items():
        lines[place.line] += micros
    [(line, micros)] = lines.most_common(1)
    return next(place for place, _ in places.most_common() if place.line == line), micros
