"""From stored stretches to an ordinary profile."""

from __future__ import annotations

import secrets
from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timezone

import numpy as np

from coordinator.head.history.choice import Choice, choose
from coordinator.head.history.store import Reading, Store, decoded
from coordinator.head.history.stretch import Lapse, Stretch, ceil_to, cut, floor_to, unwatched
from coordinator.head.history.thinning import gathered, thinned
from coordinator.head.rounds.numbering import Numbering
from coordinator.head.targets.exit_causes import SENTENCES
from coordinator.profile.assembly import assemble
from coordinator.profile.memory import DEADLY, Death
from coordinator.profile.merge import PROBLEMS_PER_CAUSE
from coordinator.profile.model import ProfileData
from coordinator.profile.timerange import cut_usage
from coordinator.profile.wording import counted, duration
from coordinator.request.errors import TargetNotFound
from coordinator.request.watching import Target
from rayflame_workers.protocol import SLOT_SECONDS, Problem, attempt_key

# Seconds. Each is a whole number of the one before.
_BUCKETS = (0.5, 1, 2, 10, 20, 60, 120, 600, 1200, 3600, 7200, 21600, 86400)
_MOST_BUCKETS = 128
_SPARE_TRACKS = 2000
_LOSS_LAG_SECONDS = 3.0  # the loss of an idle worker has the time at which it was noticed
_LAPSES = {
    "not_watched": "the watch was off, its coordinator was down, or it could not store them",
    "damaged": "that part of the store is damaged",
    "late_agent": "its agent was starting",
    "agent_lost": "its agent was lost",
    "no_answer": "its agent gave no answer in time",
    "coordinator_behind": "the coordinator could not take its batches in time",
    "refused": "Ray would start no agent there",
}


def look_back(store: Store, since: float, until: float, target: Target, numbering: Numbering) -> ProfileData:
    """This blocks. The window shrinks to the time in which the target was there, but all gaps are told."""
    reading = store.read(since, until)
    choice = _choose(store, reading, target)
    start, end = extent(choice.stretch)
    gaps = gap_problems(choice.stretch, since, until)
    if choice.stretch.bucket_seconds > _BUCKETS[1] and 2 * (end - start) < reading.end - reading.start:
        choice = _choose(store, store.read(start, end), target)  # the rest of the range has cost it detail
        start, end = extent(choice.stretch)
    stretch = cut(choice.stretch, start, ceil_to(end, choice.stretch.bucket_seconds))
    finest = stretch.bucket_seconds
    bucket = ceil_to((end - start) / _MOST_BUCKETS, finest)
    profile = as_profile(thinned(stretch, start, bucket, _SPARE_TRACKS), start, end, numbering)
    profile.title, profile.asked = f"{choice.title}, {_from_to(start, end)}", choice.asked
    profile.problems[:0] = gaps
    if any(track.role == "remainder" for track in profile.owners.tracks):
        message = "Short calls are folded into remainders, and waits for them are inferred. Totals are exact."
        profile.problems.append(Problem("subtasks_folded", f"{message} A profile of now has each one."))
    if reading.cluster != store.cluster or reading.other_clusters:
        whose = "this cluster" if reading.cluster == store.cluster else f"the cluster {reading.cluster}"
        others = f" Left out: {counted(reading.other_clusters, 'other cluster')}." * bool(
            reading.other_clusters
        )
        message = f"The history's folder serves several clusters, and this is of {whose}.{others}"
        profile.problems.append(Problem("other_cluster", message))
    return profile


def as_profile(stretch: Stretch, start: float, end: float, numbering: Numbering) -> ProfileData:
    """`start` is no later than any of its segments."""
    profile = ProfileData(
        secrets.token_hex(8), "cluster", start, end - start, stretch.interval, stretch.bucket_seconds
    )
    profile.stacks, profile.pending, profile.cpus = stretch.stacks, list(stretch.pending), stretch.cpus
    profile.nodes = {
        key: replace(node, usage=cut_usage(node.usage, start, end)) for key, node in stretch.nodes.items()
    }
    assemble(profile, stretch.segments, defaultdict(lambda: 1, stretch.folded))
    losses = {loss.worker_id: loss for loss in stretch.losses}
    for vertex in profile.vertices.values():
        numbering.number(vertex)
        for attempt in (each for subtask in vertex.subtasks for each in subtask.attempts):
            key = attempt_key(attempt.task_id, attempt.number)
            attempt.outcome = "running" if key in stretch.running else "ended"
            if attempt.worker_id in losses and key in losses[attempt.worker_id].calls:
                attempt.outcome = losses[attempt.worker_id].cause if key not in stretch.running else "running"
            attempt.explanation = SENTENCES[attempt.outcome]
    latest = end + stretch.bucket_seconds + _LOSS_LAG_SECONDS
    inside = [loss for loss in losses.values() if start <= loss.at <= latest]
    profile.problems = [
        Problem(each.cause, each.message, each.node_id) for each in inside[:PROBLEMS_PER_CAUSE]
    ]
    profile.problems += stretch.problems
    profile.deaths = [Death(each.node_id, each.pid, each.cause) for each in inside if each.cause in DEADLY]
    return profile


