"""The opening of a dump: where is everyone, and who differs?

Threads are compared within a team: the actors of one class, whichever method they run, or the subtasks
of any other vertex. The length of the answer does not grow with the number of threads.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from coordinator.profile.model import Subtask, Vertex
from coordinator.profile.places import Place, Wait
from coordinator.profile.wording import counted, subtask_name

_MOST_TEAMS = 3
_MOST_EXCEPTIONS = 2
_MOST_NAMES = 3
# For one thread and for several. A thread that waits for the GIL is in the middle of running.
_VERBS = {
    "running": ("runs", "run"),
    "gil_wait": ("runs", "run"),
    "sleeping": ("waits", "wait"),
    "disk_wait": ("waits for the disk", "wait for the disk"),
    "stopped": ("is stopped", "are stopped"),
    "awaiting": ("awaits", "await"),
    "unknown": ("is", "are"),
}


class Sighting(NamedTuple):
    key: str
    vertex: Vertex
    subtask: Subtask
    role: str
    place: Place
    state: str
    threads: int


Crowd = list[Sighting]  # those of one team that do the same thing


def opening(sightings: Sequence[Sighting], is_whole: bool) -> str:
    awake = [each for each in sightings if each.role != "idle"]
    own = [each for each in awake if each.place.is_own]
    # Helper threads are usually parked, so they speak only when nothing else does.
    working = [each for each in own if each.role == "task" or each.state == "running"] or own
    working = working or [each for each in awake if each.state == "running" and each.vertex.kind != "ray"]
    if not (working or is_whole):
        return "Where the job stands is not known: part of it could not be read. The problems say why."
    if not sightings:
        return "No threads were found."
    if not working:
        return f"No thread is in your code; {_size(sightings):,} are idle or inside Ray."
    teams: dict[tuple[str, str], list[Sighting]] = defaultdict(list)
    for each in working:
        is_method = each.vertex.kind == "actor"
        teams[each.vertex.job_id, each.vertex.name.rpartition(".")[0] if is_method else each.key].append(each)
    ranked = sorted(((name, _crowds(team)) for (_, name), team in teams.items()), key=lambda t: _rank(t[1]))
    sentences = [_sentence(name, crowds, len(ranked) > 1) for name, crowds in ranked[:_MOST_TEAMS]]
    if others := sum(_size(crowd) for _, crowds in ranked[_MOST_TEAMS:] for crowd in crowds):
        sentences.append(f"Other vertices have {counted(others, 'more thread')}.")
    return " ".join(sentences) + " Part of the job could not be read." * (not is_whole)


def _size(sightings: Sequence[Sighting]) -> int:
    return sum(each.threads for each in sightings)


def _runs(crowd: Crowd) -> bool:
    return _VERBS[crowd[0].state] == _VERBS["running"]


def _crowds(team: list[Sighting]) -> list[Crowd]:
    """Largest first. The line of a running thread is chance, so those go by function."""
    on_threads = {each.subtask.key for each in team if each.state != "awaiting" and each.role == "task"}
    crowds: dict[object, Crowd] = defaultdict(list)
    for each in team:
        # An actor is where its thread is. Its coroutines cannot move while that holds the loop.
        if each.subtask.key in on_threads and (each.state == "awaiting" or each.role != "task"):
            continue
        # A rank in a barrier waits, whichever line of its polling loop it is at, and even if it spins.
        if _runs([each]) and each.place.waits_for() is Wait.PEERS:
            each = each._replace(state="sleeping")
        where = each.place.frame if _runs([each]) else each.place.barrier_call or each.place.phrase
        crowds[_VERBS[each.state], where].append(each)
    return sorted(crowds.values(), key=lambda crowd: (-_size(crowd), _runs(crowd)))


def _rank(crowds: list[Crowd]) -> tuple[bool, bool, bool, int]:
    """First come teams with a waiting majority and an exception, or the reverse. The driver is last."""
    everyone = [each for crowd in crowds for each in crowd]
    subtasks = len({each.subtask.key for each in everyone})
    split = len(crowds) > 1 and 2 * _size(crowds[0]) >= _size(everyone) and not all(map(_runs, crowds))
    is_aside = everyone[0].vertex.kind in ("driver", "background")
    return is_aside, not (split and subtasks > 1), everyone[0].state == "awaiting", -subtasks


def _sentence(team: str, crowds: list[Crowd], name_team: bool) -> str:
    total = sum(map(_size, crowds))
    largest, *rest = crowds
    if total == 1:
        return f"{_names(largest)} {_doing(largest)}."
    if not rest:
        clauses = [f"{'all' if name_team else 'All'} {total:,} {_doing(largest)}"]
    elif _size(largest) == 1:
        clauses = [f"{_names(largest)} {_doing(largest)}"]
    else:
        clauses = [f"{_size(largest):,} of {total:,} {_doing(largest)}"]
    # A thread that waits apart from the others says more than one that happens to run somewhere.
    rest.sort(key=lambda crowd: (_size(crowd) > _MOST_NAMES, _runs(crowd), _size(crowd)))
    told = rest if len(rest) <= _MOST_EXCEPTIONS + 1 else rest[:_MOST_EXCEPTIONS]
    clauses += [f"{_names(crowd)} {_doing(crowd)}" for crowd in told]
    if untold := rest[len(told) :]:
        clauses.append(f"{sum(map(_size, untold)):,} more are in {len(untold):,} other places")
    return f"{team}: " * name_team + "; ".join(clauses) + "."


def _names(crowd: Crowd) -> str:
    if _size(crowd) > _MOST_NAMES:
        return f"{_size(crowd):,}"
    threads: Counter[str] = Counter()
    for each in crowd:
        threads[subtask_name(each.vertex, each.subtask)] += each.threads
    *first, last = (name if count == 1 else f"{count} in {name}" for name, count in threads.items())
    return f"{', '.join(first)} and {last}" if first else last


def _doing(crowd: Crowd) -> str:
    place = Counter(each.place for each in crowd).most_common(1)[0][0]
    return f"{_VERBS[crowd[0].state][_size(crowd) > 1]} in {place.phrase}"
