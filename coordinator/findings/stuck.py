"""`stuck`: a subtask whose stack never moves while its peers are elsewhere.

Standing still is not enough. It is not stuck if many stand still with it, if it waits for input or for
peers that are at work, or if its age puts it in another phase of the same work.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from coordinator.findings.activity import Activity
from coordinator.findings.finding import Finding
from coordinator.findings.peers import Team, listed, most_outliers, side_by_side
from coordinator.findings.survey import Survey
from coordinator.profile.places import Place, Wait
from coordinator.profile.waits.wording import doing
from coordinator.profile.wording import counted, duration

_KINDS = ("task", "actor", "data", "train", "tune")
_LEAST_SECONDS = 0.9
_MOST_PEER_SHARE = 0.1
_SETTLED = 0.97  # of the peers' samples in one place; a polling loop is seen elsewhere now and then


def find(survey: Survey) -> Iterator[Finding]:
    for key, activities in survey.activities.items():
        if survey.profile.vertices[key].kind not in _KINDS:
            continue
        team = Team(survey, side_by_side(activities))
        still: dict[int, list[int]] = defaultdict(list)  # place -> members
        for member in np.flatnonzero(team.only_places >= 0).tolist():
            if len(team.members[member].subtask.attempts) <= 1:
                still[team.members[member].only_place].append(member)
        rare = [place for place in still if len(still[place]) <= most_outliers(len(team))]
        # With two, one of them must be allowed to wait for the other.
        if rare and (sum(len(still[place]) for place in rare) <= most_outliers(len(team)) or len(team) == 2):
            everyone = survey.places_of(team.members.numbers), int(team.members.figures.blocked.sum())
            for place in rare:
                if finding := _judge(team, survey.places.all[place], still[place], *everyone):
                    yield finding


def _judge(
    team: Team, place: Place, members: list[int], samples: Counter[Place], blocked: int
) -> Finding | None:
    """`samples` and `blocked` are those of the whole team."""
    there = [team.members[member] for member in members]
    odd = max(there, key=lambda each: each.seconds)
    if odd.seconds < _LEAST_SECONDS or not _never_moved(team.survey, odd):
        return None
    are_peers, peers = np.ones(len(team), bool), len(team) - len(there)
    are_peers[members] = False
    counts = samples.copy()
    counts[place] -= sum(each.samples for each in there)
    [(their_place, count)] = counts.most_common(1)
    usual, theirs = counts[place] / counts.total(), count / counts.total()
    if usual > _MOST_PEER_SHARE:
        return None
    its_wait, their_wait = place.waits_for(their_place), their_place.waits_for(place)
    at_barrier = their_wait is Wait.PEERS and theirs >= 0.5
    settled = theirs >= _SETTLED or (team.only_places[are_peers] >= 0).mean() >= 0.75
    is_blocked = 2 * odd.blocked > odd.samples
    peers_blocked = 2 * (blocked - sum(each.blocked for each in there)) > counts.total()
    usage = odd.subtask.usage
    cpu_seconds = round(usage.user + usage.system - usage.native, 6)
    if at_barrier:
        # Peers that get through the barrier prove that it does too, between the samples.
        if its_wait is Wait.PEERS and peers < 2:
            return None
        if is_blocked and cpu_seconds and not settled and _pass_through(counts, their_place):
            return None
    elif (
        peers < 2
        or its_wait >= Wait.INPUT
        or their_wait is Wait.INPUT
        or (settled and not is_blocked and not peers_blocked)
        or team.may_be_a_phase(odd, are_peers, 1 - usual)
    ):
        return None
    how_often = "" if settled else "mostly " if theirs >= 0.5 else "elsewhere, most often "
    message = (
        f"{odd.name} has not moved from {place.chain} in {odd.samples:,} samples over"
        f" {duration(odd.seconds)}. Its {counted(peers, 'peer')} in {odd.key}"
        f" {'is' if peers == 1 else 'are'} {how_often}in {their_place.phrase}. "
    )
    if not odd.has_run_state:
        message += "Look there for a lock, for I/O without a timeout, or for a loop that does not end."
    elif is_blocked:
        unknown = "is off CPU: look there for a lock, or for I/O without a timeout"
        message += f"It {doing(wait) if (wait := odd.wait) else unknown}."
    else:
        message += "It is running: one long call, or a loop that does not end."
    if len(there) > 1:
        message += f" So too: {listed({*there} - {odd})}."
    figures = {"seconds": odd.seconds, "samples": odd.samples, "cpu_seconds": cpu_seconds}
    figures |= {"peers": peers, "subtasks": len(there)}
    return odd.finding("stuck", place, place.path[-1], message, **figures)


def _never_moved(survey: Survey, odd: Activity) -> bool:
    """A place hides what goes on in libraries, and what helper threads do while the work waits for them."""
    if any(attempt.is_done for attempt in odd.subtask.attempts):
        return False
    tracks = odd.subtask.tracks
    helpers = [track for track in tracks if track.role != "task"]
    if sum(track.usage.user + track.usage.system for track in helpers) > 0.1 * odd.seconds:
        return False
    stacks = {row[0] for track in tracks if track.role == "task" for row in track}
    return sum(survey.places[stack].is_own for stack in stacks) == 1


def _pass_through(samples: Counter[Place], barrier: Place) -> bool:
    elsewhere = sum(
        count for place, count in samples.items() if not place.waits_for() and place is not barrier
    )
    return elsewhere > (1 - _SETTLED) * samples.total()
