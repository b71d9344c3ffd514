"""Just enough ELF to find a few symbols and sections of a 64-bit little-endian binary."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Callable, Collection

_HEADER = struct.Struct("<32xQQ8xH2xHH")
_SEGMENT = struct.Struct("<I4xQQ32x")
_SECTION = struct.Struct("<II8xQQQI20x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_LOADED = struct.Struct("<IIQQ8xQ16x")
_LOADED_SEGMENT, _DYNAMIC_SEGMENT = 1, 2
_WRITABLE = 2
_CHUNK = 1 << 20
_MAGIC = b"\x7fELF\x02\x01"
_HASH, _STRINGS, _SYMBOLS, _STRINGS_SIZE, _GNU_HASH = 4, 5, 6, 10, 0x6FFFFEF5
_SYMBOL_TABLES = (2, 11)  # the full table, and the dynamic one that stripping leaves


def find_names(image: mmap.mmap, names: Collection[str]) -> dict[str, int]:
    """Where the symbols and sections in `names` lie, counted from the start of the file's first mapping."""
    if image[:6] != _MAGIC:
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


class LoadedImage:
    """A binary as it lies in a process, for when its file is gone. Only its dynamic symbols are there."""

    def __init__(self, read: Callable[[int, int], bytes], start: int) -> None:
        self._read, self._start = read, start
        header = read(start, _HEADER.size)
        if header[:6] != _MAGIC:
            raise ValueError("not a 64-bit little-endian ELF file")
        at, _, count, _, _ = _HEADER.unpack(header)
        self._segments = list(_LOADED.iter_unpack(read(start + at, count * _LOADED.size)))
        self._base = min(at - offset for kind, _, offset, at, _ in self._segments if kind == _LOADED_SEGMENT)

    def find_names(self, names: Collection[str]) -> dict[str, int]:
        """As the function of this name."""
        (dynamic,) = (self._contents(each) for each in self._segments if each[0] == _DYNAMIC_SEGMENT)
        tags = dict(struct.iter_unpack("<QQ", dynamic))
        strings = self._read(self._address(tags[_STRINGS]), tags[_STRINGS_SIZE])
        symbols = self._read(self._address(tags[_SYMBOLS]), self._symbol_count(tags) * _SYMBOL.size)
        named = (
            (strings[at : strings.find(0, at)].decode("latin-1"), address)
            for at, defined, address in _SYMBOL.iter_unpack(symbols)
            if defined
        )
        return {name: address - self._base for name, address in named if name in names}

    def constants(self) -> bytes:
        loaded = (each for each in self._segments if each[0] == _LOADED_SEGMENT and not each[1] & _WRITABLE)
        return b"".join(map(self._contents, loaded))

    def _contents(self, segment: tuple[int, ...]) -> bytes:
        *_, address, size = segment
        start = self._start + address - self._base
        return b"".join(self._read(start + at, min(size - at, _CHUNK)) for at in range(0, size, _CHUNK))

    def _address(self, value: int) -> int:
        """glibc has turned the table's entries into addresses, and musl has not."""
        return value if value >= self._start else self._start + value - self._base

    def _words(self, address: int, count: int) -> list[int]:
        return memoryview(self._read(address, 4 * count)).cast("I").tolist()

    def _symbol_count(self, tags: dict[int, int]) -> int:
        """Only the hash tables tell. In GNU's, the last symbol ends the chain of the highest bucket."""
        if _HASH in tags:
            return self._words(self._address(tags[_HASH]), 2)[1]
        table = self._address(tags[_GNU_HASH])
        bucket_count, first_hashed, filter_words, _ = self._words(table, 4)
        buckets = table + 16 + 8 * filter_words
        last = max(self._words(buckets, bucket_count))
        while not self._words(buckets + 4 * (bucket_count + last - first_hashed), 1)[0] & 1:
            last += 1
        return last + 1
