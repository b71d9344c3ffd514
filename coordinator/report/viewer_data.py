"""What the page needs to show a profile. `static/profile.js` reads it; the shape is private to the two.

The page gets the flat model, not trees, and computes every view itself. So an exported file can do all
that the served page can.
"""

from __future__ import annotations

import json
import zlib
from array import array
from base64 import b64encode
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from coordinator.findings import find
from coordinator.profile.columns import Columns
from coordinator.profile.model import Attempt, Node, ProfileData, Subtask, Track, Vertex
from coordinator.profile.select import VIEWS
from coordinator.profile.stacks import StackTable
from rayflame_workers.protocol import ROW_TYPE, SLOT_SECONDS

_FINDING_FIELDS = ("kind", "vertex", "subtask", "frame", "message", "node_id")


def viewer_data(profile: ProfileData) -> bytes:
    """JSON, in ASCII."""
    table = profile.stacks
    samples = _Samples(profile.columns)
    data = {
        "id": profile.id,
        "title": profile.title,
        "started": profile.started,
        "seconds": profile.seconds,
        "interval": profile.interval,
        "bucket_seconds": profile.bucket_seconds,
        "slot_seconds": SLOT_SECONDS,
        "views": VIEWS,
        "findings": [{name: getattr(each, name) for name in _FINDING_FIELDS} for each in find(profile)],
        "problems": [problem._asdict() for problem in profile.problems],
        "frames": [(frame.name, *frame) for frame in table.frames],
        "nodes": [_node(node) for node in profile.nodes.values()],
        "vertices": [samples.vertex(key, vertex) for key, vertex in profile.vertices.items()],
        "node_ids": list(samples.node_indexes),
        "packed": {
            "locations": _packed(chain.from_iterable(table.locations)),
            "whole_stacks": _packed(_with_lengths(table.stacks)),
            "shown_stacks": _packed(_with_lengths(_shown_stacks(table))),
            "rows": b64encode(zlib.compress(samples.rows.tobytes(), 1)).decode(),
        },
    }
    return json.dumps(data, separators=(",", ":")).encode()


class _Samples:
    """Describes vertices, and gathers the rows of all their tracks in one array."""

    def __init__(self, columns: Columns) -> None:
        # The page's numbers have 32 bits, so a row with more time goes in pieces.
        stack, state, slot, _, samples, micros = columns.rows
        pieces = (micros.astype(np.int64) >> 31) + 1
        self.rows = np.repeat(
            np.column_stack([stack, state, slot, samples, micros // pieces]).astype(ROW_TYPE), pieces, axis=0
        )
        later = np.ones(len(self.rows), bool)
        later[np.cumsum(pieces) - pieces] = False
        self.rows[later, 3] = 0
        self._edges = np.r_[0, np.cumsum(columns.per_track(pieces))].tolist()
        self.node_indexes: dict[str, int] = {}

    def vertex(self, key: str, vertex: Vertex) -> dict[str, Any]:
        subtasks = [self._subtask(subtask) for subtask in vertex.subtasks]
        return {
            "key": key,
            "name": vertex.name,
            "job_id": vertex.job_id,
            "kind": vertex.kind,
            "subtasks": subtasks,
        }

    def _subtask(self, subtask: Subtask) -> dict[str, Any]:
        usage = subtask.usage
        seconds = (usage.user, usage.system, usage.queued, usage.waiting, usage.native)
        return {
            "index": subtask.index,
            "label": subtask.label,
            "task_id": subtask.task_id,
            "actor_id": subtask.actor_id,
            "usage": [round(each, 4) for each in seconds],
            "attempts": [self._attempt(attempt) for attempt in subtask.attempts],
            "unattributed": self._tracks(subtask.unattributed),
        }

    def _attempt(self, attempt: Attempt) -> dict[str, Any]:
        return {
            "task_id": attempt.task_id,
            "number": attempt.number,
            "node": self._node_index(attempt.node_id),
            "pid": attempt.pid,
            "outcome": attempt.outcome,
            "explanation": attempt.explanation,
            "diagnostics": attempt.diagnostics,
            "started": attempt.started,
            "ended": attempt.ended,
            "tracks": self._tracks(attempt.tracks),
        }

    def _tracks(self, tracks: list[Track]) -> list[tuple[int, int, int]]:
        """For each: its first row, the row after its last, and its node."""
        return [
            (self._edges[t.number], self._edges[t.number + 1], self._node_index(t.node_id)) for t in tracks
        ]

    def _node_index(self, node_id: str) -> int:
        return self.node_indexes.setdefault(node_id, len(self.node_indexes))


def _node(node: Node) -> dict[str, Any]:
    return {
        "node_id": node.node_id,
        "hostname": node.hostname,
        "samplers": node.samplers,
        "rate": node.rate,
        "effort": node.effort._asdict(),
        "usage": [stretch._asdict() for stretch in node.usage],
    }


def _shown_stacks(table: StackTable) -> Iterable[tuple[int, ...]]:
    return map(table.path, range(len(table.stacks)))


def _with_lengths(stacks: Iterable[tuple[int, ...]]) -> Iterable[int]:
    return chain.from_iterable((len(stack), *stack) for stack in stacks)


def _packed(numbers: Iterable[int]) -> str:
    return b64encode(zlib.compress(array(ROW_TYPE, numbers), 1)).decode()
