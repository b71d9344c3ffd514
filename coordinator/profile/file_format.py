"""The `rayflame` file format, which docs/file-format.md describes. It also carries profiles between actors.

A file that a release has written must open in every later one: a body may gain a name, but any other change
needs a new version, a reader for the old one, and a sample file in the tests.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sized
from contextlib import contextmanager
from typing import Any, BinaryIO

import msgpack

from coordinator.profile import file_body, file_body_v1
from coordinator.profile.gauges import STACK
from coordinator.profile.model import ProfileData
from coordinator.request.errors import UnreadableProfile
from rayflame_workers.protocol import (
    pack_value,
    unpack_value,
)

VERSION = 2
MAX_UNPACKED_BYTES = 2 * 2**30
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
    packed = b"".join([*filter(None, map(deflater.compress, file_body.pieces(profile))), deflater.flush()])
    return pack_value(["rayflame", VERSION, summarize(profile), packed])


def read_summary(file: BinaryIO, name: str) -> dict[str, Any]:
    with _explained(name):
        _, summary, unpacker = _open(file, name, _MAX_SUMMARY_BYTES)
        # The body is one msgpack binary, whose first byte says how many bytes hold its length.
        width = {b"\xc4": 1, b"\xc5": 2, b"\xc6": 4}.get(unpacker.read_bytes(1), 0)
        length = int.from_bytes(unpacker.read_bytes(width), "big")
        if not length or file.seek(0, os.SEEK_END) < len(_MAGIC) + unpacker.tell() + length:
            raise msgpack.OutOfData
        return summary


def read(file: BinaryIO, name: str) -> ProfileData:
    with _explained(name):
        version, summary, unpacker = _open(file, name, MAX_UNPACKED_BYTES)
        inflater = zlib.decompressobj()
        body = inflater.decompress(unpacker.unpack(), MAX_UNPACKED_BYTES)
        if inflater.unconsumed_tail:
            raise msgpack.BufferFull
        if not inflater.eof:
            raise msgpack.OutOfData
        profile = ProfileData(**{key: value for key, value in summary.items() if key != "samples"})
        (file_body_v1 if version == 1 else file_body).fill(profile, unpack_value(body))
        _check_indexes(profile)
        return profile


def _open(file: BinaryIO, name: str, limit: int) -> tuple[int, dict[str, Any], Any]:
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
    return version, {key: kind(raw[key]) for key, kind in kinds.items()}, unpacker


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except msgpack.OutOfData:
        raise UnreadableProfile(f"{name} is truncated. Copy or save it again.") from None
    except msgpack.BufferFull:
        limit = MAX_UNPACKED_BYTES // 2**20
        raise UnreadableProfile(f"{name} is too large: it unpacks to more than {limit} MiB.") from None
    except (ValueError, TypeError, LookupError, OverflowError, AttributeError, zlib.error) as error:
        raise UnreadableProfile(f"{name} is damaged ({error}). Copy or save it again.") from None


def _check_indexes(profile: ProfileData) -> None:
    table, columns = profile.stacks, profile.columns
    if {len(column) for column in columns.rows} != {columns.sizes.sum()} or (columns.sizes < 0).any():
        raise ValueError("a row is incomplete")
    largest: list[tuple[int, Sized]] = [
        (max((location.frame for location in table.locations), default=-1), table.frames),
        (max(map(max, table.stacks), default=-1), table.locations),
    ]
    if columns.rows.size:
        largest += [(columns.rows.stack.max(), table.stacks), (columns.rows.wait.max(), columns.waits)]
    largest.append((profile.gauges.steps[:, STACK].max(initial=-1), table.stacks))
    if any(index >= len(indexed) for index, indexed in largest):
        raise ValueError("an index points past its table")
