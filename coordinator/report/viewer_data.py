"""What the page needs to show a profile. `static/profile.js` reads it; the shape is private to the two.

The page gets the flat model, not trees, and adds its rows up itself. So an exported file can do all that
the served page can. Whatever takes a decision is decided here.
"""

from __future__ import annotations

import json
import zlib
from base64 import b64encode
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coordinator.findings import find, verdict
from coordinator.profile.columns import Columns, narrow
from coordinator.profile.flame import PRUNED_MARK
from coordinator.profile.growth import Growth
from coordinator.profile.model import Attempt, Node, ProfileData, Recount, Subtask, Vertex
from coordinator.profile.pairing import paired_frames, paired_vertex
from coordinator.profile.select import VIEWS
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.graph import wait_graph
from coordinator.profile.waits.wording import end_of
from coordinator.report.dump import Dump, findings_and_opening, whole_report
from coordinator.report.viewer_findings import Links, described
from coordinator.report.viewer_gauges import gauge_parts
from coordinator.report.viewer_outline import Outline
from coordinator.report.viewer_stacks import Pruner, Stacks
from coordinator.report.viewer_waits import wait_parts
from rayflame_workers.protocol import SLOT_SECONDS

MOST_UNPRUNED_FRAMES = 200_000  # in all distinct stacks together
MOST_LISTED_SUBTASKS = 20_000
_MIN_SHARE = 0.001
_Packed = tuple[str, str]  # numpy's name for the type, and the numbers
_ATTEMPT_FIELDS = ("task_id", "number", "pid", "outcome", "explanation", "diagnostics", "started", "ended")


def viewer_data(profile: ProfileData, may_prune: bool = False) -> bytes:
    subtasks = sum(len(vertex.subtasks) for vertex in profile.vertices.values())
    is_outline = may_prune and subtasks > MOST_LISTED_SUBTASKS
    parts = profile.derived(_outlined) if is_outline else _parts(profile, may_prune)
    # Storing a profile can add a problem to it.
    return _json({**parts, "problems": [problem._asdict() for problem in profile.problems]})


def _outlined(profile: ProfileData) -> dict[str, Any]:
    return _parts(profile, may_prune=True, outline=Outline(profile))


def _parts(profile: ProfileData, may_prune: bool, outline: Outline | None = None) -> dict[str, Any]:
    full, critical = Recount(profile.columns, profile.stacks), critical_path(profile).recount
    table = critical.stacks  # with the profile's frames and locations, and some marks after them
    findings = profile.derived(find)
    size = max(sum(map(len, each.stacks)) for each in (profile.stacks, table))
    is_pruned = may_prune and size > MOST_UNPRUNED_FRAMES
    named = {each.frame for each in findings} | {stop.frame.name for stop in wait_graph(profile).boxes}

    def stacks(view: Recount, ray_frames: bool = False) -> _Packed:
        made = Stacks.of([view.stacks.path(stack, ray_frames) for stack in range(len(view.stacks.stacks))])
        if is_pruned and len(made.steps):
            made = Pruner(profile, view, _MIN_SHARE, named, mark=len(table.locations))(made)
        return _packed(made.with_lengths())

    def rows(view: str, columns: Columns) -> dict[str, _Packed]:
        columns = replace(columns, rows=columns.rows._replace(wait=waits[columns.rows.wait]))
        packed = _rows(outline.added_up(columns) if outline else columns)
        return dict(zip((f"{view}_rows", f"{view}_edges"), packed, strict=True))

    frames = [*table.frames, *[PRUNED_MARK] * is_pruned]
    links, nodes, wait_names = Links(profile), _Indexes(), _Indexes({"": 0})
    waits = narrow([wait_names[end_of(wait)] for wait in profile.columns.waits])
    return {
        "id": profile.id,
        "title": profile.title,
        "started": profile.started,
        "seconds": profile.seconds,
        "interval": profile.interval,
        "bucket_seconds": profile.bucket_seconds,
        "critical_bucket_seconds": critical_path(profile).presence.slots * SLOT_SECONDS,
        "slot_seconds": SLOT_SECONDS,
        "views": VIEWS,
        "pruned": is_pruned and {"min_share": _MIN_SHARE, "mark": PRUNED_MARK.name},
        "is_outline": bool(outline),
        "verdict": verdict(profile, findings),
        "findings": [described(each, links) for each in findings],
        **wait_parts(profile, findings, links),
        "gauges": None if outline else gauge_parts(profile),  # only the tables show them
        "wait_names": list(wait_names),
        "frames": [(frame.name, *frame) for frame in frames],
        "nodes": [_node(node) for node in profile.nodes.values()],
        "vertices": _deflated(_json([_vertex(*each, nodes, outline) for each in profile.vertices.items()])),
        "packed": {
            "locations": _packed([*table.locations, *[(len(table.frames), 0)] * is_pruned]),
            "whole_stacks": stacks(full, ray_frames=True),
            "shown_stacks": stacks(full),
            "critical_stacks": stacks(critical),
            **rows("full", full.columns),
            **rows("critical", critical.columns),
            **rows("memory", profile.derived(Growth).recount.columns),
            "track_nodes": _packed([nodes[track.node_id] for track in profile.owners.tracks]),
            "track_usage": _packed(profile.columns.times, "float32"),
        },
        "node_ids": list(nodes),
    }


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
    findings, opening = findings_and_opening(dump)
    links = Links(profile, is_dump=True)
    return {
        "findings": [described(each, links) for each in findings],
        "opening": opening,
        "text": whole_report(dump),
        **wait_parts(profile, findings, links),
    }


