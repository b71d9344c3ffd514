"""`straggler`: one of several subtasks that run side by side spends far longer in one function.

A subtask is named only when all of this holds:

- The difference is large, and neither sampling noise nor the scatter among its peers explains it.
- The peers agree on where they are instead.
- It is not the one that waits. Being on or off CPU does not tell: peers may spin and a culprit may sleep.
- The peers are at something that is named like a barrier. Or else they are where it hardly ever is, and
  its age does not put it in another phase of the same work.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from coordinator.findings.finding import Finding
from coordinator.findings.peers import listed, may_be_a_phase, most_outliers, side_by_side
from coordinator.findings.shares import Region, Shares, regions
from coordinator.findings.survey import Activity, Survey
from coordinator.profile.places import Place, Wait
from coordinator.profile.stacks import Location
from coordinator.profile.wording import counted

KINDS = ("task", "actor", "data", "train")  # replicas and trials are meant to differ

# Shares of a subtask's time.
_EXCESS_AT_BARRIER = 0.3
_EXCESS_OTHERWISE = 0.5
_NEARLY_ALL = 0.7
_NEXT_TO_NONE = 0.03
_AS_GOOD = 0.1

_TIMES = 1.7
_TIMES_WHEN_STARVED = 2.5
_FALSE_ALARMS = 1e-3  # per vertex, from sampling noise
_DEVIATIONS = 5.0
_SUSPECTS = 16
_AHEAD_SAMPLES = 5


def find(survey: Survey) -> Iterator[Finding]:
    for key, activities in survey.activities.items():
        if survey.profile.vertices[key].kind in KINDS:
            team = [
                each for each in side_by_side(activities) if each.seconds >= 0.6 * (each.end - each.start)
            ]
            if len(team) >= 2:
                yield from _find_in(survey, team)


def advice(activity: Activity) -> str:
    if 2 * activity.blocked > activity.samples:
        return "It is mostly off CPU: look there for I/O, a sleep or a lock."
    if _is_starved(activity):
        return "It is mostly ready to run, but waits for a core more than it gets one."
    return "It is mostly running: look for skewed input or a slow path."


def _is_starved(activity: Activity) -> bool:
    usage = activity.subtask.usage
    return usage.queued > usage.user + usage.system


def _find_in(survey: Survey, team: list[Activity]) -> Iterator[Finding]:
    shares = Shares(team)
    means, leaders = shares.mean(team), shares.leaders()
    gaps = {region: most - means[region] for region, (most, _) in leaders.items()}
    named: set[Activity] = set()
    # Functions come before their lines.
    for region in sorted(gaps, key=lambda each: _AS_GOOD * isinstance(each, tuple) - gaps[each])[:_SUSPECTS]:
        if 2 * gaps[region] < _EXCESS_AT_BARRIER:
            continue
        _, odd = leaders[region]
        if odd not in named and (verdict := _judge(survey, team, shares, region, odd)):
            named.update(verdict[1])
            yield verdict[0]


def _judge(
    survey: Survey, team: list[Activity], shares: Shares, region: Region, odd: Activity
) -> tuple[Finding, set[Activity]] | None:
    column = shares.within(region)
    share = column[odd]
    halfway = (share + fmean(column[each] for each in team if each is not odd)) / 2
    outliers = {each for each, its in column.items() if its > halfway + (share - halfway) / 2} | {odd}
    peers = [each for each in team if each not in outliers]
    if len(outliers) > most_outliers(len(team)) or not _stands_out(odd, peers, column):
        return None
    usual = fmean(column[each] for each in peers)
    its_shares, peer_shares = shares.of(odd), shares.mean(peers)
    instead = max(peer_shares, key=lambda each: peer_shares[each] - its_shares.get(each, 0.0))
    theirs, there = peer_shares[instead], shares.within(instead)
    if sum(there[each] >= theirs / 3 for each in peers) < 0.8 * len(peers):
        return None
    place, their_place = _main_place([odd], region), _main_place(peers, instead)
    its_wait, their_wait = place.waits_for(their_place), their_place.waits_for(place)
    if its_wait > their_wait or their_wait is Wait.INPUT:
        return None
    at_barrier = their_wait > its_wait
    if not at_barrier:
        absent = theirs >= 0.4 and there[odd] <= 0.15 * theirs
        alone = share >= _NEARLY_ALL and usual <= _NEXT_TO_NONE
        # Two long lines of one function are more likely two phases than a culprit and a barrier.
        phases = place.frames == their_place.frames and all(len(each.places) == 1 for each in peers)
        if len(peers) < 2 or share - usual < _EXCESS_OTHERWISE or not (absent or alone) or phases:
            return None
        if may_be_a_phase(survey.profile, odd, peers, share - usual) or _is_ahead(
            survey, odd, region, instead
        ):
            return None
    at = _outermost(place, region, its_shares, peer_shares)
    message = (
        f"{odd.name} spends {share:.0%} of its time in {place.chain}, against {usual:.0%} for"
        f" {counted(len(peers), 'peer')} in {odd.key}, which {'wait' if at_barrier else 'are'} in"
        f" {their_place.phrase} instead ({theirs:.0%}). {advice(odd)}"
    )
    if len(outliers) > 1:
        message += f" So too: {listed(outliers - {odd})}."
    figures = {"share": share, "peer_share": usual, "peers": len(peers), "subtasks": len(outliers)}
    figures["seconds"] = (share - usual) * odd.seconds
    return odd.finding("straggler", place, at, message, **figures), outliers


def _stands_out(odd: Activity, peers: Sequence[Activity], column: dict[Activity, float]) -> bool:
    values = [column[each] for each in peers]
    share, usual = column[odd], fmean(values)
    # Where cores are short, equal work takes unequal time.
    times = _TIMES_WHEN_STARVED if _is_starved(odd) else _TIMES
    if share - usual < _EXCESS_AT_BARRIER or share < times * usual:
        return False
    samples = sum(each.samples for each in peers)
    # Chernoff's bound for so many samples in the region, and for so few of the peers'.
    pooled = (share * odd.samples + usual * samples) / (odd.samples + samples)
    surprise = odd.samples * _divergence(share, pooled) + samples * _divergence(usual, pooled)
    if surprise < math.log((len(peers) + 1) / _FALSE_ALARMS):
        return False
    # Long phases make samples depend on each other, which shows as scatter beyond that noise.
    scatter = sum((value - usual) ** 2 for value in values) / max(1, len(peers) - 1)
    noise = usual * (1 - usual) * len(peers) / samples
    return (share - usual) ** 2 >= _DEVIATIONS**2 * (scatter - noise)


def _divergence(seen: float, expected: float) -> float:
    pairs = (seen, expected), (1 - seen, 1 - expected)
    return sum(part * math.log(part / whole) for part, whole in pairs if part > 1e-9)


def _main_place(activities: Sequence[Activity], region: Region) -> Place:
    counts: Counter[Place] = Counter()
    for activity in activities:
        counts.update(activity.places)
    return next(place for place, _ in counts.most_common() if region in regions(place))


def _outermost(
    place: Place, region: Region, its: dict[Region, float], theirs: dict[Region, float]
) -> Location:
    """The first function on the way down that accounts for the difference, or else the line."""

    def excess(each: Region) -> float:
        return its[each] - theirs.get(each, 0.0)

    enough = excess(region) - _AS_GOOD
    in_region = next(at for at in place.path if region in (at, at.frame))
    return next((at for at in dict.fromkeys(place.path) if excess(at.frame) >= enough), in_region)


def _is_ahead(survey: Survey, odd: Activity, region: Region, instead: Region) -> bool:
    """Whether it was seen where the peers still are, and then left for good."""
    slots: dict[Region, list[int]] = {region: [], instead: []}
    for track in odd.subtask.tracks:
        for stack, _, slot, count, _ in track:
            for each in regions(survey.places[stack]) & slots.keys():
                slots[each] += [slot] * min(count, _AHEAD_SAMPLES)
    return len(slots[instead]) >= _AHEAD_SAMPLES and max(slots[instead]) <= min(slots[region])
