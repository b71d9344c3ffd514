"""Arranges segments' tracks as vertices, subtasks and attempts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from coordinator.profile.columns import join, narrow
from coordinator.profile.model import Attempt, ProfileData, Subtask, Track, Vertex
from coordinator.profile.segment import Segment, gauges_of
from rayflame_workers.protocol import SLOT_SECONDS, TrackId, Work

VertexKey = tuple[str, str, str]  # job id, name, origin


def vertex_key(work: Work) -> VertexKey:
    return work.job_id, work.vertex, work.origin


def assemble(profile: ProfileData, segments: Sequence[Segment], folded: Mapping[VertexKey, int]) -> None:
    """Fills in `profile`. `folded` is the number of subtasks that each vertex's remainder stands for."""
    tree = _Tree(folded)
    parts = [each.part(profile.started, partial(tree.number, each.node_id)) for each in segments]
    columns = join(parts, len(tree.tracks))
    if (slots := round(profile.bucket_seconds / SLOT_SECONDS)) > 1:
        slot = narrow(columns.rows.slot.astype(int) // slots * slots)
        columns = replace(columns, rows=columns.rows._replace(slot=slot))
    profile.adopt(columns, tree.tracks)
    profile.vertices = tree.keyed_vertices()
    profile.gauges = gauges_of(segments, profile.started)
    profile.link_memory()


class _Tree:
    def __init__(self, folded: Mapping[VertexKey, int]) -> None:
        self.tracks: list[Track] = []
        self._folded = folded
        self._numbers: dict[tuple[str, int], int] = {}
        self._vertices: dict[VertexKey, tuple[Vertex, dict[str, Subtask]]] = {}
        self._attempts: dict[tuple[int, str, int | None, str], Attempt] = {}
        self._known: dict[tuple[int, str, int, int, str, str], int] = {}

    def number(self, node_id: str, identity: TrackId) -> int:
        key = (node_id, id(identity))  # a stream's batches share the object, which is slow to hash
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = self._place(node_id, identity)
        return number

    def keyed_vertices(self) -> dict[str, Vertex]:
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
        tracks = subtask.unattributed
        if work.task_id:
            call = (id(subtask), work.task_id, work.attempt, work.worker_id)
            attempt = self._attempts.get(call)
            if attempt is None:
                attempt = Attempt(
                    work.task_id, work.attempt, node_id, work.pid, work.worker_id, work.task_name
                )
                self._attempts[call] = attempt
                subtask.attempts.append(attempt)
            tracks = attempt.tracks
        # Two identities are one track if only the label differs.
        number = self._known.setdefault((id(tracks), node_id, pid, tid, thread, role), len(self.tracks))
        if number == len(self.tracks):
            self.tracks.append(Track(node_id, pid, tid, thread, role))
            tracks.append(self.tracks[-1])
        return number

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
        if not own_key:
            subtask.folded = self._folded[key]
            subtask.label = f"[{subtask.folded:,} small subtasks]"
        return subtask
