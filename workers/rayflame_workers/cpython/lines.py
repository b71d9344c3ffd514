"""Decodes the tables that map a code object's instructions to source lines."""

from __future__ import annotations

from collections.abc import Iterator

_NO_LINE_310 = 0x80
_ONE_LINE, _NO_COLUMNS, _LONG_FORM, _NO_LOCATION = 10, 13, 14, 15


def line_at(table: bytes, minor: int, first_line: int, offset: int) -> int:
    """The line of the instruction at a byte offset. One without a line gets that of the one before."""
    line, end = first_line, 0
    for size, step in _ranges_310(table) if minor == 10 else _ranges(table):
        if end > offset:
            break
        line += step
        end += size
    return max(line, 0)


def _ranges_310(table: bytes) -> Iterator[tuple[int, int]]:
    for size, step in zip(table[::2], table[1::2], strict=False):
        yield size, 0 if step == _NO_LINE_310 else (step ^ 0x80) - 0x80


def _ranges(table: bytes) -> Iterator[tuple[int, int]]:
    for at, head in enumerate(table):
        if head & 0x80:  # only the first byte of an entry has this bit
            form = head >> 3 & 15
            if form in (_NO_COLUMNS, _LONG_FORM):
                step = _signed_varint(table[at + 1 : at + 6])
            else:
                step = 0 if form == _NO_LOCATION else max(form - _ONE_LINE, 0)
            yield 2 * ((head & 7) + 1), step


def _signed_varint(data: bytes) -> int:
    value = 0
    for index, byte in enumerate(data):
        value |= (byte & 63) << 6 * index
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
