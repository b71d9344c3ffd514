"""Strings, dicts, modules and instances in the target. Every size read from there is distrusted."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from .errors import ReadError
from .layout import (
    BYTES_DATA,
    OBJECT_SIZE,
    OBJECT_TYPE,
    TYPE_BASIC_SIZE,
    TYPE_DICT_OFFSET,
    TYPE_FLAGS,
    TYPE_NAME,
)
from .memory import Memory, span
from .runtime import Runtime

PAGE_SIZE = 4096  # or a multiple of it

# These begin after the reference count, which would spoil a witness.
_STRING = struct.Struct("<QQ8xB")
_SIZED = struct.Struct("<QQ")
_KEYS = struct.Struct("<xBB13xQ")
_COUNT_BYTES = 8
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}
_COMPACT, _ASCII = 1 << 5, 1 << 6
_INLINE_VALUES, _MANAGED_DICT = 1 << 2, 1 << 4
_MODULE_DICT = 16
_SET_USED = 24  # followed by the mask and the table
_MAX_TEXT_LENGTH = 1 << 16
_MAX_ENTRIES = 1 << 17
_MAX_TYPES = 1024
_KEYS_PER_BATCH = 128


class Objects:
    read_ahead = 256  # bytes, so that a short string comes with its header

    def __init__(self, memory: Memory, runtime: Runtime) -> None:
        self.memory = memory
        self.layout = runtime.layout
        self._runtime = runtime.address
        self._type_names: dict[int, str] = {}
        self._spellings: dict[str, int] = {}
        self._modules: dict[str, int] = {}
        self._missing_modules: dict[str, bytes] = {}

    def interpreter(self) -> int:
        """The main interpreter, or 0 before it is initialised."""
        return self.memory.pointer(self._runtime + self.layout.runtime_interpreter)

    def c_string(self, address: int) -> str:
        data = self.memory.read(address, min(128, PAGE_SIZE - address % PAGE_SIZE))
        if 0 not in data:
            data += self.memory.read(address + len(data), 128)
        return data.partition(b"\0")[0].decode(errors="replace")

    def type_name(self, kind: int) -> str:
        name = self._type_names.get(kind)
        if name is None:
            if len(self._type_names) >= _MAX_TYPES:
                self._type_names.clear()
            name = self._type_names[kind] = self.c_string(self.memory.pointer(kind + TYPE_NAME))
        return name

    def forget_types(self) -> None:
        self._type_names.clear()

    def type_of(self, address: int) -> int:
        return self.memory.pointer(address + OBJECT_TYPE)

    def text(self, address: int) -> str:
        data = self._glance(address + _COUNT_BYTES, _STRING.size)
        kind, length, state = _STRING.unpack_from(data)
        width = state >> 2 & 7
        if width not in _ENCODINGS or length > _MAX_TEXT_LENGTH or not self._is_text(kind):
            raise ReadError(f"no string at {address:#x}")
        if not state & _COMPACT:
            start = self.memory.pointer(address + self.layout.compact_data)
        else:
            start = address + (self.layout.ascii_data if state & _ASCII else self.layout.compact_data)
        # Lone surrogates, as in undecodable file names, would break whoever encodes the text later.
        return self._part(data, address + _COUNT_BYTES, start, length * width).decode(
            _ENCODINGS[width], "replace"
        )

    def _glance(self, address: int, size: int) -> bytes:
        """At least `size` bytes. The next page may be unmapped, so it is not read ahead."""
        return self.memory.read(address, max(size, min(self.read_ahead, PAGE_SIZE - address % PAGE_SIZE)))

    def _part(self, data: bytes, data_address: int, address: int, size: int) -> bytes:
        at = address - data_address
        return data[at : at + size] if 0 <= at <= len(data) - size else self.memory.read(address, size)

    def _is_text(self, kind: int) -> bool:
        return self.type_name(kind) == "str" or bool(self.memory.pointer(kind + TYPE_FLAGS) & 1 << 28)

    def byte_string(self, address: int) -> bytes:
        data = self._glance(address + OBJECT_TYPE, _SIZED.size)
        kind, size = _SIZED.unpack_from(data)
        if self.type_name(kind) != "bytes":
            raise ReadError(f"no bytes at {address:#x}")
        return self._part(data, address + OBJECT_TYPE, address + BYTES_DATA, size)

    def lookup(self, dictionary: int, name: str) -> int:
        """The value under an ASCII key, or 0."""
        keys, values = self.memory.pointers(dictionary + 32, 2)
        return self._find(keys, values, name)

    def by_hash(self, dictionary: int) -> dict[int, int]:
        """The values of a dict by the hashes of their keys. A thread's ident is its own hash."""
        words, width = self._entries(self.memory.pointer(dictionary + 32))
        return dict(zip(words[::3], words[2::3], strict=True)) if width == 3 else {}

    def values(self, keys: int) -> list[int]:
        """Those of a dict that is not an instance's."""
        words, width = self._entries(keys)
        return [value for value in words[width - 1 :: width] if value]

    def set_members(self, address: int) -> list[int]:
        used, mask, table = self.memory.pointers(address + _SET_USED, 3)
        if not used:
            return []
        words = self.memory.pointers(table, 2 * (mask + 1))
        # A removed entry has the hash -1.
        return [key for key, mark in zip(words[::2], words[1::2], strict=True) if key and ~mark % (1 << 64)]

    def module_value(self, module: str, name: str) -> int:
        """A global of an imported module, or 0."""
        if module not in self._modules:
            modules = self.memory.pointer(self.interpreter() + self.layout.interpreter_modules)
            state = self.memory.read(modules + OBJECT_SIZE, 24)
            if self._missing_modules.get(module) == state:
                return 0
            found = self.lookup(modules, module)
            if not found or self.type_name(self.type_of(found)) != "module":
                self._missing_modules[module] = state
                return 0
            self._modules[module] = self.memory.pointer(found + _MODULE_DICT)
        return self.lookup(self._modules[module], name)

    def attribute(self, instance: int, name: str) -> int:
        """An entry of an instance's `__dict__`, which need not exist as an object; or 0."""
        pointer, minor = self.memory.pointer, self.layout.minor
        kind = self.type_of(instance)
        flags = pointer(kind + TYPE_FLAGS)
        if minor == 10 or not flags & _MANAGED_DICT:
            offset = pointer(kind + TYPE_DICT_OFFSET)
            dictionary = offset and pointer(instance + offset)
            return dictionary and self.lookup(dictionary, name)
        managed = pointer(instance - 24)
        if managed and not managed & 1:
            return self.lookup(managed, name)
        if minor == 11:
            values = pointer(instance - 32)
        elif minor == 12:
            values = managed and managed + 1
        else:
            values = flags & _INLINE_VALUES and instance + pointer(kind + TYPE_BASIC_SIZE)
        return values and self._find(pointer(kind + self.layout.type_shared_keys), values, name)

    def _entries(self, keys: int) -> tuple[Sequence[int], int]:
        """The words of a dict's entries, and how many make one. The last two are key and value."""
        if self.layout.minor == 10:
            slots, _, _, count = self.memory.pointers(keys + _COUNT_BYTES, 4)
            start, width = keys + 40 + slots * (1 if slots <= 0xFF else 2 if slots <= 0xFFFF else 4), 3
        else:
            index_bits, only_text, count = _KEYS.unpack(self.memory.read(keys + _COUNT_BYTES, _KEYS.size))
            start, width = keys + _COUNT_BYTES + _KEYS.size + (1 << index_bits), 2 if only_text else 3
        if count > _MAX_ENTRIES:
            raise ReadError(f"implausible dict of {count} entries")
        return memoryview(self.memory.read(start, 8 * width * count)).cast("Q"), width

    def _find(self, keys: int, split_values: int, name: str) -> int:
        words, width = self._entries(keys)
        index = self._index(list(words[width - 2 :: width]), name)
        if index is None:
            return 0
        if not split_values:
            return words[index * width + width - 1]
        return self.memory.pointer(split_values + (8 if self.layout.minor >= 13 else 0) + 8 * index)

    def _index(self, names: list[int], name: str) -> int | None:
        # Names are interned, so the string that spelled this one before most likely does again.
        known = self._spellings.get(name, -1)
        if known in names and self._spells(known, name):
            return names.index(known)
        # The first key alone is tried first, because a module's is `__name__`.
        starts = [0, *range(1, len(names), _KEYS_PER_BATCH)]
        for start, end in zip(starts, [*starts[1:], len(names)], strict=True):
            used = [index for index in range(start, end) if names[index]]
            spans = b"".join([span(names[index] + OBJECT_SIZE, 8) for index in used])
            lengths = memoryview(self.memory.gather(spans, 8 * len(used))).cast("Q")
            for index, length in zip(used, lengths, strict=True):
                if length == len(name) and self._spells(names[index], name):
                    self._spellings[name] = names[index]
                    return index
        return None

    def _spells(self, key: int, name: str) -> bool:
        return self.memory.read(key + self.layout.ascii_data, len(name) + 1) == name.encode() + b"\0"
