"""`memory_growth` of a process: a worker, a driver or a child."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.memory.culprit import Culprit
from coordinator.findings.memory.trend import Trend, trend_of
from coordinator.profile.gauges import Curve
from coordinator.profile.growth import Growth
from coordinator.profile.memory import room_of
from coordinator.profile.model import ProfileData
from coordinator.profile.wording import counted, duration, roughly, size
from rayflame_workers.gauges import MEMORY
from rayflame_workers.protocol import SLOT_SECONDS

_LEAST_BYTES = 12e6
_LEAST_RATE = 0.5e6  # bytes a second
_MUCH_BYTES = 128e6  # counts at any rate
_MOST_EXAMINED = 40
_LOADS = re.compile(r"(^|_)(load|loads|preload|download|read|restore|from_pretrained|warm_?up)($|_)")
_LONGEST_LOAD_SECONDS = 300.0
_LIMITS = {"ray": "Ray kills a worker", "cgroup": "the container's limit is reached", "machine": "it is full"}


class Leak(NamedTuple):
    gauge: int
    curve: Curve
    trend: Trend


def leaks_of(profile: ProfileData) -> list[Leak]:
    """Fastest first."""
    found = []
    for number in profile.gauges.risen(MEMORY, _LEAST_BYTES):
        curve = profile.gauges.curve(number, profile.bucket_seconds)
        trend = trend_of(curve, _LEAST_BYTES)
        if trend and (trend.rate >= _LEAST_RATE or trend.high - trend.low >= _MUCH_BYTES):
            found.append(Leak(number, curve, trend))
    return sorted(found, key=lambda leak: -leak.trend.rate)


def find(profile: ProfileData, told: set[int], most: int) -> Iterator[Finding]:
    """Without the gauges in `told`. Processes that grow at the same line are one finding."""
    leaks = [each for each in profile.derived(leaks_of) if each.gauge not in told]
    node_rates: Counter[str] = Counter()
    for leak in leaks:
        node_rates[leak.curve.node_id] += round(leak.trend.rate) * profile.lasts(leak.curve)
    firsts: dict[tuple[str, str], Finding] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for position, leak in enumerate(leaks):
        if position >= _MOST_EXAMINED:
            tracks = profile.derived(Growth).tracks_of(leak.gauge)
            vertices = {
                profile.owners.subtasks[profile.owners.subtask[each.number]][0] for each in tracks[-8:]
            }
            counts.update([key for key in firsts if key[0] in vertices][:1])
        elif finding := _judge(profile, leak, node_rates[leak.curve.node_id]):
            firsts.setdefault((finding.vertex, finding.frame), finding)
            counts[finding.vertex, finding.frame] += 1
    for position, (key, finding) in enumerate(list(firsts.items())[:most], 1):
        more = f" So too: {counted(counts[key] - 1, 'more process', 'more processes')}." * (counts[key] > 1)
        if position == most < len(firsts):
            more += f" Not listed: {counted(len(firsts) - most, 'slower finding')} of this kind."
        yield replace(
            finding, message=finding.message + more, figures={**finding.figures, "processes": counts[key]}
        )


def _judge(profile: ProfileData, leak: Leak, node_rate: float) -> Finding | None:
    trend, culprit = leak.trend, Culprit.of_growth(profile, leak.gauge, leak.trend.start)
    if culprit is None or culprit.imports or culprit.key.endswith(".__init__"):  # these happen once
        return None
    is_alive = profile.lasts(leak.curve)
    left, limit = _time_left(profile, leak, node_rate) if is_alive else (math.inf, "")
    if _ends_in_time(culprit, left) or _is_one_load(culprit, trend, left):
        return None
    sentences = [
        f"{culprit.name} grows by {size(trend.rate)} a second{culprit.where}.",
        f"It went from {size(trend.low)} to {size(trend.high)} in {duration(trend.end - trend.start)} without"
        f" levelling off{_beside_peers(culprit, trend)}.",
        culprit.advice(is_alive),
        limit,
        "All of it came in one call, which may give it back when it ends." * bool(culprit.attempt),
    ]
    figures = growth_figures(culprit, trend) | ({"seconds_to_limit": left} if limit else {})
    return culprit.finding("memory_growth", sentences, **figures)


def growth_figures(culprit: Culprit, trend: Trend) -> dict[str, float]:
    return {
        "seconds": trend.end - trend.start,
        "bytes": trend.high - trend.low,
        "bytes_per_second": trend.rate,
        "share": culprit.share * culprit.is_sure,
    }


def _is_one_load(culprit: Culprit, trend: Trend, seconds_left: float) -> bool:
    """Whether a young call spent half of the growth in one visit to a function that, by its name, loads.

    The curve alone cannot tell that from a leak until some time after it has ended.
    """
    profile, track, attempt = culprit.profile, culprit.track, culprit.attempt
    seconds = trend.end - trend.start
    age = profile.started + trend.end - attempt.started if attempt and attempt.started else seconds
    is_one_thread = track.role != "remainder" and culprit.tracks[track.number] >= 0.9 * culprit.tracks.total()
    if not is_one_thread or age > _LONGEST_LOAD_SECONDS or seconds_left < seconds:
        return False
    rows = track.rows
    own = rows.at(np.flatnonzero(profile.places.are_own[rows.stack] & (rows.slot * SLOT_SECONDS < trend.end)))
    inside: dict[int, list[int]] = defaultdict(list)  # the stacks below each function that loads
    for stack in np.unique(own.stack).tolist():
        for frame in {at.frame for at in profile.stacks.shown(stack)}:
            if _LOADS.search(profile.stacks.frames[frame].function.rpartition(".")[2].lower()):
                inside[frame].append(stack)
    outside = (np.unique(own.slot[~np.isin(own.stack, stacks)]) * SLOT_SECONDS for stacks in inside.values())
    visits = (np.diff(np.r_[trend.start, times.clip(trend.start), trend.end]) for times in outside)
    return any(each.max() >= seconds / 2 for each in visits)


def _ends_in_time(culprit: Culprit, seconds_left: float) -> bool:
    """Whether it is one call's working memory: that call has ended well, or should before the limit."""
    attempt, profile = culprit.attempt, culprit.profile
    if attempt is None or attempt.outcome != "running":
        return attempt is not None and attempt.is_done
    others = profile.vertices[culprit.key].finished_seconds
    if not (others and attempt.started):
        return False
    age, usual = profile.started + profile.seconds - attempt.started, statistics.median(others)
    return age < 1.5 * usual and usual - age < seconds_left


def _time_left(profile: ProfileData, leak: Leak, node_rate: float) -> tuple[float, str]:
    node = profile.nodes.get(leak.curve.node_id)
    if not (node and node.usage):
        return math.inf, ""
    room = room_of(node.usage[-1])
    left = max(room.limit - room.used, 0) / node_rate
    pace = "this rate" if node_rate < 1.2 * leak.trend.rate else f"its processes' {size(node_rate)} a second"
    return left, (
        f"Its node uses {size(room.used)}, and at {size(room.limit)} {_LIMITS[room.killer]}:"
        f" in {roughly(left)} at {pace}."
    )


def _beside_peers(culprit: Culprit, trend: Trend) -> str:
    vertex = culprit.profile.vertices[culprit.key]
    if not culprit.subtask or culprit.subtask.is_lodger:
        return ""
    peers = [
        memory for each in vertex.subtasks[:200] if each is not culprit.subtask and (memory := each.memory)
    ]
    if not peers or np.median([abs(each.end - each.start) for each in peers]) > 0.2 * (
        trend.high - trend.low
    ):
        return ""
    stay = "its peer stays" if len(peers) == 1 else "its peers stay"
    return f", while {stay} near {size(np.median([each.end for each in peers]))}"
