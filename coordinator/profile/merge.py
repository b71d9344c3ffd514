"""Merges batches into a profile as they arrive.

The contract: every sample of every batch is in the result once, in any order of arrival. To stay within
bounds, detail is given up (time buckets, small subtasks, rare stacks), but totals never are.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from coordinator.profile.bounds import Bounds, compact_rows, fold_smallest, thin_usage
from coordinator.profile.model import Attempt, Node, ProfileData, Subtask, Track, Vertex
from coordinator.profile.stacks import Location, StackTable
from rayflame_workers.protocol import (
    ROW_TYPE,
    ROW_WIDTH,
    SLOT_SECONDS,
    Frame,
    Problem,
    SampleBatch,
    TrackId,
    Work,
    mark,
    new_rows,
    unpack_traces,
)

OTHER_STACKS = mark("other stacks")
PROBLEMS_PER_CAUSE = 20


@dataclass
class _Interner:
    table: StackTable
    limit: int
    frames: dict[Frame, int] = field(default_factory=dict)
    locations: dict[tuple[Frame, int], int] = field(default_factory=dict)
    by_key: dict[int, int] = field(default_factory=dict)
    overflow: int | None = None  # the stack that stands for all those past the limit

    def indexes(self, batch: SampleBatch) -> list[int]:
        """The profile's index for each stack of the batch."""
        keys = array("Q", batch.stack_keys)
        try:
            return list(map(self.by_key.__getitem__, keys))
        except KeyError:
            locations, stacks = unpack_traces(batch.stacks)
        if self.overflow is None:
            own = [self._location(location) for location in locations]
            for key, stack in zip(keys, stacks, strict=True):
                if key not in self.by_key:
                    self.by_key[key] = self._add(map(own.__getitem__, stack))
            if len(self.by_key) >= self.limit:
                self.overflow = self._add([self._location((OTHER_STACKS, 0))])
        return [self.by_key.get(key, self.overflow or 0) for key in keys]

    def _add(self, stack: Iterable[int]) -> int:
        self.table.stacks.append(tuple(stack))
        return len(self.table.stacks) - 1

    def _location(self, location: tuple[Frame, int]) -> int:
        if location not in self.locations:
            frame, line = location
            if frame not in self.frames:
                self.frames[frame] = len(self.table.frames)
                self.table.frames.append(frame)
            self.locations[location] = len(self.table.locations)
            self.table.locations.append(Location(self.frames[frame], line))
        return self.locations[location]


