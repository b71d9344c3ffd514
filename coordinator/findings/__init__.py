"""What is slow or stuck in a profile, in sentences. One module per kind."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from coordinator.findings import (
    blocked_event_loop,
    bottleneck,
    cpu_starved,
    deadlock,
    gil_contention,
    gpu_idle,
    hotspot,
    lost_calls,
    memory,
    overdue,
    overhead,
    stall,
    standoff,
    straggler,
    stuck,
    unschedulable,
)
from coordinator.findings.alarm import led_by_alarms
from coordinator.findings.finding import Finding
from coordinator.findings.healthy import verdict
from coordinator.findings.ranking import rank
from coordinator.findings.survey import Survey
from coordinator.findings.urgency import placed
from coordinator.profile.model import ProfileData
from coordinator.profile.wording import counted

__all__ = ["Finding", "find", "verdict"]

_MOST_OF_A_KIND = 5
_MOST_HOTSPOTS = 10


def find(profile: ProfileData) -> list[Finding]:
    """Most important first. The list is short whatever the size of the profile."""
    survey = Survey(profile)
    stragglers = list(straggler.find(survey))
    named = {(each.vertex, each.subtask) for each in stragglers}
    stragglers += [each for each in overdue.find(survey) if (each.vertex, each.subtask) not in named]
    still = [*stuck.find(survey), *lost_calls.find(survey)]
    found = [
        *_worst([*deadlock.find(profile), *standoff.find(survey)]),
        *_worst(unschedulable.find(profile)),
        *_worst(stall.find(survey)),
        *_worst(stragglers),
        *_worst({(each.vertex, each.subtask): each for each in reversed(still)}.values()),
        *_worst(_joined(blocked_event_loop.find(survey), "subtask")),
        *_worst(_joined(gil_contention.find(survey), "subtask")),
        *_worst(overhead.find(survey)),
        *_worst(each for each in bottleneck.find(survey) if not _repeats(each, stragglers)),
        *_worst(_joined(cpu_starved.find(survey), "node")),
        *_worst(hotspot.find(survey), _MOST_HOTSPOTS),
    ]
    ranked = placed(rank(survey, found), [*memory.find(profile), *gpu_idle.find(survey)])
    return led_by_alarms(profile, ranked)


def _repeats(finding: Finding, others: Iterable[Finding]) -> bool:
    whose = finding.kind, finding.vertex, finding.subtask
    return any((each.kind, each.vertex, each.subtask) == whose for each in others)


def _worst(findings: Iterable[Finding], most: int = _MOST_OF_A_KIND) -> list[Finding]:
    ranked = sorted(findings, key=_lost_seconds, reverse=True)
    if len(ranked) > most:
        last, more = ranked[most - 1], counted(len(ranked) - most, "smaller finding")
        ranked[most - 1] = replace(last, message=f"{last.message} Not listed: {more} of this kind.")
    return ranked[:most]


def _lost_seconds(finding: Finding) -> float:
    return finding.figures["seconds"]


def _joined(findings: Iterable[Finding], unit: str) -> Iterable[Finding]:
    """The same fault in many places is one finding: that of the worst, with the number of the others."""
    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[finding.vertex, finding.frame].append(finding)
    for group in alike.values():
        worst = max(group, key=_lost_seconds)
        more = f" So too: {counted(len(group) - 1, f'more {unit}')}." if len(group) > 1 else ""
        yield replace(worst, message=worst.message + more, figures={**worst.figures, f"{unit}s": len(group)})
