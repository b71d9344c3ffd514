"""A profile as text: the answer, its source line, the critical path, and then the rest."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from functools import reduce
from pathlib import Path

from coordinator.findings import Finding, verdict
from coordinator.profile.model import ProfileData, Vertex
from coordinator.profile.pending import UNKNOWN, Pending
from coordinator.profile.pending_wording import pending_message
from coordinator.profile.wording import counted, duration, harmless
from coordinator.report.chains import chain_lines
from coordinator.report.gauge_lines import gpu_lines, peak_memory
from coordinator.report.source import source_lines
from rayflame_workers.protocol import Effort, Problem

_MOST_VERTICES = 20
_MOST_PENDING = 5
_PROBLEMS_PER_CAUSE = 3
_GOOD_OUTCOMES = ("running", "finished", "ended")
_GLOSSARY = "The words used here are explained in docs/glossary.md, and under Glossary on the page."


def summarise(
    profile: ProfileData,
    findings: Sequence[Finding],
    width: int | None = None,
    sampler: bool = False,
    folders: Sequence[Path] = (),
) -> str:
    """Sentences wrap at `width`. It quotes source from this machine's disk, so it is no answer over HTTP."""
    all_clear = verdict(profile, findings)
    first, others = ([], findings) if all_clear else (findings[:1], findings[1:])
    # Where a finding says why no task runs, that none does is no news.
    problems = [each for each in profile.problems if not first or each.cause != "nothing_running"]
    size = f"{counted(profile.samples, 'sample')} in {duration(profile.seconds)}"
    sections = [
        wrapped([*map(str, first)] or [all_clear or "No findings."], width),
        *(source_lines(profile, each, folders) for each in first),
        chain_lines(profile, "Critical path"),
        wrapped(
            ["Other findings" if first else "Findings", *(f"  {each}" for each in others)] if others else [],
            width,
        ),
        wrapped(pending_lines(profile.pending, [each.message for each in findings]), width),
        wrapped(problem_lines(problems), width),
        _vertex_lines(profile),
        gpu_lines(profile),
        [
            f"Profile {profile.id} of {profile.title}: {size} on {counted(len(profile.nodes), 'node')}",
            *(_sampler_lines(profile) if sampler else []),
            _GLOSSARY,
        ],
    ]
    return join_sections(sections)


def wrapped(lines: Sequence[str], width: int | None) -> list[str]:
    """Names and paths stay whole, so that they can be copied. An item of a list hangs."""
    if width is None:
        return list(lines)
    return [
        piece
        for line in lines
        for piece in textwrap.wrap(
            harmless(line),
            width,
            subsequent_indent="    " * line.startswith(" "),
            break_long_words=False,
            break_on_hyphens=False,
        )
        or [""]
    ]


def join_sections(sections: Sequence[Sequence[str]]) -> str:
    return "\n\n".join("\n".join(map(harmless, lines)) for lines in sections if lines)


def pending_lines(pending: Sequence[Pending], said: Sequence[str]) -> list[str]:
    """Without what begins one of the sentences in `said`, or is just starting."""
    messages = [
        pending_message(work)
        for work in pending
        if (work.reason != UNKNOWN or work.stalled or work.detail)
        and not any(each.startswith(harmless(pending_message(work, for_good=True))) for each in said)
    ]
    lines = [f"  {message}" for message in messages[:_MOST_PENDING]]
    if len(messages) > _MOST_PENDING:
        lines.append(f"  and {len(messages) - _MOST_PENDING:,} more, in `pending`")
    return ["Pending", *lines] if lines else []


def problem_lines(problems: Sequence[Problem]) -> list[str]:
    seen: Counter[str] = Counter()
    lines = []
    for problem in problems:
        seen[problem.cause] += 1
        if seen[problem.cause] <= _PROBLEMS_PER_CAUSE:
            lines.append(f"  {problem.cause}: {problem.message}")
    unlisted = seen - Counter(dict.fromkeys(seen, _PROBLEMS_PER_CAUSE))
    lines += [f"  {cause}: {count:,} more, in `problems`." for cause, count in unlisted.items()]
    return ["Problems", *lines] if lines else []


def _vertex_lines(profile: ProfileData) -> list[str]:
    if not profile.vertices:
        return ["No samples."]
    samples = {key: vertex.samples for key, vertex in profile.vertices.items()}
    keys = sorted(samples, key=lambda key: (key.startswith("("), -samples[key]))
    has_memory = bool(profile.gauges.gauges)
    rows = [
        [
            "Vertex",
            "subtasks",
            "samples",
            "user",
            "system",
            "queued",
            "waiting",
            *["peak memory"] * has_memory,
            "",
        ]
    ]
    for key in keys[:_MOST_VERTICES]:
        vertex = profile.vertices[key]
        usage = vertex.usage
        subtasks = sum(subtask.folded or 1 for subtask in vertex.subtasks)
        times = [f"{each:,.1f} s" for each in (usage.user, usage.system, usage.queued, usage.waiting)]
        times += [peak_memory(vertex)] if has_memory else []
        rows.append(
            [f"  {harmless(key)}", f"{subtasks:,}", f"{samples[key]:,}", *times, _bad_outcomes(vertex)]
        )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), outcomes]).rstrip()
        for name, *figures, outcomes in rows
    ]
    if len(keys) > _MOST_VERTICES:
        lines.append(f"  and {len(keys) - _MOST_VERTICES:,} more, in `vertices`")
    return lines


def _bad_outcomes(vertex: Vertex) -> str:
    outcomes = Counter(attempt.outcome for subtask in vertex.subtasks for attempt in subtask.attempts)
    return ", ".join(
        f"{count:,} {name}" for name, count in outcomes.most_common() if name not in _GOOD_OUTCOMES
    )


def _sampler_lines(profile: ProfileData) -> list[str]:
    nodes = list(profile.nodes.values())
    effort = reduce(Effort.plus, (node.effort for node in nodes), Effort())
    if not effort.seconds:
        return []
    rates = sorted(node.rate for node in nodes if node.effort.seconds)
    achieved = " to ".join(dict.fromkeys([f"{rates[0]:.1f}", f"{rates[-1]:.1f}"]))
    samplers = ", ".join(sorted({name for node in nodes for name in node.samplers})) or "none"
    return [
        f"  Rate: {1 / profile.interval:.1f} Hz asked, {achieved} Hz achieved. Samplers: {samplers}",
        f"  Reads: {effort.reads:,}, {effort.failed_reads:,} failed, {effort.repaired_reads:,} repaired."
        f" Agent CPU: {effort.cpu_seconds / effort.seconds:.1%} of a core per node",
    ]
