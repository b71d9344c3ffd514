"""A stretch as bytes, as docs/watch.md describes it. Fields go by name, as in a profile's file."""

from __future__ import annotations

import zlib
from collections import Counter
from typing import Any

import numpy as np

from coordinator.head.history.stretch import Lapse, Loss, Stretch
from coordinator.profile.columns import TIMES, Columns, Rows
from coordinator.profile.gauges import Gauges
from coordinator.profile.model import Node
from coordinator.profile.pending import Holder, Pending
from coordinator.profile.segment import Segment
from coordinator.profile.stacks import Location, StackTable
from coordinator.profile.tables import as_table, from_table
from coordinator.request.errors import UnreadableProfile
from rayflame_workers.protocol import (
    Effort,
    Frame,
    NodeUsage,
    Problem,
    TrackId,
    Wait,
    Work,
    pack_value,
    unpack_value,
)

_SCALARS = ("start", "end", "interval", "bucket_seconds", "cpus")
_THREAD = TrackId._fields[1:]


def pack(plain: object) -> bytes:
    return zlib.compress(pack_value(plain), 4)


def unpack(data: bytes) -> Any:
    try:
        return unpack_value(zlib.decompress(data))
    except (ValueError, TypeError, zlib.error) as error:
        raise UnreadableProfile(f"It is damaged ({error}).") from None


def encode(stretch: Stretch) -> bytes:
    stacks, nodes = stretch.stacks, list(stretch.nodes.values())
    body = {name: getattr(stretch, name) for name in _SCALARS} | {
        "frames": as_table(Frame, stacks.frames),
        "locations": as_table(Location, stacks.locations),
        "stacks": stacks.stacks,
        "segments": [_plain_segment(each) for each in stretch.segments],
        "nodes": as_table(Node, nodes) | {"usage": [as_table(NodeUsage, node.usage) for node in nodes]},
        "efforts": as_table(Effort, [node.effort for node in nodes]),
        "folded": [[*key, count] for key, count in stretch.folded.items()],
        "was_running": sorted(stretch.was_running),
        "running": sorted(stretch.running),
        "watched": list(stretch.watched),
        "lapses": as_table(Lapse, stretch.lapses),
        "losses": as_table(Loss, stretch.losses),
        "problems": as_table(Problem, stretch.problems),
        "pending": as_table(Pending, stretch.pending)
        | {"holders": [as_table(Holder, each.holders) for each in stretch.pending]},
        "jobs": dict(stretch.jobs),
    }
    return pack(body)


def decode(data: bytes) -> Stretch:
    body = unpack(data)
    try:
        nodes = from_table(Node, body["nodes"])
        efforts = from_table(Effort, body["efforts"])
        for node, effort, usage in zip(nodes, efforts, body["nodes"]["usage"], strict=True):
            node.samplers, node.effort, node.usage = list(node.samplers), effort, from_table(NodeUsage, usage)
        holders = [tuple(from_table(Holder, each)) for each in body["pending"]["holders"]]
        return Stretch(
            **{name: body[name] for name in _SCALARS},
            stacks=StackTable(
                from_table(Frame, body["frames"]),
                from_table(Location, body["locations"]),
                list(body["stacks"]),
            ),
            segments=[_segment(each) for each in body["segments"]],
            nodes={node.node_id: node for node in nodes},
            folded=Counter({entry[:3]: entry[3] for entry in body["folded"]}),
            was_running=frozenset(body["was_running"]),
            running=frozenset(body["running"]),
            watched=body["watched"],
            lapses=from_table(Lapse, body["lapses"]),
            losses=from_table(Loss, body["losses"]),
            problems=from_table(Problem, body["problems"]),
            pending=from_table(Pending, body["pending"] | {"holders": holders}),
            jobs=body["jobs"],
        )
    except (ValueError, TypeError, LookupError) as error:
        raise UnreadableProfile(f"It is damaged ({error!r}).") from None


def _plain_segment(segment: Segment) -> dict[str, Any]:
    columns, tracks = segment.columns, segment.tracks
    return {
        "node_id": segment.node_id,
        "start": segment.start,
        "works": as_table(Work, [track.work for track in tracks]),
        "tracks": {name: [getattr(track, name) for track in tracks] for name in _THREAD}
        | {"rows": columns.sizes.tolist()}
        | {
            name: np.round(times * 1e6).astype(int).tolist()
            for name, times in zip(TIMES, columns.times.T, strict=True)
        },
        "waits": as_table(Wait, columns.waits),
        "rows": {name: _planes(column) for name, column in columns.rows._asdict().items()},
        "gauges": segment.gauges.as_plain(),
    }


def _segment(plain: dict[str, Any]) -> Segment:
    table = plain["tracks"]
    threads = zip(from_table(Work, plain["works"]), *(table[name] for name in _THREAD), strict=True)
    tracks = list(map(TrackId._make, threads))
    columns = Columns(
        Rows._make(_numbers(plain["rows"][name]) for name in Rows._fields),
        np.array(table["rows"], np.int64),
        np.array([table[name] for name in TIMES], float).T.reshape(len(tracks), len(TIMES)) / 1e6,
        from_table(Wait, plain["waits"]),
    )
    return Segment(plain["node_id"], plain["start"], tracks, columns, Gauges.of_plain(plain["gauges"]))


def _planes(column: Any) -> list[bytes]:
    """The lowest byte of each number, then the next, and so on. The high ones then compress to little."""
    as_bytes = column.astype(f"<u{column.itemsize}").view(np.uint8).reshape(-1, column.itemsize)
    return [plane.tobytes() for plane in as_bytes.T]


def _numbers(planes: list[bytes]) -> Any:
    as_bytes = np.column_stack([np.frombuffer(plane, np.uint8) for plane in planes])
    return as_bytes.reshape(-1).view(f"<u{len(planes)}")
