"""The last seconds of a worker that crashed or was killed for memory, and who had taken that memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.memory.culprit import Culprit
from coordinator.findings.memory.leaks import growth_figures, leaks_of
from coordinator.findings.memory.trend import Trend
from coordinator.profile.gauges import Curve
from coordinator.profile.growth import Growth
from coordinator.profile.memory import DEADLY, Death, Scales, room_of
from coordinator.profile.model import ProfileData
from coordinator.profile.wording import counted, duration, harmless, size
from rayflame_workers.gauges import ENDED
from rayflame_workers.protocol import AWAITING, SLOT_SECONDS

_MOST_TOLD = 3
_SUDDEN_BYTES = 100e6  # a rise that may explain a death although it was no trend
_CURVE_POINTS = 5


class Story(NamedTuple):
    findings: list[Finding]
    told: set[int]  # the gauges whose growth they cover


def find(profile: ProfileData) -> Story:
    """The earliest deaths come first: later ones often follow from them."""
    scales, story = Scales(profile.gauges, profile.bucket_seconds), Story([], set())
    ended = {
        (profile.gauges.nodes[at], profile.gauges.gauges[at].pid) for at in profile.gauges.numbers(ENDED)
    }
    deaths = {
        (each.node_id, each.pid): Death(each.node_id, each.pid, each.outcome)
        for each in profile.owners.attempts
        if each.outcome in DEADLY and (each.node_id, each.pid) in ended
    } | {(each.node_id, each.pid): each for each in profile.deaths}
    known = [(death, scales.numbers[key]) for key, death in deaths.items() if key in scales.numbers]
    growth = profile.derived(Growth)
    curves = {at: profile.gauges.curve(at, profile.bucket_seconds) for _, at in known}
    # Ray kills idle workers first, and their deaths matter only if no other follows.
    known = [each for each in known if growth.tracks_of(each[1]) or curves[each[1]].gauge.label] or known[:1]
    known.sort(key=lambda each: curves[each[1]].times[-1])
    for position, (death, gauge) in enumerate(known[:_MOST_TOLD]):
        untold = len(known) - _MOST_TOLD if position == _MOST_TOLD - 1 else 0
        more = f"{counted(untold, 'more worker')} died after it." * (untold > 0)
        story.findings.extend(_tell(profile, scales, death, gauge, story.told, more))
    return story


def _tell(
    profile: ProfileData, scales: Scales, death: Death, gauge: int, told: set[int], more: str
) -> Iterator[Finding]:
    curve = profile.gauges.curve(gauge, profile.bucket_seconds)
    at = min(float(curve.times[-1]) + profile.bucket_seconds, profile.seconds)
    victim = _last_seen(profile, gauge)
    name = victim.name if victim else f"an idle worker{f' of {curve.gauge.label}' * bool(curve.gauge.label)}"
    is_for_memory = death.cause == "out_of_memory"
    fate = "was killed by Ray for lack of memory" if is_for_memory else "died"
    sentences = [f"{name} {fate} {duration(at)} into the window.", _curve_sentence(curve)]
    last = f"It was last seen in {victim.place.chain}." if victim else ""
    figures = {"seconds": profile.seconds - at, "died_at": at, "end_bytes": float(curve.last[-1])}
    near = [number for (node_id, _), number in scales.numbers.items() if node_id == death.node_id]
    grown = _fastest(profile, near if is_for_memory else scales.families[death.node_id, death.pid], at)
    culprit = grown and Culprit.of_growth(profile, grown[0], grown[1].start)
    if grown and culprit and grown[0] not in told:
        number, trend = grown
        told.add(number)
        who = "It" if number == gauge else f"The one that grew is another: {culprit.name}. It"
        grew = f"{who} had grown by {size(trend.rate)} a second, to {size(trend.high)}."
        doubt = (
            "" if is_for_memory else "A worker that the kernel kills for memory dies like this: see `dmesg`."
        )
        told_all = [*sentences, last, grew, culprit.where_it_grows(), doubt, more]
        yield culprit.finding("memory_growth", told_all, **figures | growth_figures(culprit, trend))
        if number == gauge:
            return
        sentences, more = sentences[:1], f"The memory had gone to {culprit.name}."
    elif is_for_memory:
        more = f"{_who_held(profile, near, at, death)} {more}"
    else:
        more = (
            f"The cause may be a signal or a crash in native code: see the log of process {death.pid}. {more}"
        )
    if victim:
        yield victim.finding("died", [*sentences, last, more.strip()], **figures)
    else:
        message = harmless(" ".join([*sentences, more.strip()]))
        yield Finding("died", curve.gauge.label, None, "", f"A{message[1:]}", 0, death.node_id, figures)


def _last_seen(profile: ProfileData, gauge: int) -> Culprit | None:
    """A track's rows are in the order in which their stacks were first seen in each bucket."""
    tracks = profile.derived(Growth).tracks_of(gauge)
    latest = [
        (track.role == "task", int(rows.slot[at]), track.number, int(rows.stack[at]))
        for track in tracks
        if (rows := track.rows).size
        for at in [rows.size - 1 - int((rows.slot + (rows.state & AWAITING == 0) / 2)[::-1].argmax())]
    ]
    if not latest:
        return None
    _, slot, number, stack = max(latest)
    found = Culprit.of_time(profile, [profile.owners.tracks[number]], slot * SLOT_SECONDS)
    if found:
        found.place = profile.places[stack]
    return found


def _curve_sentence(curve: Curve) -> str:
    if curve.high.max() - curve.low.min() < 0.05 * curve.high.max():
        return f"Its memory stayed near {size(curve.last[-1])}."
    picked = np.unique(np.linspace(0, len(curve.times) - 1, _CURVE_POINTS)[1:].round().astype(int))
    return f"Its memory went {' > '.join(map(size, [int(curve.low[0]), *curve.last[picked].tolist()]))}."


def _fastest(profile: ProfileData, gauges: list[int], until: float) -> tuple[int, Trend] | None:
    """The process that had gained most by then, of those that grew steadily or by much."""
    trends = {leak.gauge: leak.trend for leak in profile.derived(leaks_of) if leak.gauge in gauges}
    for number in set(gauges) - trends.keys():
        curve = profile.gauges.curve(number, profile.bucket_seconds).during(0, until)
        if len(curve.times) and curve.times[-1] >= until - 2 * profile.bucket_seconds:
            low, high = int(curve.low.min()), int(curve.high[-2:].max())
            start = float(curve.times[np.flatnonzero(curve.low <= low + 0.05 * (high - low))[-1]])
            end = max(until, start + SLOT_SECONDS)
            if high - low >= max(_SUDDEN_BYTES, high / 2):
                trends[number] = Trend(start, end, low, high, (high - low) / (end - start))
    return max(trends.items(), key=lambda item: item[1].high - item[1].low, default=None)


def _who_held(profile: ProfileData, gauges: list[int], at: float, death: Death) -> str:
    curves = (
        (profile.gauges.curve(number, profile.bucket_seconds).during(at - 2, at), number) for number in gauges
    )
    most, number = max((int(curve.high.max(initial=0)), number) for curve, number in curves)
    holder = Culprit.of_time(profile, profile.derived(Growth).tracks_of(number))
    gauge, node = profile.gauges.gauges[number], profile.nodes.get(death.node_id)
    name = holder.name if holder else gauge.label or f"process {gauge.pid}"
    limit = f" of the node's {size(room_of(node.usage[-1]).limit)}" if node and node.usage else ""
    return f"Of the processes that were sampled there, {name} held most: {size(most)}{limit}."
