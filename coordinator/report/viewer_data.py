"""What the page needs to show a profile. `static/profile.js` reads it; the shape is private to the two.

The page gets the flat model, not trees, and adds its rows up itself. So an exported file can do all that
the served page can. Whatever takes a decision is decided here.
"""

from __future__ import annotations

import json
import zlib
from base64 import b64encode
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coordinator.findings import find
from coordinator.profile.columns import Array, Columns
from coordinator.profile.flame import PRUNED_MARK
from coordinator.profile.model import Attempt, Node, ProfileData, Subtask, Vertex
from coordinator.profile.pairing import paired_frames, paired_vertex
from coordinator.profile.select import VIEWS
from coordinator.report.dump import Dump, whole_report
from coordinator.report.profile import Profile
from coordinator.report.viewer_findings import described
from coordinator.report.viewer_stacks import Pruner, Stacks
from coordinator.report.viewer_waits import wait_parts
from rayflame_workers.protocol import SLOT_SECONDS

MOST_UNPRUNED_FRAMES = 200_000  # in all distinct stacks together
_MIN_SHARE = 0.001
_ATTEMPT_FIELDS = ("task_id", "number", "pid", "outcome", "explanation", "diagnostics", "started", "ended")


def viewer_data(profile: ProfileData, may_prune: bool = False) -> bytes:
    table, columns = profile.stacks, profile.columns
    findings = profile.findings if isinstance(profile, Profile) else find(profile)
    is_pruned = may_prune and sum(map(len, table.stacks)) > MOST_UNPRUNED_FRAMES
    whole, shown = _stacks(profile, {each.frame for each in findings} if is_pruned else None)
    frames = [*table.frames, *[PRUNED_MARK] * is_pruned]
    nodes = _NodeIndexes()
    tracks = sorted(profile.tracks, key=lambda track: track.number)
    rows, sizes = _rows(columns)
    data = {
        "id": profile.id,
        "title": profile.title,
        "started": profile.started,
        "seconds": profile.seconds,
        "interval": profile.interval,
        "bucket_seconds": profile.bucket_seconds,
        "slot_seconds": SLOT_SECONDS,
        "views": {name: bits for name, bits in VIEWS.items() if name != "critical"},
        "pruned": is_pruned and {"min_share": _MIN_SHARE, "mark": PRUNED_MARK.name},
        "findings": [described(profile, each) for each in findings],
        "problems": [problem._asdict() for problem in profile.problems],
        **wait_parts(profile),
        "frames": [(frame.name, *frame) for frame in frames],
        "nodes": [_node(node) for node in profile.nodes.values()],
        "vertices": [_vertex(key, vertex, nodes) for key, vertex in profile.vertices.items()],
        "packed": {
            "locations": _packed([*table.locations, *[(len(table.frames), 0)] * is_pruned]),
            "whole_stacks": _packed(whole.with_lengths()),
            "shown_stacks": _packed(shown.with_lengths()),
            "rows": _packed(rows),
            "track_sizes": _packed(sizes),
            "track_nodes": _packed([nodes[track.node_id] for track in tracks]),
            "track_usage": _packed(columns.times, "<f4"),
        },
        "node_ids": list(nodes),
    }
    return _json(data)


def viewer_pairing(profile: ProfileData, baseline: ProfileData) -> bytes:
    """Each vertex with the baseline's, and each of the baseline's frames that has moved with its new name."""
    old = baseline.stacks.frames
    frames = zip(old, paired_frames(old, profile.stacks.frames), strict=True)
    return _json(
        {
            "vertices": [(key, paired_vertex(vertex, baseline)) for key, vertex in profile.vertices.items()],
            "frames": [(before.name, after.name) for before, after in frames if before != after],
        }
    )


def viewer_dump(profile: ProfileData, dump: Dump) -> dict[str, Any]:
    """What the page needs of a dump beyond `Dump.as_json`."""
    return {"findings": [], "text": whole_report(dump), **wait_parts(profile)}


class _NodeIndexes(dict[str, int]):
    def __missing__(self, node_id: str) -> int:
        return self.setdefault(node_id, len(self))


def _stacks(profile: ProfileData, kept_frames: Collection[str] | None) -> list[Stacks]:
    """With Ray's frames and without. Pruned, if there are `kept_frames`."""
    table = profile.stacks
    both = [Stacks.of(table.stacks), Stacks.of([table.path(stack) for stack in range(len(table.stacks))])]
    return both if kept_frames is None else list(map(Pruner(profile, _MIN_SHARE, kept_frames), both))


def _rows(columns: Columns) -> tuple[Array, Array]:
    """With their number in each track. The page's numbers have 32 bits, so a long row goes in pieces."""
    stack, state, slot, _, samples, micros = columns.rows
    pieces = (micros.astype(np.int64) >> 31) + 1
    rows = np.repeat(np.column_stack([stack, state, slot, samples, micros // pieces]), pieces, axis=0)
    later = np.ones(len(rows), bool)
    later[np.cumsum(pieces) - pieces] = False
    rows[later, 3] = 0
    return rows, columns.per_track(pieces)


def _vertex(key: str, vertex: Vertex, nodes: _NodeIndexes) -> dict[str, Any]:
    subtasks = [_subtask(subtask, nodes) for subtask in vertex.subtasks]
    return {"key": key, "job_id": vertex.job_id, "subtasks": subtasks}


def _subtask(subtask: Subtask, nodes: _NodeIndexes) -> dict[str, Any]:
    return {
        "index": subtask.index,
        "label": subtask.label,
        "task_id": subtask.task_id,
        "actor_id": subtask.actor_id,
        "attempts": [_attempt(attempt, nodes) for attempt in subtask.attempts],
        "unattributed": [track.number for track in subtask.unattributed],
    }


def _attempt(attempt: Attempt, nodes: _NodeIndexes) -> dict[str, Any]:
    fields = {name: getattr(attempt, name) for name in _ATTEMPT_FIELDS}
    return {**fields, "node": nodes[attempt.node_id], "tracks": [track.number for track in attempt.tracks]}


def _node(node: Node) -> dict[str, Any]:
    return {
        "node_id": node.node_id,
        "hostname": node.hostname,
        "samplers": node.samplers,
        "rate": node.rate,
        "effort": node.effort._asdict(),
        "usage": [stretch._asdict() for stretch in node.usage],
    }


def _packed(numbers: ArrayLike, kind: str = "<u4") -> str:
    return b64encode(zlib.compress(np.asarray(numbers).astype(kind).tobytes(), 1)).decode()


def _json(value: object) -> bytes:
    """In ASCII."""
    return json.dumps(value, separators=(",", ":")).encode()