class Merger:
    def __init__(self, profile: ProfileData, bounds: Bounds | None = None) -> None:
        """`profile` is filled in place, but for its vertices and problems, which `result` gives."""
        self.profile = profile
        self._bounds = bounds or Bounds()
        self._interner = _Interner(profile.stacks, self._bounds.stacks)
        self._vertices: dict[tuple[str, str, str], Vertex] = {}
        self._subtasks: dict[tuple[int, str], Subtask] = {}
        self._attempts: dict[tuple[int, str, str], Attempt] = {}
        self._tracks: dict[tuple[int, int, int, str, str], Track] = {}
        self._problems: dict[str, dict[Problem, None]] = {}
        self._unlisted: Counter[str] = Counter()
        self.running: dict[str, frozenset[str]] = {}  # node id -> lease keys, as of its latest batch
        self.sampled_nodes: set[str] = set()
        self.samples = 0
        self._rows = 0
        self._tidy_at_rows = self._bounds.rows
        self._tidy_at_tracks = self._bounds.tracks

    def add(self, batch: SampleBatch) -> None:
        rows = new_rows(batch.rows)
        indexes = self._interner.indexes(batch)
        rows[::ROW_WIDTH] = array(ROW_TYPE, map(indexes.__getitem__, rows[::ROW_WIDTH]))
        start = 0
        for part in batch.tracks:
            end = start + part.row_count * ROW_WIDTH
            track = self._track(batch.node_id, part.track)
            track.rows += rows[start:end]
            track.usage.add(part)
            start = end
        self.samples += Track("", 0, 0, "", "", rows).samples
        self._rows += len(rows) // ROW_WIDTH
        self.running[batch.node_id] = frozenset(batch.running)
        if batch.tracks:
            self.sampled_nodes.add(batch.node_id)
        node = self.profile.nodes.setdefault(batch.node_id, Node(batch.node_id))
        node.effort = node.effort.plus(batch.effort)
        node.samplers = sorted({*node.samplers, *batch.samplers})
        for problem in batch.problems:
            self.note(problem)
        if batch.usage:
            node.usage = thin_usage([*node.usage, batch.usage], self._bounds.buckets)
            self._keep_in_bounds(batch.usage.end)

    def note(self, problem: Problem) -> None:
        listed = self._problems.setdefault(problem.cause, {})
        if len(listed) < PROBLEMS_PER_CAUSE or problem in listed:
            listed[problem] = None
        else:
            self._unlisted[problem.cause] += 1

    def has_noted(self, *causes: str) -> bool:
        return any(cause in self._problems for cause in causes)

    def vertices(self) -> list[Vertex]:
        return list(self._vertices.values())

    def result(self, number: Callable[[Vertex], None]) -> ProfileData:
        """The profile so far. It shares its tracks with the merger, so use it before the next `add`."""
        vertices: dict[str, Vertex] = {}
        for key, vertex in self._keyed_vertices():
            number(vertex)
            vertex.subtasks.sort(key=lambda subtask: subtask.index)
            vertices[key] = vertex
        problems = [problem for listed in self._problems.values() for problem in listed]
        problems += [
            Problem(cause, f"{count} more reports of this kind are not listed.")
            for cause, count in self._unlisted.items()
        ]
        return replace(self.profile, vertices=vertices, problems=problems)

    def _keyed_vertices(self) -> list[tuple[str, Vertex]]:
        in_job = Counter((job_id, name) for job_id, name, _ in self._vertices)
        for (job_id, name, origin), vertex in self._vertices.items():
            vertex.name = origin if origin and in_job[job_id, name] > 1 else name
        in_profile = Counter(vertex.name for vertex in self._vertices.values())
        keyed = [
            (f"{vertex.name}@{vertex.job_id}" if in_profile[vertex.name] > 1 else vertex.name, vertex)
            for vertex in self._vertices.values()
        ]
        return sorted(keyed, key=lambda item: (item[0].startswith("("), item[0]))

    def _track(self, node_id: str, part: TrackId) -> Track:
        work = part.work
        subtask = self._subtask(work)
        owner: Subtask | Attempt = subtask
        tracks = subtask.unattributed
        if work.task_id:
            attempt_key = (id(subtask), work.lease_key, work.worker_id)
            if attempt_key not in self._attempts:
                attempt = Attempt(
                    work.task_id, work.attempt, node_id, work.pid, work.worker_id, work.task_name
                )
                self._attempts[attempt_key] = attempt
                subtask.attempts.append(attempt)
            owner = self._attempts[attempt_key]
            tracks = owner.tracks
        key = (id(owner), part.pid, part.tid, part.thread, part.role)
        if key not in self._tracks:
            self._tracks[key] = Track(node_id, part.pid, part.tid, part.thread, part.role)
            tracks.append(self._tracks[key])
        return self._tracks[key]

    def _subtask(self, work: Work) -> Subtask:
        vertex_key = (work.job_id, work.vertex, work.origin)
        if vertex_key not in self._vertices:
            self._vertices[vertex_key] = Vertex(work.vertex, work.job_id, work.kind)
        vertex = self._vertices[vertex_key]
        key = (id(vertex), work.subtask_key)
        subtask = self._subtasks.get(key)
        if subtask is None:
            subtask = Subtask(0, work.label, None if work.actor_id else work.task_id, work.actor_id)
            subtask.worker_id = None if subtask.key else work.worker_id
            self._subtasks[key] = subtask
            vertex.subtasks.append(subtask)
        subtask.label = work.label  # an actor's repr is known only after its constructor
        return subtask

    def _keep_in_bounds(self, elapsed: float) -> None:
        bounds, profile = self._bounds, self.profile
        if self._interner.overflow is not None:
            message = f"Past {bounds.stacks:,} distinct stacks, new ones count as {OTHER_STACKS.name}."
            self.note(Problem("stacks_folded", message + " Profile a shorter window or one vertex."))
        widened = elapsed > profile.bucket_seconds * bounds.buckets
        while elapsed > profile.bucket_seconds * bounds.buckets:
            profile.bucket_seconds *= 2
        crowded = self._rows > self._tidy_at_rows or len(self._tracks) > self._tidy_at_tracks
        if widened or (crowded and elapsed > bounds.grace_seconds):
            self._tidy(elapsed)

    def _tidy(self, elapsed: float) -> None:
        bounds, profile = self._bounds, self.profile
        running = frozenset().union(*self.running.values())
        if fold_smallest(self.vertices(), running, keep=bounds.tracks // 2):
            message = "To bound memory, the smallest subtasks and calls are folded into remainders."
            self.note(Problem("subtasks_folded", message + " Totals are exact."))
            self._forget_folded()
        while True:
            slots = round(profile.bucket_seconds / SLOT_SECONDS)
            tracks = [track for vertex in self.vertices() for track in vertex.tracks]
            self._rows = sum(compact_rows(track, slots) for track in tracks)
            if self._rows <= bounds.rows // 2 or profile.bucket_seconds >= elapsed:
                break
            profile.bucket_seconds *= 2
        # What is still running cannot be folded. Doubling keeps the cost of tidying linear all the same.
        self._tidy_at_rows = max(bounds.rows, 2 * self._rows)
        self._tidy_at_tracks = max(bounds.tracks, 2 * len(self._tracks))

    def _forget_folded(self) -> None:
        subtasks = [subtask for vertex in self.vertices() for subtask in vertex.subtasks]
        kept = {id(subtask) for subtask in subtasks}
        kept.update(id(attempt) for subtask in subtasks for attempt in subtask.attempts)
        kept.update(id(track) for subtask in subtasks for track in subtask.tracks)
        self._subtasks = {key: each for key, each in self._subtasks.items() if id(each) in kept}
        self._attempts = {key: each for key, each in self._attempts.items() if id(each) in kept}
        self._tracks = {key: each for key, each in self._tracks.items() if id(each) in kept}
