"""`deadlock`, inferred: all ranks wait for each other, but not in the same collective.

No reference names what a collective waits for. So every rank must have been sampled, and none may have moved.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from coordinator.findings.activity import Activity
from coordinator.findings.finding import Finding
from coordinator.findings.peers import listed, side_by_side
from coordinator.findings.survey import Survey
from coordinator.profile.places import Place
from coordinator.profile.waits.routes import has_unread_work
from coordinator.profile.wording import duration

_KINDS = ("task", "actor", "train")
_LEAST_SECONDS = 2.5
_MOST_PLACES = 3


def find(survey: Survey) -> Iterator[Finding]:
    profile = survey.profile
    if profile.seconds < _LEAST_SECONDS or has_unread_work(profile):
        return
    for key, ranks in survey.activities.items():
        vertex = profile.vertices[key]
        is_whole = vertex.kind in _KINDS and len(side_by_side(ranks)) == len(vertex.subtasks) >= 2
        if is_whole and all(_stands_at_a_meeting(survey, each) for each in ranks):
            groups: dict[Place, list[Activity]] = defaultdict(list)
            for each in ranks:
                groups[survey.places.all[each.only_place]].append(each)
            # The same call from two lines may be one meeting, as when rank 0 has a branch of its own.
            if len({place.call or place.frame.function for place in groups}) > 1:
                yield _finding(groups)


def _stands_at_a_meeting(survey: Survey, rank: Activity) -> bool:
    if rank.only_place < 0 or rank.seconds < 0.9 * survey.profile.seconds or len(rank.subtask.attempts) > 1:
        return False
    place, wait = survey.places.all[rank.only_place], rank.wait
    if place.is_report:
        return bool(wait and wait.kind == "tasks")  # unlike one that uploads a checkpoint
    reduces = place.reduces and rank.blocked == rank.samples
    return (place.meets_peers or reduces) and not (
        wait and wait.kind in ("sleep", "thread", "child", "tasks")
    )


def _finding(groups: dict[Place, list[Activity]]) -> Finding:
    places = sorted(groups, key=lambda place: (len(groups[place]), not place.is_report))
    odd, seconds = groups[places[0]][0], min(each.seconds for ranks in groups.values() for each in ranks)
    first, *others = (
        f"{listed(groups[place])} {'waits' if len(groups[place]) == 1 else 'wait'} in {place.chain}"
        for place in places[:_MOST_PLACES]
    )
    message = (
        f"In `{odd.key}`, {first}, while {', and '.join(others)}. Each of these calls needs all ranks, and"
        f" none has moved for {duration(seconds)}. That is inferred: no reference names it. Have every rank"
        " make the same calls in the same order."
    )
    figures = {"seconds": seconds, "calls": len(groups), "cycles": 1, "inferred": 1}
    return odd.finding("deadlock", places[0], places[0].path[-1], message, **figures)
