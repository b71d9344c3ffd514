"""The data of a profile.

Samples live in the profile's columns only. A track is a view of them, and every figure of an attempt, a
subtask or a vertex is a sum over tracks, so the levels cannot disagree.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np

from coordinator.profile.columns import Array, Columns, Rows
from coordinator.profile.gauges import NO_GAUGES, Curve, Gauges
from coordinator.profile.memory import Death, Memory, Scales
from coordinator.profile.pending import Pending
from coordinator.profile.places import Places
from coordinator.profile.stacks import StackTable
from rayflame_workers.protocol import SLOT_SECONDS, Effort, NodeUsage, Problem

Row = tuple[int, int, int, int, int]  # stack, state, slot, count, microseconds

_NOTHING = Columns()
_T = TypeVar("_T")


@dataclass(slots=True)
class Usage:
    """Seconds, summed over threads and child processes."""

    user: float = 0.0
    system: float = 0.0
    queued: float = 0.0  # ready, but without a core
    waiting: float = 0.0
    native: float = 0.0  # the part of `user` and `system` spent by threads with no Python frames

    def add(self, other: Usage) -> None:
        self.user += other.user
        self.system += other.system
        self.queued += other.queued
        self.waiting += other.waiting
        self.native += other.native

    @classmethod
    def total(cls, parts: Iterable[Usage]) -> Usage:
        total = cls()
        for part in parts:
            total.add(part)
        return total


@dataclass(slots=True)
class Track:
    """The samples of one thread while it did one piece of work."""

    node_id: str
    pid: int
    tid: int  # 0 for suspended coroutines and for a remainder
    thread: str
    # task: runs the work itself. thread, child: a thread or a process that the work started.
    # idle: housekeeping, in dumps only. remainder: many small tracks folded into one.
    role: str
    number: int = field(default=0, compare=False)  # in `columns`
    columns: Columns = field(default=_NOTHING, repr=False, compare=False)

    @property
    def rows(self) -> Rows:
        return self.columns.of(self.number)

    def __iter__(self) -> Iterator[Row]:
        """The rows, for a look at a few tracks. A pass over many goes through `Columns.chunks`."""
        stack, state, slot, _, samples, micros = (column.tolist() for column in self.rows)
        return zip(stack, state, slot, samples, micros, strict=True)

    @property
    def samples(self) -> int:
        return int(self.columns.samples[self.number])

    @property
    def usage(self) -> Usage:
        return usage_of([self])


def numbers_of(tracks: Sequence[Track]) -> Array:
    return np.fromiter((track.number for track in tracks), np.int64, len(tracks))


def samples_of(tracks: Sequence[Track]) -> int:
    """As in the `full` view, so without suspended coroutines."""
    return int(tracks[0].columns.samples[numbers_of(tracks)].sum()) if tracks else 0


def usage_of(tracks: Sequence[Track]) -> Usage:
    return Usage(*tracks[0].columns.times[numbers_of(tracks)].sum(axis=0).tolist()) if tracks else Usage()


@dataclass(slots=True)
class Attempt:
    """One execution of a Ray task."""

    task_id: str
    number: int | None  # None for a call to an async actor of which Ray kept no record
    node_id: str
    pid: int
    worker_id: str
    name: str
    outcome: str = "running"
    explanation: str = ""
    diagnostics: dict[str, str] = field(default_factory=dict)  # Ray's own words and codes
    submitted: float | None = None  # these three are epoch seconds, where Ray recorded them
    started: float | None = None
    ended: float | None = None
    tracks: list[Track] = field(default_factory=list, repr=False)

    @property
    def samples(self) -> int:
        return samples_of(self.tracks)

    @property
    def is_done(self) -> bool:
        """It ran to its end, as far as is known."""
        return self.outcome in ("finished", "ended")


@dataclass(slots=True)
class Subtask:
    """A plain task with its retries, an actor with its calls, or an executor outside any task."""

    index: int
    label: str
    task_id: str | None
    actor_id: str | None
    attempts: list[Attempt] = field(default_factory=list)
    unattributed: list[Track] = field(default_factory=list, repr=False)  # samples of no known attempt
    folded: int = 0  # above 0: this is the remainder, and stands for that many small subtasks
    worker_id: str | None = None  # only where there is neither a task nor an actor
    scales: Scales | None = field(default=None, repr=False, compare=False)

    @property
    def key(self) -> str:
        return self.actor_id or self.task_id or self.worker_id or ""

    @property
    def memory(self) -> Memory | None:
        """Of its process and their children. None if that was not measured, as for a remainder."""
        return self.scales.memory(self.tracks, self.is_lodger) if self.scales else None

    @property
    def is_lodger(self) -> bool:
        """Whether it has its worker only while it runs, as a plain task or a constructor does."""
        return self.task_id is not None or any(each.name.endswith(".__init__") for each in self.attempts[:1])

    @property
    def tracks(self) -> list[Track]:
        return [track for attempt in self.attempts for track in attempt.tracks] + self.unattributed

    @property
    def samples(self) -> int:
        return samples_of(self.tracks)

    @property
    def usage(self) -> Usage:
        return usage_of(self.tracks)


@dataclass(slots=True)
class Vertex:
    """All subtasks of one job that run the same code."""

    name: str
    job_id: str
    kind: str  # see `Work.kind`
    subtasks: list[Subtask] = field(default_factory=list, repr=False)  # by index, which may have gaps
    finished_seconds: list[float] = field(default_factory=list, repr=False)  # of recent plain tasks

    @property
    def tracks(self) -> list[Track]:
        return [track for subtask in self.subtasks for track in subtask.tracks]

    @property
    def samples(self) -> int:
        return samples_of(self.tracks)

    @property
    def usage(self) -> Usage:
        return usage_of(self.tracks)


class Owners:
    """Whose each track is. The arrays go by track number, and hold indexes into the lists."""

    def __init__(self, vertices: dict[str, Vertex]) -> None:
        self.subtasks: list[tuple[str, Vertex, Subtask]] = []
        for key, vertex in vertices.items():
            self.subtasks += zip(repeat(key), repeat(vertex), vertex.subtasks)
        calls = [each.attempts for _, _, each in self.subtasks]
        self.attempts: list[Attempt] = list(chain.from_iterable(calls))
        self.subtask_of_attempt = _whose(calls)
        in_calls = [each.tracks for each in self.attempts]
        outside = [each.unattributed for _, _, each in self.subtasks]
        tracks = list(chain(*map(chain.from_iterable, (in_calls, outside))))
        order = np.argsort(numbers_of(tracks), kind="stable")
        attempt, others = _whose(in_calls), _whose(outside)
        self.tracks: list[Track] = list(map(tracks.__getitem__, order.tolist()))
        self.attempt: Array = np.r_[attempt, np.full(len(others), -1)][order]
        self.subtask: Array = np.r_[self.subtask_of_attempt[attempt], others][order]
        self.vertex: Array = _whose(each.subtasks for each in vertices.values())[self.subtask]

    def attempt_of(self, track: Track) -> Attempt | None:
        position = int(self.attempt[track.number])
        return self.attempts[position] if position >= 0 else None

    def has_role(self, *roles: str) -> Array:
        return np.fromiter(map(frozenset(roles).__contains__, self._roles), bool, len(self._roles))

    @cached_property
    def is_work(self) -> Array:
        """Unlike a thread or a child that the work has started."""
        return self.has_role("task", "remainder")

    @cached_property
    def _roles(self) -> list[str]:
        return [track.role for track in self.tracks]


def _whose(lists: Iterable[Sized]) -> Array:
    """For each member of these lists, the position of its list."""
    sizes = np.fromiter(map(len, lists), np.int64)
    return np.repeat(np.arange(len(sizes)), sizes)


@dataclass(slots=True)
class Node:
    """What one node reported about its machine and about its sampler."""

    node_id: str
    hostname: str = ""
    samplers: list[str] = field(default_factory=list)
    effort: Effort = field(default_factory=Effort)
    usage: list[NodeUsage] = field(default_factory=list, repr=False)

    @property
    def rate(self) -> float:
        """The achieved samples per second and thread."""
        return self.effort.ticks / self.effort.seconds if self.effort.seconds else 0.0


class Alarm(NamedTuple):
    """What the watch found in the last seconds of an incident's profile. The fields are a finding's."""

    kind: str
    vertex: str
    subtask: str  # its key. Empty for the vertex as a whole
    frame: str
    line: int
    message: str
    node_id: str | None
    figures: dict[str, float]


class Recount(NamedTuple):
    """The rows that a view has for a profile's tracks, and the stacks that those refer to."""

    columns: Columns
    stacks: StackTable


