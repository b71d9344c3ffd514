"""Cuts a long protobuf message between its fields, so that each piece is a message of the same type.

Parsed whole, a list of 100,000 tasks is all in memory at once, and its parsing keeps the GIL.
"""

from __future__ import annotations

from collections.abc import Iterator

PIECE_BYTES = 2**19
_VARINT, _WITH_LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def in_pieces(message: bytes, piece_bytes: int = PIECE_BYTES) -> Iterator[bytes]:
    start = at = 0
    while len(message) - start > piece_bytes and at < len(message):
        tag, at = _varint(message, at)
        if (kind := tag & 7) in (_VARINT, _WITH_LENGTH):
            number, at = _varint(message, at)
            at += number if kind == _WITH_LENGTH else 0
        else:
            at += _FIXED_BYTES[kind]
        if at - start >= piece_bytes:
            yield message[start:at]
            start = at
    yield message[start:]


def _varint(message: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = shift = 0
    while (byte := message[at]) & 0x80:
        number |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | byte << shift, at + 1
