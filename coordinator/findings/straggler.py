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
from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

from coordinator.findings.activity import Activity
from coordinator.findings.finding import Finding
from coordinator.findings.peers import Team, listed, most_outliers, side_by_side
from coordinator.findings.shares import Region, Shares, regions
from coordinator.findings.survey import Survey
from coordinator.profile.columns import Array
from coordinator.profile.places import Place, Wait
from coordinator.profile.stacks import Location
from coordinator.profile.waits.wording import doing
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
_AHEAD_SAMPLES = 5
_LOOP_BUCKETS = 4


def find(survey: Survey) -> Iterator[Finding]:
    for key, activities in survey.activities.items():
        if survey.profile.vertices[key].kind in KINDS:
            team = side_by_side(activities)
            team = team.where(team.figures.seconds >= 0.6 * (team.figures.end - team.figures.start))
            if len(team) >= 2:
                yield from _find_in(Team(survey, team))


def advice(activity: Activity) -> str:
    if not activity.has_run_state:
        return "Look there for skewed input, a slow path, I/O or a lock."
    if 2 * activity.blocked > activity.samples:
        if wait := activity.wait:
            return f"It mostly {doing(wait)}."
        return "It is mostly off CPU: look there for I/O, a sleep or a lock."
    if _is_starved(activity):
        return "It is mostly ready to run, but waits for a core more than it gets one."
    return "It is mostly running: look for skewed input or a slow path."


def _is_starved(activity: Activity) -> bool:
    usage = activity.subtask.usage
    return usage.queued > usage.user + usage.system


class _Suspect(NamedTuple):
    """The member that spends most in a region, if it stands out there."""

    region: Region
    odd: Activity
    outliers: frozenset[Activity]  # with `odd`
    peers: Array
    share: float
    usual: float  # the peers' share
    gap: float  # to the team's mean


def _find_in(team: Team) -> Iterator[Finding]:
    shares = Shares(team)
    # Nobody stands out where the team's mean is this high, even if all the outliers are always there.
    few = most_outliers(len(team)) / len(team)
    ceiling = few + (1 - few) * min(1 / _TIMES, 1 - _EXCESS_AT_BARRIER)
    floor = _EXCESS_AT_BARRIER / len(team)
    open_regions = [region for region, mean in shares.mean().items() if floor <= mean <= ceiling]
    suspects = filter(None, (_suspect(team, region, shares.within(region)) for region in open_regions))
    named: set[Activity] = set()
    whereabouts = cache(partial(_where_peers_are, shares))
    # Functions come before their lines.
    for each in sorted(suspects, key=lambda each: _AS_GOOD * isinstance(each.region, tuple) - each.gap):
        if each.odd not in named and (
            finding := _judge(team, shares, each, whereabouts(each.odd, each.outliers))
        ):
            named.update(each.outliers)
            yield finding


def _suspect(team: Team, region: Region, column: Array) -> _Suspect | None:
    leader = int(column.argmax())
    odd, share = team.members[leader], float(column[leader])
    if share < _EXCESS_AT_BARRIER:
        return None
    halfway = (share + (column.sum() - share) / (len(team) - 1)) / 2
    peers = column <= halfway + (share - halfway) / 2
    peers[leader] = False
    if (~peers).sum() > most_outliers(len(team)):
        return None
    if not _stands_out(odd, share, column[peers], int(team.samples[peers].sum())):
        return None
    usual, gap = float(column[peers].mean()), share - float(column.mean())
    return _Suspect(region, odd, frozenset(team.part(~peers)), peers, share, usual, gap)


class _Whereabouts(NamedTuple):
    its_shares: dict[Region, float]
    peer_shares: dict[Region, float]
    instead: Region  # where the peers are most that the odd one is not
    there: Array  # each member's share in that
    their_place: Place


def _where_peers_are(shares: Shares, odd: Activity, outliers: frozenset[Activity]) -> _Whereabouts:
    its, theirs = shares.of(odd), shares.mean(without=list(outliers))
    instead = max(theirs, key=lambda each: round(theirs[each] - its[each], 9))
    there = shares.within(instead)
    return _Whereabouts(its, theirs, instead, there, shares.main_place(instead, without=list(outliers)))


