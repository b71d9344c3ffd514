"""Reads the body of a version 1 file, in which each track holds its own rows and fields go by position."""

from __future__ import annotations

from typing import Any

import numpy as np

from coordinator.profile.columns import TIMES, Columns, Rows, narrow
from coordinator.profile.model import Attempt, Node, ProfileData, Subtask, Track, Vertex
from coordinator.profile.stacks import Location, StackTable
from rayflame_workers.protocol import Effort, Frame, NodeUsage, Problem

_ROW_BYTES = 20


def fill(profile: ProfileData, body: dict[str, Any]) -> None:
    found: list[tuple[Track, bytes, tuple[float, ...]]] = []

    def tracks(fields: Any) -> list[Track]:
        own = [(Track(*identity), rows, usage) for *identity, rows, usage in fields]
        found.extend(own)
        return [track for track, _, _ in own]

    def subtask(fields: Any) -> Subtask:
        index, label, task_id, actor_id, worker_id, folded, attempts, outside = fields
        made = Subtask(index, label, task_id, actor_id, [], tracks(outside), folded, worker_id)
        for *plain, own in attempts:
            made.attempts.append(Attempt(*plain))
            made.attempts[-1].tracks = tracks(own)
        return made

    profile.is_recording = None
    profile.bucket_seconds = body["bucket_seconds"]
    profile.stacks = StackTable(
        [Frame(*frame) for frame in body["frames"]],
        [Location(*location) for location in body["locations"]],
        list(body["stacks"]),
    )
    profile.vertices = {
        key: Vertex(name, job_id, kind, list(map(subtask, subtasks)), list(finished))
        for key, name, job_id, kind, finished, subtasks in body["vertices"]
    }
    profile.nodes = {
        node_id: Node(node_id, hostname, list(samplers), Effort(*effort), [NodeUsage(*u) for u in usage])
        for node_id, hostname, samplers, effort, usage in body["nodes"]
    }
    profile.problems = [Problem(*problem) for problem in body["problems"]]
    columns = Columns(
        _rows(b"".join(rows for _, rows, _ in found)),
        np.array([len(rows) // _ROW_BYTES for _, rows, _ in found], np.int64),
        np.array([usage for _, _, usage in found], float).reshape(len(found), len(TIMES)),
    )
    profile.adopt(columns, [track for track, _, _ in found])


def _rows(packed: bytes) -> Rows:
    stack, state, slot, samples, micros = np.frombuffer(packed, "<u4").reshape(-1, 5).T
    return Rows._make(map(narrow, (stack, state, slot, np.zeros_like(stack), samples, micros)))