def gap_problems(stretch: Stretch, start: float, end: float) -> list[Problem]:
    """One for each cause and node."""
    alike: dict[tuple[str, str | None], list[Lapse]] = defaultdict(list)
    for lapse in (*unwatched(stretch.watched, start, end), *stretch.lapses):
        lapse = lapse._replace(start=max(lapse.start, start), end=min(lapse.end, end))
        if lapse.end - lapse.start > SLOT_SECONDS:
            alike[lapse.cause, lapse.node_id].append(lapse)
    problems = []
    for (cause, node_id), own in list(alike.items())[: 2 * PROBLEMS_PER_CAUSE]:
        longest = max(own, key=lambda lapse: lapse.end - lapse.start)
        more = f", and at {counted(len(own) - 1, 'other time')}" * (len(own) > 1)
        message = (
            f"{duration(sum(each.end - each.start for each in own))} of samples are missing"
            f"{f' from node {node_id[:8]}' if node_id else ''}, {_from_to(longest.start, longest.end)}{more}:"
            f" {_LAPSES.get(cause, cause)}. That time counts as neither work nor idle."
        )
        problems.append(Problem("agent_lost" if cause == "refused" else cause, message, node_id))
    if unlisted := len(alike) - len(problems):
        problems.append(Problem("agent_lost", f"{counted(unlisted, 'more gap')} of nodes are not listed."))
    return problems


def clock_time(moment: float, pattern: str = "%F %T") -> str:
    return datetime.fromtimestamp(moment, timezone.utc).strftime(pattern)


def _from_to(start: float, end: float) -> str:
    is_one_day = clock_time(start, "%F") == clock_time(end, "%F")
    return f"from {clock_time(start)} to {clock_time(end, '%T' if is_one_day else '%F %T')} UTC"


def _choose(store: Store, reading: Reading, target: Target) -> Choice:
    if not reading.stored:
        first, last = store.extent()
        has = f"The store has what it saw {_from_to(first, last)}." if first and last else ""
        hint = has or "Turn it on with coordinator.watch() or `rayflame watch`."
        raise TargetNotFound(f"The watch sampled nothing {_from_to(reading.start, reading.end)}. {hint}")
    least = max((reading.end - reading.start) / _MOST_BUCKETS, reading.bucket_seconds)
    bucket = min((each for each in _BUCKETS if each >= least), default=_BUCKETS[-1])
    parts = (cut(each, reading.start, reading.end) for each in decoded(reading.stored))
    stretch = gathered(parts, bucket, _SPARE_TRACKS)
    return choose(replace(stretch, interval=stretch.interval or SLOT_SECONDS), target)


def extent(stretch: Stretch) -> tuple[float, float]:
    """From the first sample of any work to the last. With none, the time that was watched."""
    bucket, firsts, ends = stretch.bucket_seconds, [], []
    for segment in stretch.segments:
        columns = segment.columns
        is_work = np.repeat(np.array([t.work.kind != "ray" for t in segment.tracks], bool), columns.sizes)
        if is_work.any():
            buckets = (segment.start + columns.rows.slot * SLOT_SECONDS) // bucket * bucket
            last = buckets[is_work].max()
            filled = columns.per_track(columns.rows.micros * (is_work & (buckets == last))).max() / 1e6
            firsts.append(float(buckets[is_work].min()))
            ends.append(float(last + min(max(filled, SLOT_SECONDS / 10), bucket)))
    heard = max((end for _, end in stretch.watched), default=stretch.end)
    start = min(firsts, default=floor_to(stretch.start, bucket))
    return start, max(min(max(ends, default=stretch.end), stretch.end, heard), start + SLOT_SECONDS)
