"""Did a change help? Decides what two profiles can be compared by, and says what became of it."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from coordinator.findings import Finding
from coordinator.profile import compare
from coordinator.profile.model import ProfileData, Vertex
from coordinator.profile.pairing import paired_vertex
from coordinator.profile.select import find_vertex, weigh_stacks
from coordinator.profile.wording import counted, duration
from coordinator.report.calls import Calls, count_calls
from coordinator.report.function_changes import FunctionChange, function_changes
from coordinator.report.profile import Profile

_GAPS = ("late_agent", "agent_lost", "no_answer", "agent_stalled", "coordinator_behind", "node_draining")
_GAPS_OF_ALL_NODES = ("not_watched", "damaged")
_UNREAD = ("denied", "unsupported")
_NOT_WORK = ("ray", "driver")
_LEAST_COVERAGE = 0.5
_GOOD_COVERAGE = 0.9
_LEAST_CHANGE = 0.05  # two runs of the same code differ by as much
_LEAST_CALLS = 10
_QUEUED_CHANGE = 0.1  # of the work's time


class Cost(NamedTuple):
    """A vertex on one side."""

    seconds: float  # sampled, and summed over its threads
    calls: Calls


class VertexChange(NamedTuple):
    name: str
    before: Cost | None  # None: that side has no sample of it
    after: Cost | None


@dataclass(frozen=True)
class Comparison:
    # elapsed: two recordings. throughput: a window is only a part of its job. none: they cannot be compared.
    basis: str
    answer: str
    caveats: list[str]
    windows: tuple[float, float]  # in seconds, before and after
    vertices: list[VertexChange]  # with no basis, this is empty, and so are the findings
    gone: list[Finding]
    new: list[Finding]
    remaining: list[Finding]
    own_functions: list[FunctionChange]  # the user's, with what they call outside the user's code
    functions: list[FunctionChange]  # all, by their time as the leaf


def compare_runs(
    before: Profile, after: Profile, vertex: str | None = None, view: str = "full"
) -> Comparison:
    """`vertex` narrows all but the elapsed time. `view` is that of the functions."""
    sides = compare.diff(after, before, vertex, view)
    twins = {key: paired_vertex(each, before) for key, each in after.vertices.items()}
    pairs: list[tuple[str | None, str | None]] = [(old, new) for new, old in twins.items()]
    pairs += [(old, None) for old in before.vertices if old not in twins.values()]
    if vertex is not None:
        pairs = [pair for pair in pairs if after.vertices.get(pair[1] or "") is find_vertex(after, vertex)]
    windows = before.seconds, after.seconds
    are_recordings = _is_recording(before) and _is_recording(after)
    obstacles = _obstacles(before, after, are_recordings)
    own, every = function_changes(sides, by_seconds=are_recordings and not obstacles)
    if obstacles:
        answer = " ".join(["These two cannot be compared.", *obstacles])
        caveat = "The shares below are only of what was sampled."
        return Comparison("none", answer, [caveat] * bool(every), windows, [], [], [], [], own, every)
    vertices = _vertex_changes(before, after, pairs)
    return Comparison(
        "elapsed" if are_recordings else "throughput",
        _on_elapsed(*windows) if are_recordings else _on_throughput(before, after, vertices),
        _caveats(before, after),
        windows,
        vertices,
        *_finding_changes(before, after, pairs, vertex is None),
        own,
        every,
    )


def _is_recording(profile: ProfileData) -> bool:
    """Whether the window's length is that of the work, and not one that was asked for."""
    if any(problem.cause == "recording_cut" for problem in profile.problems):
        return False
    if profile.is_recording is not None:
        return profile.is_recording
    # An older file does not say. A fixed window is a whole number of intervals, or was cut short mid-work.
    ticks = profile.seconds / profile.interval
    return (
        re.fullmatch(r"job \w+", profile.title) is not None
        and not math.isclose(ticks, round(ticks), abs_tol=1e-6)
        and all(
            each.outcome != "running" and (each.started or math.inf) >= profile.started
            for each in profile.owners.attempts
        )
    )


