"""The last seconds of a worker that crashed or was killed for memory, and who had taken that memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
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
_LAST_SECONDS = 2.0
_KERNEL_KILL = "If the kernel killed it for lack of memory, `dmesg` on its node says so."


class Story(NamedTuple):
    findings: list[Finding]
    told: set[int]  # the gauges whose growth they cover


class _Grower(NamedTuple):
    gauge: int
    trend: Trend
    culprit: Culprit


def find(profile: ProfileData) -> Story:
    """The earliest deaths come first: later ones often follow from them."""
    scales, story = Scales(profile.gauges, profile.bucket_seconds), Story([], set())
    victims = [_Victim(profile, scales, each) for each in _deaths(profile) if each[:2] in scales.numbers]
    # Ray kills idle workers first, and their deaths matter only if no other follows.
    victims = [each for each in victims if each.had_work] or [each for each in victims if each.is_for_memory][
        :1
    ]
    victims.sort(key=lambda each: each.read_until)
    # Ray kills several at once. Of those, the one that grew goes first.
    if victims and (grower := victims[0].grower):
        soon = victims[0].read_until + _LAST_SECONDS
        victims.sort(key=lambda each: not (each.gauge == grower.gauge and each.read_until <= soon))
    untold = len(victims) - _MOST_TOLD
    for position, victim in enumerate(victims[:_MOST_TOLD], 1):
        more = f"{counted(untold, 'more worker')} died too." * (untold > 0 and position == _MOST_TOLD)
        story.findings.extend(victim.findings(story.told, more))
    return story


def _deaths(profile: ProfileData) -> list[Death]:
    gauges = profile.gauges
    gone = {(gauges.nodes[at], gauges.gauges[at].pid) for at in gauges.numbers(ENDED)}
    of_attempts = (
        Death(each.node_id, each.pid, each.outcome)
        for each in (profile.owners.attempts if gone else ())
        if each.outcome in DEADLY and (each.node_id, each.pid) in gone
    )
    return list({each[:2]: each for each in (*of_attempts, *profile.deaths)}.values())


@dataclass
class _Victim:
    profile: ProfileData
    scales: Scales
    death: Death

    @property
    def gauge(self) -> int:
        return self.scales.numbers[self.death[:2]]

    @cached_property
    def curve(self) -> Curve:
        return self.profile.gauges.curve(self.gauge, self.profile.bucket_seconds)

    @property
    def read_until(self) -> float:
        return min(float(self.curve.times[-1]) + self.profile.bucket_seconds, self.profile.seconds)

    @property
    def had_work(self) -> bool:
        return bool(self.profile.derived(Growth).tracks_of(self.gauge) or self.curve.gauge.label)

    @property
    def is_for_memory(self) -> bool:
        return self.death.cause == "out_of_memory"

    @cached_property
    def suspects(self) -> list[int]:
        """The gauges of the processes whose growth could explain the death."""
        if not self.is_for_memory:
            return self.scales.families.get(self.death[:2], [self.gauge])
        return [at for (node_id, _), at in self.scales.numbers.items() if node_id == self.death.node_id]

    @cached_property
    def grower(self) -> _Grower | None:
        """A crash has many causes. Memory is suspected only if it was still rising, and not by imports."""
        since = 0.0 if self.is_for_memory else self.read_until - _LAST_SECONDS
        grown = _fastest(self.profile, self.suspects, since, self.read_until)
        culprit = grown and Culprit.of_growth(self.profile, grown[0], grown[1].start)
        if not (grown and culprit) or (culprit.imports and not self.is_for_memory):
            return None
        return _Grower(*grown, culprit)

    def findings(self, told: set[int], more: str) -> Iterator[Finding]:
        """`memory_growth` for one that grew and is not yet `told`, and `died` unless that was this worker."""
        seen, grower, label = _last_seen(self.profile, self.gauge), self.grower, self.curve.gauge.label
        at = self.read_until + self.death.unseen
        name = seen.name if seen else f"a worker of {label}" if label else "a worker with no samples"
        fate = "was killed by Ray for lack of memory" if self.is_for_memory else "died"
        died = f"{name} {fate} {duration(at)} into the window"
        curve = [_curve_sentence(self.curve), self._unseen_sentence()]
        figures = {"seconds": max(self.profile.seconds - at, 0.0), "died_at": at}
        figures["end_bytes"] = float(self.curve.last[-1])
        if grower and grower.gauge not in told:
            told.add(grower.gauge)
            _, trend, culprit = grower
            grew = f"by {size(trend.rate)} a second{culprit.where}"
            lives = self._curve_of(grower.gauge).times[-1] > at and grower.gauge != self.gauge
            advice = [culprit.advice(lives), "" if self.is_for_memory else _KERNEL_KILL, more]
            if grower.gauge == self.gauge:
                last = f"It was last seen in {seen.place.chain}." if seen else ""
                said = [f"{died}, after growing {grew}.", *curve, last, *advice]
                yield culprit.finding("memory_growth", said, **figures | growth_figures(culprit, trend))
                return
            said = [f"{died}, but the one that grew is {culprit.name}: {grew}."]
            said += [f"That went from {size(trend.low)} to {size(trend.high)}.", *advice]
            yield culprit.finding("memory_growth", said, **figures | growth_figures(culprit, trend))
            more = ""
        if seen:
            said = [f"{died}, and was last seen in {seen.place.chain}.", *curve, self._why(), more]
            yield seen.finding("died", said, **figures)
        else:
            message = harmless(" ".join(filter(None, [f"A{died[1:]}.", *curve, self._why(), more])))
            yield Finding("died", label, None, "", message, 0, self.death.node_id, figures)

    def _curve_of(self, gauge: int) -> Curve:
        return self.profile.gauges.curve(gauge, self.profile.bucket_seconds)

    def _unseen_sentence(self) -> str:
        unseen = self.death.unseen
        return f"Its last {duration(unseen)} were lost with its node's agent." * (unseen >= SLOT_SECONDS)

    def _why(self) -> str:
        if self.grower and self.grower.gauge != self.gauge:
            return f"The one that grew is {self.grower.culprit.name}."
        if not self.is_for_memory:
            log = f"see the log of process {self.death.pid}"
            return f"The cause may be a signal or a crash in native code: {log}."
        span = self.read_until - _LAST_SECONDS, self.read_until
        most, number = max(
            (int(self._curve_of(at).during(*span).high.max(initial=0)), at) for at in self.suspects
        )
        holder = Culprit.of_time(self.profile, self.profile.derived(Growth).tracks_of(number))
        gauge, node = self.profile.gauges.gauges[number], self.profile.nodes.get(self.death.node_id)
        name = holder.name if holder else gauge.label or f"process {gauge.pid}"
        limit = f" of the node's {size(room_of(node.usage[-1]).limit)}" if node and node.usage else ""
        return f"Of the processes that were sampled there, {name} held most: {size(most)}{limit}."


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
    quarters = np.linspace(0, len(curve.times) - 1, 5)[1:].round().astype(int)
    first, *between, last = [size(curve.low[0]), *map(size, curve.last[quarters].tolist())]
    between = [each for each in dict.fromkeys(between) if each not in (first, last)]
    if first == last and not between:
        return f"Its memory ended at {last}, and had been up to {size(curve.high.max())}."
    through = f" through {', '.join(between)}" * bool(between)
    return f"Its memory went from {first}{through} to {last}."


def _fastest(profile: ProfileData, gauges: list[int], since: float, until: float) -> tuple[int, Trend] | None:
    """The process that had gained most by then, of those that grew steadily or by much."""
    trends = {
        leak.gauge: leak.trend
        for leak in profile.derived(leaks_of)
        if leak.gauge in gauges and leak.trend.start < until <= leak.curve.times[-1] + 2 * _LAST_SECONDS
    }
    for number in set(gauges) - trends.keys():
        curve = profile.gauges.curve(number, profile.bucket_seconds).during(since, until)
        if len(curve.times) and curve.times[-1] >= until - 2 * profile.bucket_seconds:
            low, high = int(curve.low.min()), int(curve.high[-2:].max())
            start = float(curve.times[np.flatnonzero(curve.low <= low + 0.05 * (high - low))[-1]])
            end = max(until, start + SLOT_SECONDS)
            if high - low >= max(_SUDDEN_BYTES, high / 4):
                trends[number] = Trend(start, end, low, high, (high - low) / (end - start))
    return max(trends.items(), key=lambda item: item[1].high - item[1].low, default=None)
