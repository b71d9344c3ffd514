"""The body of a profile's file: tables, each a map from a field's name to its column.

A reader passes over names that it does not know, and gives those that a file lacks their defaults.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeVar

import msgpack
import numpy as np

from coordinator.profile.columns import TIMES, Array, Columns, Rows
from coordinator.profile.gauges import NO_GAUGES, Gauges
from coordinator.profile.memory import Death
from coordinator.profile.model import Attempt, Node, ProfileData, Subtask, Track, Vertex
from coordinator.profile.pending import Holder, Pending
from coordinator.profile.stacks import Location, StackTable
from rayflame_workers.protocol import Effort, Frame, NodeUsage, Problem, Wait, pack_value

Table = dict[str, Any]
_T = TypeVar("_T")

_PIECE = 2**13  # values packed in one call, which keeps the GIL
_NESTED = {"subtasks", "attempts", "unattributed", "tracks", "columns", "effort", "usage", "scales"}


def pieces(profile: ProfileData) -> Iterator[bytes]:
    """In small pieces, so that a large profile is not copied whole and other threads get their turn."""
    return _packed(_body(profile))


def _body(profile: ProfileData) -> dict[str, Any]:
    stacks, columns = profile.stacks, profile.columns
    vertices, nodes = list(profile.vertices.values()), list(profile.nodes.values())
    subtasks = [subtask for vertex in vertices for subtask in vertex.subtasks]
    attempts = [attempt for subtask in subtasks for attempt in subtask.attempts]
    tracks = sorted(profile.tracks, key=attrgetter("number"))
    return {
        "bucket_seconds": profile.bucket_seconds,
        "asked": profile.asked,
        "cpus": profile.cpus,
        "is_recording": profile.is_recording,
        "frames": _table(Frame, stacks.frames),
        "locations": _table(Location, stacks.locations),
        "stacks": stacks.stacks,
        "waits": _table(Wait, columns.waits),
        "rows": {name: {"bytes": c.itemsize, "values": c} for name, c in columns.rows._asdict().items()},
        "tracks": _table(Track, tracks, without="number")
        | {"rows": columns.sizes.tolist(), **dict(zip(TIMES, columns.times.T.tolist(), strict=True))},
        "attempts": _table(Attempt, attempts) | {"tracks": [_numbers(each.tracks) for each in attempts]},
        "subtasks": _table(Subtask, subtasks)
        | {
            "attempts": [len(s.attempts) for s in subtasks],
            "tracks": [_numbers(s.unattributed) for s in subtasks],
        },
        "vertices": _table(Vertex, vertices)
        | {"key": list(profile.vertices), "subtasks": [len(each.subtasks) for each in vertices]},
        "nodes": _table(Node, nodes) | {"usage": [_table(NodeUsage, node.usage) for node in nodes]},
        "efforts": _table(Effort, [node.effort for node in nodes]),
        "gauges": profile.gauges.as_plain(),
        "deaths": _table(Death, profile.deaths),
        "problems": _table(Problem, profile.problems),
        "pending": _table(Pending, profile.pending)
        | {"holders": [_table(Holder, each.holders) for each in profile.pending]},
    }


def fill(profile: ProfileData, body: dict[str, Any]) -> None:
    tracks = _records(Track, body["tracks"])
    attempts = _records(Attempt, body["attempts"])
    for attempt, numbers in zip(attempts, body["attempts"]["tracks"], strict=True):
        attempt.tracks = [tracks[number] for number in numbers]
    subtasks = _records(Subtask, body["subtasks"])
    owned = _split(attempts, body["subtasks"]["attempts"])
    for subtask, own, numbers in zip(subtasks, owned, body["subtasks"]["tracks"], strict=True):
        subtask.attempts, subtask.unattributed = own, [tracks[number] for number in numbers]
    vertices = _records(Vertex, body["vertices"])
    for vertex, its in zip(vertices, _split(subtasks, body["vertices"]["subtasks"]), strict=True):
        vertex.subtasks, vertex.finished_seconds = its, list(vertex.finished_seconds)
    nodes = _records(Node, body["nodes"])
    for node, effort, usage in zip(
        nodes, _records(Effort, body["efforts"]), body["nodes"]["usage"], strict=True
    ):
        node.samplers, node.effort, node.usage = list(node.samplers), effort, _records(NodeUsage, usage)
    profile.bucket_seconds, profile.asked = body["bucket_seconds"], list(body["asked"])
    profile.is_recording = body.get("is_recording")
    profile.cpus = body.get("cpus", 0.0)
    profile.stacks = StackTable(
        _records(Frame, body["frames"]), _records(Location, body["locations"]), list(body["stacks"])
    )
    profile.vertices = dict(zip(body["vertices"]["key"], vertices, strict=True))
    profile.nodes = {node.node_id: node for node in nodes}
    profile.problems = _records(Problem, body["problems"])
    pending = body.get("pending", {"holders": ()})
    holders = [tuple(_records(Holder, table)) for table in pending["holders"]]
    profile.pending = _records(Pending, pending | {"holders": holders}) if holders else []
    columns = Columns(
        Rows._make(_column(body["rows"][name]) for name in Rows._fields),
        np.array(body["tracks"]["rows"], np.int64).reshape(len(tracks)),
        np.array([body["tracks"][name] for name in TIMES], float).T.reshape(len(tracks), len(TIMES)),
        _records(Wait, body["waits"]),
    )
    profile.adopt(columns, tracks)
    profile.gauges = Gauges.of_plain(body["gauges"]) if "gauges" in body else NO_GAUGES
    profile.deaths = _records(Death, body.get("deaths", {}))
    profile.link_memory()


def _fields(kind: Callable[..., object]) -> list[str]:
    return [name for name in inspect.signature(kind).parameters if name not in _NESTED]


def _table(kind: Callable[..., _T], records: Sequence[_T], without: str = "") -> Table:
    return {name: [getattr(each, name) for each in records] for name in _fields(kind) if name != without}


def _records(kind: Callable[..., _T], table: Table) -> list[_T]:
    names = [name for name in _fields(kind) if name in table]
    return [
        kind(**dict(zip(names, row, strict=True))) for row in zip(*map(table.__getitem__, names), strict=True)
    ]


def _numbers(tracks: list[Track]) -> list[int]:
    return [track.number for track in tracks]


def _split(records: list[_T], counts: Sequence[int]) -> list[list[_T]]:
    ends = np.cumsum(counts, dtype=np.int64).tolist()
    return [records[end - count : end] for end, count in zip(ends, counts, strict=True)]


def _column(saved: dict[str, Any]) -> Array:
    return np.frombuffer(b"".join(saved["values"]), f"<u{saved['bytes']}")


def _packed(value: object) -> Iterator[bytes]:
    if isinstance(value, dict):
        yield msgpack.Packer().pack_map_header(len(value))
        for name, item in value.items():
            yield pack_value(name)
            yield from _packed(item)
    elif isinstance(value, np.ndarray):
        firsts = range(0, len(value), _PIECE * 2**7)
        yield msgpack.Packer().pack_array_header(len(firsts))
        yield from (
            pack_value(value[at : at + firsts.step].astype(f"<u{value.itemsize}").tobytes()) for at in firsts
        )
    elif isinstance(value, list):
        packer = msgpack.Packer()
        yield packer.pack_array_header(len(value))
        for at in range(0, len(value), _PIECE):
            piece = value[at : at + _PIECE]
            yield pack_value(piece)[len(packer.pack_array_header(len(piece))) :]
    else:
        yield pack_value(value)
