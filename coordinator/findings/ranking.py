"""One order for all findings: hangs, then causes by the time that fixing each would save, then context.

A symptom does not compete with its cause. One that only waits is left out: the cause's sentence names it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from coordinator.findings.finding import Finding
from coordinator.findings.spots import last_stack
from coordinator.findings.survey import Survey
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.flow import Link

_HANGS = ("deadlock", "unschedulable")
_FROM_THE_PATH = ("bottleneck", "low_parallelism", "overhead")
_CONTEXT = ("cpu_starved", "hotspot")
_WORTH_SAYING = 0.1  # of the job's time


def rank(survey: Survey, findings: Sequence[Finding]) -> list[Finding]:
    """Among equals, the given order holds."""
    causes = [each for each in findings if each.kind not in (*_HANGS, *_CONTEXT)]
    ends = [each for each in findings if each.kind in (*_HANGS, *_FROM_THE_PATH)]
    if ends:
        causes = [each for each in causes if each in ends or not _only_waits(survey, each, ends)]
    causes = [_with_saving(survey, each) for each in causes if not _is_said_better(survey, each, causes)]
    causes.sort(
        key=lambda each: (
            not _is_hung(each),
            -round(each.figures["saved_seconds"] / survey.profile.seconds, 1),
        )
    )
    hangs, context = (
        [each for kind in kinds for each in findings if each.kind == kind] for kinds in (_HANGS, _CONTEXT)
    )
    return [*hangs, *causes, *context]


def _is_hung(finding: Finding) -> bool:
    """One that used no CPU at all surely is. Otherwise, that it is slow is the safer thing to say."""
    return finding.kind == "stuck" and not finding.figures["cpu_seconds"]


def _has_frame(survey: Survey, link: Link, finding: Finding) -> bool:
    if link.stack < 0 or list(survey.profile.vertices)[link.vertex] != finding.vertex:
        return False
    frames = survey.profile.stacks.frames
    return any(
        frames[at.frame].name == finding.frame and at.line == finding.line
        for at in survey.places[link.stack].path
    )


def _only_waits(survey: Survey, finding: Finding, ends: Sequence[Finding]) -> bool:
    """Whether its time goes on to where another finding is."""
    if any(
        each.kind in _HANGS and (each.vertex, each.frame) == (finding.vertex, finding.frame) for each in ends
    ):
        return True

    def passes(chain: list[Link]) -> bool:
        is_waiter = any(_has_frame(survey, link, finding) for link in chain if link is not last_stack(chain))
        return is_waiter and any(_has_frame(survey, last_stack(chain), each) for each in ends)

    passing = survey.spots.share(lambda chain: any(link.stack >= 0 for link in chain) and passes(chain))
    return passing > survey.spots.share(lambda chain: _has_frame(survey, chain[-1], finding))


def _is_said_better(survey: Survey, finding: Finding, others: Sequence[Finding]) -> bool:
    """A `bottleneck` says where the time goes. Another kind at the same place says why as well."""
    is_general = finding.kind == "bottleneck" and "collector" not in finding.figures
    if not (is_general or finding.kind == "stall"):
        return False
    near = [
        each
        for each in others
        if each.kind not in (*_FROM_THE_PATH, finding.kind) and each.vertex == finding.vertex
    ]
    rivals = [
        each
        for each in near
        if finding.subtask in (None, each.subtask) and (is_general or each.kind == "blocked_event_loop")
    ]

    def is_shared(chain: list[Link]) -> bool:
        return _has_frame(survey, chain[-1], finding) and any(
            _within(survey, chain[-1], each) for each in rivals
        )

    return bool(rivals) and survey.spots.share(is_shared) > 0


def _within(survey: Survey, link: Link, finding: Finding) -> bool:
    return any(
        survey.profile.stacks.frames[at.frame].name == finding.frame for at in survey.places[link.stack].path
    )


def _with_saving(survey: Survey, finding: Finding) -> Finding:
    window, figures = survey.profile.seconds, finding.figures
    saved = figures.get("saved_seconds")
    if saved is None:
        lost = min(figures["seconds"] / figures.get("threads", 1) / window, 1.0)
        keys = list(survey.profile.vertices)
        in_vertex = survey.spots.share(
            lambda chain: any(link.stack >= 0 and keys[link.vertex] == finding.vertex for link in chain)
        )
        # Peers that run in step all lose what the slowest does. One task of a queue costs only its own share.
        saved = window * min(lost, in_vertex if "run_seconds" not in figures else _own_share(survey, finding))
    if finding.kind == "bottleneck" or _is_hung(finding) or saved < _WORTH_SAYING * window:
        return replace(finding, figures={**figures, "saved_seconds": saved})
    message = f"{finding.message} Fixing it would save {_parts(saved / window)}."
    return replace(finding, message=message, figures={**figures, "saved_seconds": saved})


def _own_share(survey: Survey, finding: Finding) -> float:
    """Of its job's time, what ends in its subtask."""
    number = next(
        number
        for number, (key, _, subtask) in enumerate(survey.owners.subtasks)
        if subtask.index == finding.subtask and key == finding.vertex
    )
    ends = critical_path(survey.profile).flow.ends
    return float(ends.micros[survey.owners.subtask[ends.track] == number].sum()) / survey.spots.job_micros


def _parts(share: float) -> str:
    tenths = round(10 * share)
    if tenths >= 10:
        return "nearly all of the job's time"
    part = Fraction(tenths, 10)
    return f"about {part.numerator} s of every {part.denominator}"
