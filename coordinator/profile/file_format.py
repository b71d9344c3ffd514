"""The `rayflame` file format, which docs/file-format.md describes. It also carries profiles between actors.

A file that a release has written must open in every later one: a change to the body needs a new
version, a migration here, and a sample file in the tests.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import msgpack

from coordinator.profile.model import Attempt, Node, ProfileData, Subtask, Track, Usage, Vertex
from coordinator.profile.stacks import Location, StackTable
from coordinator.request.errors import UnreadableProfile
from rayflame_workers.protocol import (
    ROW_WIDTH,
    Effort,
    Frame,
    NodeUsage,
    Problem,
    new_rows,
    pack_value,
    unpack_value,
)

VERSION = 1
MAX_UNPACKED_BYTES = 512 * 2**20
_MAX_SUMMARY_BYTES = 2**16
_MAGIC = b"\x94" + pack_value("rayflame")  # an array of four: this name, version, summary, body


def summarize(profile: ProfileData) -> dict[str, Any]:
    """What a list of profiles shows. It leads the file, so that listing reads no bodies."""
    return {
        "id": profile.id,
        "title": profile.title,
        "started": profile.started,
        "seconds": profile.seconds,
        "interval": profile.interval,
        "samples": profile.samples,
    }


def encode(profile: ProfileData, compression: int = 1) -> bytes:
    deflater = zlib.compressobj(compression)
    packed = b"".join([*filter(None, map(deflater.compress, _body_pieces(profile))), deflater.flush()])
    return pack_value(["rayflame", VERSION, summarize(profile), packed])


def _body_pieces(profile: ProfileData) -> Iterator[bytes]:
    """A subtask at a time, so that a large profile is not copied whole and other threads get their turn."""
    table, packer = profile.stacks, msgpack.Packer()
    small_fields = {
        "bucket_seconds": profile.bucket_seconds,
        "frames": table.frames,
        "locations": table.locations,
        "stacks": table.stacks,
        "nodes": [(n.node_id, n.hostname, n.samplers, n.effort, n.usage) for n in profile.nodes.values()],
        "problems": profile.problems,
    }
    yield packer.pack_map_header(len(small_fields) + 1)
    for name, value in small_fields.items():
        yield pack_value(name) + pack_value(value)
    yield pack_value("vertices") + packer.pack_array_header(len(profile.vertices))
    for key, vertex in profile.vertices.items():
        fields = (key, vertex.name, vertex.job_id, vertex.kind, vertex.finished_seconds)
        yield packer.pack_array_header(len(fields) + 1)
        yield from map(pack_value, fields)
        yield packer.pack_array_header(len(vertex.subtasks))
        yield from (pack_value(_subtask_fields(subtask)) for subtask in vertex.subtasks)


def _subtask_fields(s: Subtask) -> tuple[object, ...]:
    attempts = [
        (
            *(a.task_id, a.number, a.node_id, a.pid, a.worker_id, a.name),
            *(a.outcome, a.explanation, a.diagnostics, a.submitted, a.started, a.ended),
            _track_fields(a.tracks),
        )
        for a in s.attempts
    ]
    tracks = _track_fields(s.unattributed)
    return s.index, s.label, s.task_id, s.actor_id, s.worker_id, s.folded, attempts, tracks


def _track_fields(tracks: list[Track]) -> list[tuple[object, ...]]:
    return [
        (
            *(t.node_id, t.pid, t.tid, t.thread, t.role, memoryview(t.rows).cast("B") if t.rows else b""),
            (t.usage.user, t.usage.system, t.usage.queued, t.usage.waiting, t.usage.native),
        )
        for t in tracks
    ]


def read_summary(file: BinaryIO, name: str) -> dict[str, Any]:
    with _explained(name):
        summary, unpacker = _open(file, name, _MAX_SUMMARY_BYTES)
        # The body is one msgpack binary, whose first byte says how many bytes hold its length.
        width = {b"\xc4": 1, b"\xc5": 2, b"\xc6": 4}.get(unpacker.read_bytes(1), 0)
        length = int.from_bytes(unpacker.read_bytes(width), "big")
        if not length or file.seek(0, os.SEEK_END) < len(_MAGIC) + unpacker.tell() + length:
            raise msgpack.OutOfData
        return summary


def read(file: BinaryIO, name: str) -> ProfileData:
    with _explained(name):
        summary, unpacker = _open(file, name, MAX_UNPACKED_BYTES)
        inflater = zlib.decompressobj()
        body = inflater.decompress(unpacker.unpack(), MAX_UNPACKED_BYTES)
        if inflater.unconsumed_tail:
            raise msgpack.BufferFull
        if not inflater.eof:
            raise msgpack.OutOfData
        return _profile(summary, unpack_value(body))


def _open(file: BinaryIO, name: str, limit: int) -> tuple[dict[str, Any], Any]:
    start = file.read(len(_MAGIC))
    if not _MAGIC.startswith(start):
        raise UnreadableProfile(f"{name} is not a rayflame profile. Only the rayflame format can be loaded.")
    unpacker = msgpack.Unpacker(file, max_buffer_size=limit)
    version = unpacker.unpack()
    if version > VERSION:
        raise UnreadableProfile(
            f"{name} is from a newer rayflame: it has format version {version}, and this release reads up "
            f"to {VERSION}. Upgrade rayflame."
        )
    raw = unpacker.unpack()
    kinds = {"id": str, "title": str, "started": float, "seconds": float, "interval": float, "samples": int}
    return {key: kind(raw[key]) for key, kind in kinds.items()}, unpacker


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except msgpack.OutOfData:
        raise UnreadableProfile(f"{name} is truncated. Copy or save it again.") from None
    except msgpack.BufferFull:
        limit = MAX_UNPACKED_BYTES // 2**20
        raise UnreadableProfile(f"{name} is too large: it unpacks to more than {limit} MiB.") from None
    except (ValueError, TypeError, LookupError, OverflowError, zlib.error) as error:
        raise UnreadableProfile(f"{name} is damaged ({error}). Copy or save it again.") from None


def _profile(summary: dict[str, Any], body: dict[str, Any]) -> ProfileData:
    table = StackTable(
        [Frame(*frame) for frame in body["frames"]],
        [Location(*location) for location in body["locations"]],
        list(body["stacks"]),
    )
    _check_indexes([location.frame for location in table.locations], len(table.frames))
    _check_indexes([max(stack) for stack in table.stacks], len(table.locations))
    known = len(table.stacks)
    return ProfileData(
        **{key: value for key, value in summary.items() if key != "samples"},
        bucket_seconds=body["bucket_seconds"],
        stacks=table,
        vertices={
            key: Vertex(name, job_id, kind, [_subtask(s, known) for s in subtasks], list(finished))
            for key, name, job_id, kind, finished, subtasks in body["vertices"]
        },
        nodes={
            node_id: Node(node_id, hostname, list(samplers), Effort(*effort), [NodeUsage(*u) for u in usage])
            for node_id, hostname, samplers, effort, usage in body["nodes"]
        },
        problems=[Problem(*problem) for problem in body["problems"]],
    )


def _subtask(fields: Any, known_stacks: int) -> Subtask:
    index, label, task_id, actor_id, worker_id, folded, attempts, tracks = fields
    subtask = Subtask(index, label, task_id, actor_id, [], _tracks(tracks, known_stacks), folded, worker_id)
    for *plain, attempt_tracks in attempts:
        subtask.attempts.append(Attempt(*plain))
        subtask.attempts[-1].tracks = _tracks(attempt_tracks, known_stacks)
    return subtask


def _tracks(fields: Any, known_stacks: int) -> list[Track]:
    tracks = [
        Track(node_id, pid, tid, thread, role, new_rows(rows), Usage(*usage))
        for node_id, pid, tid, thread, role, rows, usage in fields
    ]
    for track in tracks:
        if len(track.rows) % ROW_WIDTH:
            raise ValueError("a row is incomplete")
        _check_indexes(track.rows[::ROW_WIDTH], known_stacks)
    return tracks


def _check_indexes(indexes: Any, size: int) -> None:
    if max(indexes, default=-1) >= size:
        raise ValueError("an index points past its table")
