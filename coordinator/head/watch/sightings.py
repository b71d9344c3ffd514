"""Reduces a moment's profile to where each of the jobs' threads was, in terms that outlive the profile."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from coordinator.profile.model import Attempt, ProfileData, Subtask, Track, Vertex
from coordinator.profile.places import Place
from coordinator.profile.places import Wait as Named
from rayflame_workers.protocol import (
    AWAITING,
    DISK_WAIT,
    NO_WAIT,
    ON_CPU,
    SLOT_SECONDS,
    STATE_UNKNOWN,
    WANTS_GIL,
    Wait,
)
from rayflame_workers.ray_private import names

# Work that holds up a job's steps on purpose.
_PAUSE_WORDS = re.compile(
    r"checkpoint|ckpt|snapshot|(^|[_.])(save|dump|persist|upload|download|eval|validat|compil|warm_?up)"
)
_AT_WORK = ON_CPU | WANTS_GIL | DISK_WAIT | STATE_UNKNOWN


@dataclass(frozen=True)
class Line:
    """A `Place`, by its names."""

    key: str
    function: str = field(compare=False)  # the key of the way there, without the line itself
    path: tuple[tuple[str, int], ...] = field(compare=False)  # frame names and lines, root first
    chain: str = field(compare=False)
    passes_on: bool = field(compare=False)  # a name says that it waits for Ray's tasks, or at a queue
    meets_peers: bool = field(compare=False)
    is_pause: bool = field(compare=False)
    reduces: bool = field(compare=False)
    is_report: bool = field(compare=False)

    def is_under(self, function: str) -> bool:
        """Whether it is in something that the function with this key has called."""
        return any(_function_key(self.path[:depth]) == function for depth in range(1, len(self.path)))


class Who(NamedTuple):
    key: str  # of a call, or else of a thread
    job_id: str
    vertex: str
    kind: str
    is_helper: bool  # a thread or a child that the work has started
    subtask: str
    label: str
    task_id: str | None
    actor_id: str | None
    node_id: str


@dataclass(slots=True)
class Sighting:
    who: Who
    slots: dict[float, Counter[Line]] = field(default_factory=lambda: defaultdict(Counter))  # by epoch
    seconds: float = 0.0
    at_work: float = 0.0  # of those seconds
    cpu_seconds: float = 0.0  # of the thread itself
    helped_seconds: float = 0.0  # of its subtask's helpers, and of threads that have no Python frames
    wait: Wait = NO_WAIT  # the latest
    is_suspended: bool = False  # a coroutine, which never ran


class Moment(NamedTuple):
    start: float
    end: float
    spacing: float  # between samples, on the slowest node
    sightings: list[Sighting]
    unheard: Collection[str] = ()  # the nodes whose samples it lacks


def as_moment(profile: ProfileData, unheard: Collection[str] = ()) -> Moment:
    spacing = max([profile.interval, *(1 / node.rate for node in profile.nodes.values() if node.rate)])
    return Moment(profile.started, profile.started + profile.seconds, spacing, sight(profile), unheard)


def sight(profile: ProfileData) -> list[Sighting]:
    lines = [_line(place) if place.is_own else None for place in profile.places.all]
    by_stack = [lines[number] for number in profile.places.numbers.tolist()]
    columns = profile.columns
    rows = list(zip(*(column.tolist() for column in columns.rows), strict=True))
    starts, sizes, times = columns.starts.tolist(), columns.sizes.tolist(), columns.times.tolist()
    found: dict[str, Sighting] = {}
    helped: dict[tuple[str, str], float] = defaultdict(float)
    for who, track in _tracks(profile):
        sighting, latest, first = found.setdefault(who.key, Sighting(who)), -1, starts[track.number]
        for stack, state, slot, wait, samples, micros in rows[first : first + sizes[track.number]]:
            line = by_stack[stack]
            if line is None or (state & AWAITING and who.is_helper):  # a parked coroutine
                continue
            sighting.slots[profile.started + slot * SLOT_SECONDS][line] += samples
            sighting.seconds += micros / 1e6
            sighting.at_work += micros / 1e6 * bool(state & _AT_WORK)
            sighting.is_suspended = bool(state & AWAITING) and not sighting.at_work
            if wait and slot >= latest:
                sighting.wait, latest = columns.waits[wait], slot
        user, system, _, _, native = times[track.number]
        sighting.cpu_seconds += user + system - native
        sighting.helped_seconds += native
        helped[who.vertex, who.subtask] += (user + system) * who.is_helper
    for each in found.values():
        each.helped_seconds += helped[each.who.vertex, each.who.subtask] * (not each.who.is_helper)
    return [each for each in found.values() if each.slots]


def thread_key(attempt: Attempt | None, track: Track) -> str:
    if attempt and track.role == "task":
        return f"{attempt.task_id}:{attempt.worker_id}"
    return f"{track.node_id}:{track.pid}:{track.tid}"


def _tracks(profile: ProfileData) -> Iterator[tuple[Who, Track]]:
    for vertex in (each for each in profile.vertices.values() if each.kind != "ray"):
        for subtask in vertex.subtasks:
            for attempt in subtask.attempts:
                yield from ((_who(vertex, subtask, attempt, track), track) for track in attempt.tracks)
            yield from ((_who(vertex, subtask, None, track), track) for track in subtask.unattributed)


def _who(vertex: Vertex, subtask: Subtask, attempt: Attempt | None, track: Track) -> Who:
    is_helper = track.role != "task"
    whose = (
        subtask.key,
        subtask.label,
        attempt.task_id if attempt else None,
        subtask.actor_id,
        track.node_id,
    )
    return Who(thread_key(attempt, track), vertex.job_id, vertex.name, vertex.kind, is_helper, *whose)


def _function_key(path: tuple[tuple[str, int], ...]) -> str:
    return f"{path[:-1]}{path[-1][0]}"


def _line(place: Place) -> Line:
    frames = place.table.frames
    path = tuple((frames[at.frame].name, at.line) for at in place.path)
    function = _function_key(path)
    # The task's own name says what all of it is, and nothing about this part.
    below = [frames[at.frame].function for at in place.path[1:]]
    is_pause = place.imports or any(_PAUSE_WORDS.search(name.lower()) for name in (*below, place.call))
    called = frames[place.outside[0]].file if place.outside else ""
    passes_on = (
        place.call in ("ray.get", "ray.wait")
        or place.call.endswith("Queue.put")
        or called.startswith((names.DATA_PACKAGE, *names.RUNNER_PACKAGES))
        or place.waits_for() is Named.INPUT
    )
    key = f"{function}:{path[-1][1]}{place.call}"
    return Line(
        key,
        function,
        path,
        place.chain,
        passes_on,
        place.meets_peers,
        is_pause,
        place.reduces,
        place.is_report,
    )
