"""Arranges segments' tracks as vertices, subtasks and attempts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, TypeVar

from coordinator.profile.columns import join, narrow
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track, Vertex
from coordinator.profile.segment import Segment, gauges_of
from rayflame_workers.protocol import SLOT_SECONDS, TrackId, Work

VertexKey = tuple[str, str, str]  # job id, name, origin
_TRACK_KEY = attrgetter("node_id", "pid", "tid", "thread", "role")
_ATTEMPT_KEY = attrgetter("task_id", "number", "worker_id")
_T = TypeVar("_T")


def vertex_key(work: Work) -> VertexKey:
    return work.job_id, work.vertex, work.origin


def assemble(profile: ProfileData, segments: Iterable[Segment], folded: Mapping[VertexKey, int]) -> None:
    Assembly(segments).fill(profile, folded)


class Assembly:
    """Takes segments as they come, so that little is left to do after the last. It fills one profile."""

    def __init__(self, segments: Iterable[Segment] = ()) -> None:
        self._tree = _Tree()
        self._placed: list[tuple[Segment, list[int]]] = []
        for segment in segments:
            self.add(segment)

    @property
    def track_count(self) -> int:
        return len(self._tree.tracks)

    def add(self, segment: Segment) -> None:
        self._placed.append((segment, self._tree.numbers(segment.node_id, segment.tracks)))

    def fill(self, profile: ProfileData, folded: Mapping[VertexKey, int]) -> None:
        """`folded` is the number of subtasks that each vertex's remainder stands for."""
        tracks, profile.vertices = self._tree.tracks, self._tree.keyed_vertices(folded)
        placed, self._placed, self._tree = self._placed, [], _Tree()
        parts = [each.part(profile.started, numbers) for each, numbers in placed]
        columns = join(parts, len(tracks))
        if (slots := round(profile.bucket_seconds / SLOT_SECONDS)) > 1:
            slot = narrow(columns.rows.slot.astype(int) // slots * slots)
            columns = replace(columns, rows=columns.rows._replace(slot=slot))
        profile.adopt(columns, tracks)
        profile.gauges = gauges_of([each for each, _ in placed], profile.started)
        profile.link_memory()


class _Tree:
    def __init__(self) -> None:
        self.tracks: list[Track] = []
        self._latest: dict[str, tuple[Sequence[TrackId], list[int]]] = {}  # by node
        self._vertices: dict[VertexKey, tuple[Vertex, dict[str, Subtask]]] = {}
        self._later: dict[Hashable, Any] = {}

    def numbers(self, node_id: str, identities: Sequence[TrackId]) -> list[int]:
        """Most were in the node's segment before, as the very same objects, which are slow to hash."""
        before, numbers = self._latest.get(node_id, ((), []))
        known = dict(zip(map(id, before), numbers, strict=True))
        numbers = [
            known[id(each)] if id(each) in known else self._place(node_id, each) for each in identities
        ]
        self._latest[node_id] = identities, numbers
        return numbers

    def keyed_vertices(self, folded: Mapping[VertexKey, int]) -> dict[str, Vertex]:
        for key, (_, subtasks) in self._vertices.items():
            if remainder := subtasks.get(""):
                remainder.folded, remainder.label = folded[key], f"[{folded[key]:,} small subtasks]"
        in_job = Counter((job_id, name) for job_id, name, _ in self._vertices)
        for (job_id, name, origin), (vertex, _) in self._vertices.items():
            vertex.name = origin if origin and in_job[job_id, name] > 1 else name
        vertices = [vertex for vertex, _ in self._vertices.values()]
        in_profile = Counter(vertex.name for vertex in vertices)
        keyed = [(f"{v.name}@{v.job_id}" if in_profile[v.name] > 1 else v.name, v) for v in vertices]
        return dict(sorted(keyed, key=lambda item: (item[0].startswith("("), item[0])))

    def _place(self, node_id: str, identity: TrackId) -> int:
        work, pid, tid, thread, role = identity
        subtask = self._subtask(work)
        tracks = self._attempt(subtask, work, node_id).tracks if work.task_id else subtask.unattributed
        track = Track(node_id, pid, tid, thread, role, len(self.tracks))
        # Two identities are one track if only the label differs.
        found = _entered(track, tracks, _TRACK_KEY, self._later)
        if found is track:
            self.tracks.append(track)
        return found.number

    def _attempt(self, subtask: Subtask, work: Work, node_id: str) -> Attempt:
        attempt = Attempt(work.task_id or "", work.attempt, node_id, work.pid, work.worker_id, work.task_name)
        return _entered(attempt, subtask.attempts, _ATTEMPT_KEY, self._later)

    def _subtask(self, work: Work) -> Subtask:
        key = vertex_key(work)
        if key not in self._vertices:
            self._vertices[key] = Vertex(work.vertex, work.job_id, work.kind), {}
        vertex, subtasks = self._vertices[key]
        own_key = work.subtask_key
        subtask = subtasks.get(own_key)
        if subtask is None:
            subtask = Subtask(len(subtasks), "", None if work.actor_id else work.task_id, work.actor_id)
            subtask.worker_id = None if subtask.key else work.worker_id or None
            subtasks[own_key] = subtask
            vertex.subtasks.append(subtask)
        subtask.label = work.label  # an actor's repr is known only after its constructor
        return subtask


def _entered(new: _T, members: list[_T], key: Callable[[_T], Hashable], later: dict[Hashable, _T]) -> _T:
    """The member with the key of `new`, which is added if there is none.

    `later` indexes all but the first of each list. Most lists have no second, and so cost no memory there.
    """
    found = new
    if members:
        found = members[0] if key(members[0]) == key(new) else later.setdefault((id(members), key(new)), new)
    if found is new:
        members.append(new)
    return found
