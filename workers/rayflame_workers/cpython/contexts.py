"""The variables of a `contextvars.Context`, which keeps them in an immutable hash trie."""

from __future__ import annotations

from .errors import ReadError
from .layout import OBJECT_TYPE
from .memory import Witness, span
from .objects import Objects

_CONTEXT_TRIE = 24
_TRIE_ROOT = 16
_NODE_PAIRS = 32
_NODE_CHILDREN, _CHILD_COUNT = 16, 32
_VARIABLE_NAME, _VARIABLE_HASH = 16, 56
_MAX_NODES = 1024
_MAX_CACHED_BYTES = 1 << 16


class Contexts:
    def __init__(self, objects: Objects) -> None:
        self._objects, self._memory = objects, objects.memory
        self._known: dict[int, tuple[Witness, dict[str, int]]] = {}
        self._names: dict[tuple[int, int], str] = {}
        self._cached_bytes = 0

    def values(self, context: int) -> dict[str, int]:
        if not context:
            return {}
        known = self._known.get(context)
        if known is None or not known[0].holds(self._memory):
            if self._cached_bytes > _MAX_CACHED_BYTES:
                self._known, self._names, self._cached_bytes = {}, {}, 0
            known = self._known[context] = self._read(context)
            self._cached_bytes += len(known[0].contents)
        return known[1].copy()

    def _read(self, context: int) -> tuple[Witness, dict[str, int]]:
        memory, type_name = self._memory, self._objects.type_name
        spans, contents = [], []

        def witnessed(address: int, count: int) -> list[int]:
            data = memory.read(address, 8 * count)
            spans.append(span(address, len(data)))
            contents.append(data)
            return memoryview(data).cast("Q").tolist()

        kind, _, trie = witnessed(context + OBJECT_TYPE, _CONTEXT_TRIE // 8)
        if type_name(kind) != "_contextvars.Context":
            raise ReadError(f"no context at {context:#x}")
        values = {}
        nodes = witnessed(trie + _TRIE_ROOT, 1)
        for node in nodes:
            kind, size = witnessed(node + OBJECT_TYPE, 2)
            if type_name(kind) == "hamt_array_node":
                nodes += filter(None, witnessed(node + _NODE_CHILDREN, _CHILD_COUNT))
            elif type_name(kind) in ("hamt_bitmap_node", "hamt_collision_node") and size <= 2 * _CHILD_COUNT:
                words = witnessed(node + _NODE_PAIRS, size)
                for variable, value in zip(words[::2], words[1::2], strict=False):
                    if variable:
                        # The hash covers the variable's address and name.
                        values[self._name(variable, *witnessed(variable + _VARIABLE_HASH, 1))] = value
                    else:
                        nodes.append(value)
            else:
                raise ReadError(f"the context at {context:#x} changed during the read")
            if len(nodes) > _MAX_NODES:
                raise ReadError(f"the context at {context:#x} is implausibly large")
        return Witness(b"".join(spans), b"".join(contents)), values

    def _name(self, variable: int, variable_hash: int) -> str:
        name = self._names.get((variable, variable_hash))
        if name is None:
            name = self._objects.text(self._memory.pointer(variable + _VARIABLE_NAME))
            self._names[variable, variable_hash] = name
        return name
