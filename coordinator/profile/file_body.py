"""The body of a profile's file: tables, each a map from a field's name to its column.

A reader passes over names that it does not know, and gives those that a file lacks their defaults.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgpack
import numpy as np

from coordinator.profile.columns import TIMES, Array, Columns, Rows
from coordinator.profile.gauges import NO_GAUGES, Gauges
from coordinator.profile.memory import Death
from coordinator.profile.model import Alarm, Attempt, Node, ProfileData, Subtask, Track, Vertex
from coordinator.profile.pending import Holder, Pending
from coordinator.profile.stacks import Location, StackTable
from coordinator.profile.tables import as_table, from_table
from rayflame_workers.protocol import Effort, Frame, NodeUsage, Problem, Wait, pack_value

_T = TypeVar("_T")

_PIECE = 2**13  # values packed in one call, which keeps the GIL


class _Column(NamedTuple):
    """A list whose values are made only as they are packed."""

    sources: Sequence[Any] | Array
    make: Callable[[Any], object]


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
        "frames": as_table(Frame, stacks.frames),
        "locations": as_table(Location, stacks.locations),
        "stacks": stacks.stacks,
        "waits": as_table(Wait, columns.waits),
        "rows": {name: {"bytes": c.itemsize, "values": c} for name, c in columns.rows._asdict().items()},
        "tracks": as_table(Track, tracks, without="number")
        | {
            "rows": columns.sizes.tolist(),
            **{name: _Column(columns.times[:, at], float) for at, name in enumerate(TIMES)},
        },
        "attempts": as_table(Attempt, attempts)
        | {"tracks": _Column(attempts, lambda each: _numbers(each.tracks))},
        "subtasks": as_table(Subtask, subtasks)
        | {
            "attempts": [len(s.attempts) for s in subtasks],
            "tracks": _Column(subtasks, lambda each: _numbers(each.unattributed)),
        },
        "vertices": as_table(Vertex, vertices)
        | {"key": list(profile.vertices), "subtasks": [len(each.subtasks) for each in vertices]},
        "nodes": as_table(Node, nodes) | {"usage": [as_table(NodeUsage, node.usage) for node in nodes]},
        "efforts": as_table(Effort, [node.effort for node in nodes]),
        "gauges": profile.gauges.as_plain(),
        "deaths": as_table(Death, profile.deaths),
        "alarms": as_table(Alarm, profile.alarms),
        "problems": as_table(Problem, profile.problems),
        "pending": as_table(Pending, profile.pending)
        | {"holders": [as_table(Holder, each.holders) for each in profile.pending]},
    }


def fill(profile: ProfileData, body: dict[str, Any]) -> None:
    tracks = from_table(Track, body["tracks"])
    attempts = from_table(Attempt, body["attempts"])
    for attempt, numbers in zip(attempts, body["attempts"]["tracks"], strict=True):
        attempt.tracks = [tracks[number] for number in numbers]
    subtasks = from_table(Subtask, body["subtasks"])
    owned = _split(attempts, body["subtasks"]["attempts"])
    for subtask, own, numbers in zip(subtasks, owned, body["subtasks"]["tracks"], strict=True):
        subtask.attempts, subtask.unattributed = own, [tracks[number] for number in numbers]
    vertices = from_table(Vertex, body["vertices"])
    for vertex, its in zip(vertices, _split(subtasks, body["vertices"]["subtasks"]), strict=True):
        vertex.subtasks, vertex.finished_seconds = its, list(vertex.finished_seconds)
    nodes = from_table(Node, body["nodes"])
    for node, effort, usage in zip(
        nodes, from_table(Effort, body["efforts"]), body["nodes"]["usage"], strict=True
    ):
        node.samplers, node.effort, node.usage = list(node.samplers), effort, from_table(NodeUsage, usage)
    profile.bucket_seconds, profile.asked = body["bucket_seconds"], list(body["asked"])
    profile.is_recording = body.get("is_recording")
    profile.cpus = body.get("cpus", 0.0)
    profile.stacks = StackTable(
        from_table(Frame, body["frames"]), from_table(Location, body["locations"]), list(body["stacks"])
    )
    profile.vertices = dict(zip(body["vertices"]["key"], vertices, strict=True))
    profile.nodes = {node.node_id: node for node in nodes}
    profile.alarms = from_table(Alarm, body.get("alarms", {}))
    profile.problems = from_table(Problem, body["problems"])
    pending = body.get("pending", {"holders": ()})
    holders = [tuple(from_table(Holder, table)) for table in pending["holders"]]
    profile.pending = from_table(Pending, pending | {"holders": holders}) if holders else []
    columns = Columns(
        Rows._make(_column(body["rows"][name]) for name in Rows._fields),
        np.array(body["tracks"]["rows"], np.int64).reshape(len(tracks)),
        np.array([body["tracks"][name] for name in TIMES], float).T.reshape(len(tracks), len(TIMES)),
        from_table(Wait, body["waits"]),
    )
    profile.adopt(columns, tracks)
    profile.gauges = Gauges.of_plain(body["gauges"]) if "gauges" in body else NO_GAUGES
    profile.deaths = from_table(Death, body.get("deaths", {}))
    profile.link_memory()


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
    elif isinstance(value, list | _Column):
        sources, make = value if isinstance(value, _Column) else (value, None)
        packer = msgpack.Packer()
        yield packer.pack_array_header(len(sources))
        for at in range(0, len(sources), _PIECE):
            piece = list(map(make, sources[at : at + _PIECE])) if make else sources[at : at + _PIECE]
            yield pack_value(piece)[len(packer.pack_array_header(len(piece))) :]
    else:
        yield pack_value(value)
