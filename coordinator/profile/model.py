"""The data of a profile.

Samples live in tracks only, as flat rows. Every figure of an attempt, a subtask or a vertex is a sum
over tracks, so the levels cannot disagree.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from coordinator.profile.stacks import StackTable
from rayflame_workers.protocol import (
    AWAITING,
    ROW_WIDTH,
    SLOT_SECONDS,
    Effort,
    NodeUsage,
    Problem,
    TrackPart,
    new_rows,
)

Row = tuple[int, int, int, int, int]  # stack, state, slot, count, microseconds


@dataclass(slots=True)
class Usage:
    """Seconds, summed over threads and child processes."""

    user: float = 0.0
    system: float = 0.0
    queued: float = 0.0  # ready, but without a core
    waiting: float = 0.0
    native: float = 0.0  # the part of `user` and `system` spent by threads with no Python frames

    def add(self, other: Usage | TrackPart) -> None:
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
    rows: array[int] = field(default_factory=new_rows, repr=False)
    usage: Usage = field(default_factory=Usage)

    def __iter__(self) -> Iterator[Row]:
        """The rows. A key may repeat. `slot * SLOT_SECONDS` is where the row's time bucket begins."""
        numbers = iter(self.rows)
        return zip(numbers, numbers, numbers, numbers, numbers, strict=True)

    @property
    def samples(self) -> int:
        """As in the `full` view, so without suspended coroutines."""
        states, counts = self.rows[1::ROW_WIDTH], self.rows[3::ROW_WIDTH]
        if AWAITING not in states:
            return sum(counts)
        return sum(count for state, count in zip(states, counts, strict=True) if state != AWAITING)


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
        return sum(track.samples for track in self.tracks)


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

    @property
    def key(self) -> str:
        return self.actor_id or self.task_id or self.worker_id or ""

    @property
    def tracks(self) -> list[Track]:
        return [track for attempt in self.attempts for track in attempt.tracks] + self.unattributed

    @property
    def samples(self) -> int:
        return sum(track.samples for track in self.tracks)

    @property
    def usage(self) -> Usage:
        return Usage.total(track.usage for track in self.tracks)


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
        return sum(track.samples for track in self.tracks)

    @property
    def usage(self) -> Usage:
        return Usage.total(track.usage for track in self.tracks)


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

    @property
    def samples(self) -> int:
        return sum(vertex.samples for vertex in self.vertices.values())