@dataclass(eq=False, repr=False)
class ProfileData:
    id: str
    title: str  # what was asked for
    started: float  # when the window opened, in epoch seconds
    seconds: float  # how long it was open
    interval: float  # as asked
    bucket_seconds: float = SLOT_SECONDS
    stacks: StackTable = field(default_factory=StackTable)
    vertices: dict[str, Vertex] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    columns: Columns = _NOTHING
    pending: list[Pending] = field(default_factory=list)
    cpus: float = 0.0  # that Ray has in the whole cluster. 0: not known
    asked: list[str] = field(default_factory=list)  # the keys of the subtasks that were asked for. Empty: all
    is_recording: bool | None = False  # the window closed with the work. None: an older file does not say
    gauges: Gauges = NO_GAUGES
    deaths: list[Death] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)

    @property
    def samples(self) -> int:
        return int(self.columns.samples.sum())

    @property
    def tracks(self) -> list[Track]:
        return [track for vertex in self.vertices.values() for track in vertex.tracks]

    @cached_property
    def places(self) -> Places:
        return Places(self.stacks)

    @cached_property
    def owners(self) -> Owners:
        return Owners(self.vertices)

    def derived(self, make: Callable[[ProfileData], _T]) -> _T:
        """`make(self)`, worked out once. Ask only when the profile is complete."""
        if make not in self._derived:
            self._derived[make] = make(self)
        found: _T = self._derived[make]
        return found

    @cached_property
    def _derived(self) -> dict[object, Any]:
        return {}

    def recounted(self, recount: Recount) -> ProfileData:
        """A copy whose tracks have other rows. With many subtasks that is dear."""
        columns, stacks = recount

        def moved(tracks: list[Track]) -> list[Track]:
            return [replace(track, columns=columns) for track in tracks]

        def subtask(own: Subtask) -> Subtask:
            attempts = [replace(each, tracks=moved(each.tracks)) for each in own.attempts]
            return replace(own, attempts=attempts, unattributed=moved(own.unattributed))

        vertices = {
            key: replace(v, subtasks=list(map(subtask, v.subtasks))) for key, v in self.vertices.items()
        }
        return replace(self, columns=columns, stacks=stacks, vertices=vertices)

    def lasts(self, curve: Curve) -> bool:
        """Whether it was measured until the window closed."""
        return bool(curve.times[-1] >= self.seconds - 2 * max(1.0, self.bucket_seconds, self.interval))

    def link_memory(self) -> None:
        """Gives the subtasks their `memory`. Call it once the vertices and the gauges are there."""
        scales = Scales(self.gauges, self.bucket_seconds) if self.gauges.gauges else None
        for vertex in self.vertices.values():
            for subtask in vertex.subtasks:
                subtask.scales = scales

    def adopt(self, columns: Columns, tracks: Sequence[Track]) -> None:
        """Makes `tracks`, which are all of this profile's, the views of `columns` in that order."""
        self.columns = columns
        for number, track in enumerate(tracks):
            track.number, track.columns = number, columns
