"""`stuck`: a subtask whose stack never moves while its peers are elsewhere.

Standing still is not enough. It is not stuck if many stand still with it, if it waits for input or for
peers that are at work, or if its age puts it in another phase of the same work.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from coordinator.findings.finding import Finding
from coordinator.findings.peers import listed, may_be_a_phase, most_outliers, side_by_side
from coordinator.findings.survey import Activity, Survey
from coordinator.profile.places import Place, Wait
from coordinator.profile.wording import counted, duration

_KINDS = ("task", "actor", "data", "train", "tune")
_LEAST_SECONDS = 0.9
_MOST_PEER_SHARE = 0.1
_SETTLED = 0.97  # of the peers' samples in one place; a polling loop is seen elsewhere now and then
_PLACES_JUDGED = 8


def find(survey: Survey) -> Iterator[Finding]:
    for key, activities in survey.activities.items():
        if survey.profile.vertices[key].kind not in _KINDS:
            continue
        team = side_by_side(activities)
        still: dict[Place, list[Activity]] = defaultdict(list)
        for activity in team:
            if len(activity.places) == 1 and len(activity.subtask.attempts) <= 1:
                still[next(iter(activity.places))].append(activity)
        rare = [place for place in still if len(still[place]) <= most_outliers(len(team))]
        # With two, one of them must be allowed to wait for the other.
        if sum(len(still[place]) for place in rare) <= most_outliers(len(team)) or len(team) == 2:
            for place in rare[:_PLACES_JUDGED]:
                if finding := _judge(survey, team, place, still[place]):
                    yield finding


def _judge(survey: Survey, team: list[Activity], place: Place, there: list[Activity]) -> Finding | None:
    odd = max(there, key=lambda each: each.seconds)
    if odd.seconds < _LEAST_SECONDS or not _never_moved(survey, odd):
        return None
    frozen = set(there)
    peers = [each for each in team if each not in frozen]
    counts: Counter[Place] = Counter()
    for peer in peers:
        counts.update(peer.places)
    [(their_place, count)] = counts.most_common(1)
    usual, theirs = counts[place] / counts.total(), count / counts.total()
    if usual > _MOST_PEER_SHARE:
        return None
    its_wait, their_wait = place.waits_for(their_place), their_place.waits_for(place)
    at_barrier = their_wait is Wait.PEERS and theirs >= 0.5
    settled = theirs >= _SETTLED or sum(len(peer.places) == 1 for peer in peers) >= 0.75 * len(peers)
    is_blocked = 2 * odd.blocked > odd.samples
    peers_blocked = 2 * sum(peer.blocked for peer in peers) > counts.total()
    usage = odd.subtask.usage
    cpu_seconds = round(usage.user + usage.system - usage.native, 6)
    if at_barrier:
        # Peers that get through the barrier prove that it does too, between the samples.
        if its_wait is Wait.PEERS and len(peers) < 2:
            return None
        if is_blocked and cpu_seconds and not settled and _pass_through(peers, their_place):
            return None
    elif (
        len(peers) < 2
        or its_wait >= Wait.INPUT
        or their_wait is Wait.INPUT
        or (settled and not is_blocked and not peers_blocked)
        or may_be_a_phase(survey.profile, odd, peers, 1 - usual)
    ):
        return None
    how_often = "" if settled else "mostly " if theirs >= 0.5 else "elsewhere, most often "
    message = (
        f"{odd.name} has not moved from {place.chain} in {odd.samples:,} samples over"
        f" {duration(odd.seconds)}. Its {counted(len(peers), 'peer')} in {odd.key}"
        f" {'is' if len(peers) == 1 else 'are'} {how_often}in {their_place.phrase}. "
    )
    if is_blocked:
        message += "It is off CPU: look there for a lock, or for I/O without a timeout."
    else:
        message += "It is running: one long call, or a loop that does not end."
    if len(there) > 1:
        message += f" So too: {listed(frozen - {odd})}."
    figures = {"seconds": odd.seconds, "samples": odd.samples, "cpu_seconds": cpu_seconds}
    figures |= {"peers": len(peers), "subtasks": len(there)}
    return odd.finding("stuck", place, place.path[-1], message, **figures)


def _never_moved(survey: Survey, odd: Activity) -> bool:
    """A place hides what goes on in libraries, and what helper threads do while the work waits for them."""
    if any(attempt.outcome == "finished" for attempt in odd.subtask.attempts):
        return False
    tracks = odd.subtask.tracks
    helpers = [track for track in tracks if track.role != "task"]
    if sum(track.usage.user + track.usage.system for track in helpers) > 0.1 * odd.seconds:
        return False
    stacks = {row[0] for track in tracks if track.role == "task" for row in track}
    return sum(survey.places[stack].is_own for stack in stacks) == 1


def _pass_through(peers: list[Activity], barrier: Place) -> bool:
    elsewhere = sum(
        count
        for peer in peers
        for place, count in peer.places.items()
        if not place.waits_for() and place is not barrier
    )
    return elsewhere > (1 - _SETTLED) * sum(peer.samples for peer in peers)