class _Indexes(dict[str, int]):
    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))


def _rows(columns: Columns) -> tuple[_Packed, _Packed]:
    """With where each track's begin. The page's numbers have 32 bits, so a long row goes in pieces."""
    stack, state, slot, wait, samples, micros = columns.rows
    pieces = (micros.astype(np.int64) >> 31) + 1
    rows = np.column_stack([stack, state, slot, samples, micros // pieces, wait])
    rows = np.repeat(rows, pieces, axis=0)
    later = np.ones(len(rows), bool)
    later[np.cumsum(pieces) - pieces] = False
    rows[later, 3] = 0
    return _packed(rows), _packed(np.r_[0, np.cumsum(columns.per_track(pieces))])


def _vertex(key: str, vertex: Vertex, nodes: _Indexes, outline: Outline | None) -> dict[str, Any]:
    return {
        "key": key,
        "job_id": vertex.job_id,
        "size": len(vertex.subtasks),
        "subtasks": [_subtask(each, nodes) for each in (outline.listed[key] if outline else vertex.subtasks)],
        "unlisted": outline.unlisted[key][:1].tolist() if outline else [],
    }


def _subtask(subtask: Subtask, nodes: _Indexes) -> dict[str, Any]:
    return {
        "index": subtask.index,
        "label": subtask.label,
        "task_id": subtask.task_id,
        "actor_id": subtask.actor_id,
        "attempts": [_attempt(attempt, nodes) for attempt in subtask.attempts],
        "unattributed": [track.number for track in subtask.unattributed],
    }


def _attempt(attempt: Attempt, nodes: _Indexes) -> dict[str, Any]:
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


def _packed(numbers: ArrayLike, kind: str | None = None) -> _Packed:
    """Without a `kind`, as the narrowest whole numbers that hold them."""
    values = np.asarray(numbers, kind) if kind else narrow(np.asarray(numbers).astype(np.uint32))
    return values.dtype.name, _deflated(values.astype(values.dtype.newbyteorder("<")).tobytes())


def _deflated(data: bytes) -> str:
    return b64encode(zlib.compress(data, 1)).decode()


def _json(value: object) -> bytes:
    """In ASCII."""
    return json.dumps(value, separators=(",", ":")).encode()