def _judge(team: Team, shares: Shares, suspect: _Suspect, whereabouts: _Whereabouts) -> Finding | None:
    region, odd, outliers, peers, share, usual, _ = suspect
    its_shares, peer_shares, instead, there, their_place = whereabouts
    theirs, peer_count = peer_shares[instead], len(team) - len(outliers)
    if (there[peers] >= theirs / 3).mean() < 0.8:
        return None
    place = shares.main_place(region, odd)
    its_wait, their_wait = place.waits_for(their_place), their_place.waits_for(place)
    if its_wait > their_wait or their_wait is Wait.INPUT:
        return None
    at_barrier = their_wait > its_wait
    if not at_barrier:
        absent = theirs >= 0.4 and its_shares[instead] <= 0.15 * theirs
        alone = share >= _NEARLY_ALL and usual <= _NEXT_TO_NONE
        # Two long lines of one function are more likely two phases than a culprit and a barrier.
        phases = place.frames == their_place.frames and (team.only_places[peers] >= 0).all()
        if peer_count < 2 or share - usual < _EXCESS_OTHERWISE or not (absent or alone) or phases:
            return None
        if team.may_be_a_phase(odd, peers, share - usual) and not _loop_through(team, peers, place):
            return None
        if _is_ahead(team.survey, odd, region, instead):
            return None
    at = _outermost(place, region, its_shares, peer_shares)
    message = (
        f"{odd.name} spends {share:.0%} of its time in {place.chain}, against {usual:.0%} for"
        f" {counted(peer_count, 'peer')} in {odd.key}, which {'wait' if at_barrier else 'are'} in"
        f" {their_place.phrase} instead ({theirs:.0%}). {advice(odd)}"
    )
    if len(outliers) > 1:
        message += f" So too: {listed(outliers - {odd})}."
    figures = {"share": share, "peer_share": usual, "peers": peer_count, "subtasks": len(outliers)}
    figures["seconds"] = (share - usual) * odd.seconds
    return odd.finding("straggler", place, at, message, **figures)


def _stands_out(odd: Activity, share: float, values: Array, samples: int) -> bool:
    """`values` are the peers' shares, and `samples` the sum of their samples."""
    usual, peers = float(values.mean()), len(values)
    # Where cores are short, equal work takes unequal time.
    times = _TIMES_WHEN_STARVED if _is_starved(odd) else _TIMES
    if share - usual < _EXCESS_AT_BARRIER or share < times * usual:
        return False
    # Chernoff's bound for so many samples in the region, and for so few of the peers'.
    pooled = (share * odd.samples + usual * samples) / (odd.samples + samples)
    surprise = odd.samples * _divergence(share, pooled) + samples * _divergence(usual, pooled)
    if surprise < math.log((peers + 1) / _FALSE_ALARMS):
        return False
    # Long phases make samples depend on each other, which shows as scatter beyond that noise.
    scatter = float(((values - usual) ** 2).sum()) / max(1, peers - 1)
    noise = usual * (1 - usual) * peers / samples
    return (share - usual) ** 2 >= _DEVIATIONS**2 * (scatter - noise)


def _divergence(seen: float, expected: float) -> float:
    pairs = (seen, expected), (1 - seen, 1 - expected)
    return sum(part * math.log(part / whole) for part, whole in pairs if part > 1e-9)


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


def _loop_through(team: Team, peers: Array, place: Place) -> bool:
    """Whether the peers keep entering and leaving a function on the way to `place`. Then age is no excuse."""
    frames, places = place.frames - {place.path[0].frame}, team.survey.places

    def loops(peer: Activity) -> bool:
        slots: dict[bool, set[int]] = {True: set(), False: set()}
        for stack, _, slot, _, _ in chain.from_iterable(peer.subtask.tracks):
            slots[not frames.isdisjoint(places[stack].frames)].add(slot)
        return len(slots[True] & slots[False]) >= _LOOP_BUCKETS

    return all(map(loops, team.part(peers)))