def _coverage(profile: ProfileData) -> float:
    """The share of the window that was sampled, over all nodes."""
    short = {problem.node_id for problem in profile.problems if problem.cause in _GAPS and problem.node_id}
    sampled = {key: node.effort.seconds for key, node in profile.nodes.items()}
    if any(problem.cause in _GAPS_OF_ALL_NODES for problem in profile.problems):
        short |= sampled.keys()
    shares = [min(sampled.get(key, 0) / (profile.seconds or 1), 1) for key in short]
    return fmean(shares + [1.0] * len(sampled.keys() - short) or [1.0])


def _work(profile: ProfileData) -> list[Vertex]:
    return [each for each in profile.vertices.values() if each.kind not in _NOT_WORK]


def _obstacles(before: ProfileData, after: ProfileData, are_recordings: bool) -> list[str]:
    found = []
    for name, profile in ("BEFORE", before), ("AFTER", after):
        if not profile.columns.rows.size:
            found.append(f"{name} has no samples. Take it again.")
        elif (coverage := _coverage(profile)) < _LEAST_COVERAGE:
            gaps = {each.cause for each in profile.problems} & {*_GAPS, *_GAPS_OF_ALL_NODES}
            causes = ", ".join(sorted(gaps))
            window = f"{coverage:.0%} of its {duration(profile.seconds)}"
            found.append(f"{name} has samples for only {window} ({causes}). Take it again.")
    # A fix may well rename every task, so two recordings need nothing in common.
    if not (found or are_recordings) and _are_strangers(before, after):
        found.append("They have no vertex in common. Profile the same work twice, or record two whole runs.")
    return found


def _are_strangers(before: ProfileData, after: ProfileData) -> bool:
    old, new = ({each.name for each in _work(profile)} for profile in (before, after))
    return bool(old or new) and not old & new


def _caveats(before: ProfileData, after: ProfileData) -> list[str]:
    found = []
    for name, profile in ("BEFORE", before), ("AFTER", after):
        if (coverage := _coverage(profile)) < _GOOD_COVERAGE:
            found.append(f"{name} has samples for {coverage:.0%} of its window, so its sums are too low.")
        if any(problem.cause in _UNREAD for problem in profile.problems):
            found.append(f"{name} lacks processes that could not be read.")
        outcomes = Counter(each.outcome for each in profile.owners.attempts)
        if failed := {key: outcomes[key] for key in ("raised", "crashed", "out_of_memory") if outcomes[key]}:
            listed = ", ".join(f"{count:,} {outcome}" for outcome, count in failed.items())
            found.append(f"Calls failed in {name} ({listed}), so it may not have done the same work.")
    if _are_strangers(before, after):
        found.append("They have no vertex in common, so check that they are runs of the same job.")
    (old, old_share), (new, new_share) = _queued(before), _queued(after)
    if abs(new_share - old_share) >= _QUEUED_CHANGE:
        found.append(
            f"Work waited for a core for {duration(old)} before and {duration(new)} after, so a part of the "
            "difference may be the load on the machines."
        )
    return found


def _queued(profile: ProfileData) -> tuple[float, float]:
    usages = [each.usage for each in _work(profile)]
    queued = sum(each.queued for each in usages)
    return queued, queued and queued / sum(u.user + u.system + u.queued + u.waiting for u in usages)


