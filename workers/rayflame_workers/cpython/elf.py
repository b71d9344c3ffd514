"""Just enough ELF to find a few symbols and sections of a 64-bit little-endian binary."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Collection

_HEADER = struct.Struct("<32xQQ8xH2xHH")
_SEGMENT = struct.Struct("<I4xQQ32x")
_SECTION = struct.Struct("<II8xQQQI20x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_LOADED_SEGMENT = 1
_SYMBOL_TABLES = (2, 11)  # the full table, and the dynamic one that stripping leaves


def find_names(image: mmap.mmap, names: Collection[str]) -> dict[str, int]:
    """Where the symbols and sections in `names` lie, counted from the start of the file's first mapping."""
    if image[:6] != b"\x7fELF\x02\x01":
        raise ValueError("not a 64-bit little-endian ELF file")
    segments_at, sections_at, segment_count, section_count, titles = _HEADER.unpack_from(image)
    segments = _SEGMENT.iter_unpack(image[segments_at : segments_at + segment_count * _SEGMENT.size])
    base = min(address - offset for kind, offset, address in segments if kind == _LOADED_SEGMENT)
    sections = list(_SECTION.iter_unpack(image[sections_at : sections_at + section_count * _SECTION.size]))

    def contents(index: int) -> bytes:
        _, _, _, offset, size, _ = sections[index]
        return image[offset : offset + size]

    def named(strings: bytes, entries: list[tuple[int, int]]) -> dict[str, int]:
        decoded = ((strings[at : strings.find(0, at)].decode("latin-1"), address) for at, address in entries)
        return {name: address - base for name, address in decoded if name in names}

    found = named(contents(titles), [(title, address) for title, _, address, *_ in sections])
    for index, (_, kind, _, _, _, strings) in enumerate(sections):
        if kind in _SYMBOL_TABLES:
            symbols = _SYMBOL.iter_unpack(contents(index))
            found |= named(contents(strings), [(at, address) for at, defined, address in symbols if defined])
    return found