def _vertex_changes(
    before: ProfileData, after: ProfileData, pairs: list[tuple[str | None, str | None]]
) -> list[VertexChange]:
    """The user's own first, and among them those with the most time."""

    def cost(profile: ProfileData, key: str | None, other: ProfileData) -> Cost | None:
        if key is None:
            return None
        vertex = profile.vertices[key]
        calls = count_calls(profile, vertex)
        # Ray's list of finished tasks reaches back before the window, maybe into the other one.
        is_own_job = all(each.job_id != vertex.job_id for each in other.vertices.values())
        if calls.finished is None and vertex.finished_seconds and is_own_job:
            calls = calls._replace(mean_seconds=fmean(vertex.finished_seconds))
        return Cost(int(weigh_stacks(vertex.tracks).micros.sum()) / 1e6, calls)

    changes = [
        VertexChange(new or old or "", cost(before, old, after), cost(after, new, before))
        for old, new in pairs
    ]
    return sorted(
        changes,
        key=lambda each: (each.name.startswith("("), -max(side.seconds for side in each[1:] if side)),
    )


def _on_elapsed(old: float, new: float) -> str:
    times = f"{duration(old)} before, {duration(new)} after"
    if abs(new - old) <= _LEAST_CHANGE * old:
        return f"The job took about as long: {times}."
    direction = "shorter" if new < old else "longer"
    return f"The job got {direction} by {duration(abs(new - old))} ({abs(new / old - 1):.0%}): {times}."


def _on_throughput(before: ProfileData, after: ProfileData, vertices: list[VertexChange]) -> str:
    """Of the vertex with the most time among those that finished enough calls."""
    parts = [name for name, each in (("BEFORE", before), ("AFTER", after)) if not _is_recording(each)]
    subject = "Both windows cover" if len(parts) == 2 else f"{parts[0]} covers"
    why = f"{subject} only a part of the job, so elapsed time cannot be compared."
    for name, old, new in vertices:
        if not (old and new) or old.calls.finished is None or new.calls.finished is None:
            continue
        if max(old.calls.seen, new.calls.seen) < _LEAST_CALLS:
            continue
        first, second = old.calls.finished / before.seconds, new.calls.finished / after.seconds
        # A window's edges cut a call of each subtask, and an estimate has the error of its few calls.
        doubts = [side.calls.seen**-0.5 for side in (old, new) if side.calls.is_estimate]
        doubt = max(_LEAST_CHANGE, 1 / max(old.calls.seen, new.calls.seen), 2 * math.hypot(*doubts))
        trend = "rose" if second > first else "fell"
        trend = "is about the same" if abs(second - first) <= doubt * max(first, second) else trend
        about = "about " * bool(doubts)
        rates = f"{about}{rate(first)} calls finished per second before, {about}{rate(second)} after"
        return f"The throughput of {name} {trend}: {rates}. {why}"
    return (
        f"{why} Nor can throughput: no vertex is known to have finished {counted(_LEAST_CALLS, 'call')}. "
        "Take longer windows, or record both runs with `rayflame run`."
    )


def rate(per_second: float) -> str:
    return f"{per_second:.3g}" if per_second < 100 else f"{per_second:,.0f}"


def _finding_changes(
    before: Profile, after: Profile, pairs: list[tuple[str | None, str | None]], of_all: bool
) -> tuple[list[Finding], list[Finding], list[Finding]]:
    """Those that went, came and stayed. An edit moves lines and a rerun renumbers, so neither counts."""

    def keyed(findings: list[Finding], names: dict[str | None, str | None]) -> list[tuple[object, Finding]]:
        def key(finding: Finding) -> object:
            if finding.kind == "cpu_starved":  # it is the machine's, whichever work it names
                return finding.kind
            return (
                finding.kind,
                names.get(finding.vertex, finding.vertex),
                re.sub(r":\d+\)$", "", finding.frame),
            )

        return [(key(each), each) for each in findings if of_all or each.vertex in names]

    old = keyed(before.findings, {key: twin or key for key, twin in pairs if key})
    new = keyed(after.findings, {key: key for _, key in pairs if key})
    old_keys, new_keys = dict(old), dict(new)
    return (
        [each for key, each in old if key not in new_keys],
        [each for key, each in new if key not in old_keys],
        [each for key, each in new if key in old_keys],
    )
