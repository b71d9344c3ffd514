"""What a suspended coroutine waits for, hop by hop. The type is checked at each hop."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from .codes import Codes
from .errors import ReadError
from .layout import BYTES_DATA, FRAME_STATE_310, TYPE_MEMBERS
from .objects import Objects
from .samples import Code, Stack
from .snapshots import shapes_of
from .stacks import MAX_DEPTH, shared_frame, stack_of

_RESUMABLE_TYPES = ("coroutine", "iterable_coroutine", "generator", "async_generator")
_WRAPPER_TYPES = ("coroutine_wrapper", "async_generator_asend", "async_generator_athrow", "anext_awaitable")
_WRAPPED = 16
_MEMBER = struct.Struct("<Q8xQ16x")
_MAX_MEMBERS = 16
_MAX_TYPES = 256
_STATE_BEFORE_FRAME = 5
_AT_REST, _SUSPENDED = 0x80, 0xFF  # as unsigned bytes. The state is 0 while running, and small when finished
_VALUE_STACK_310, _BYTECODE_310, _YIELD_FROM_310 = 64, 48, 72


class Hop(NamedTuple):
    frame: tuple[Code, int] | None
    key: bytes  # see `shared_frame`
    awaited: int
    address: int = 0  # of the frame and of its code, unless it is Cython's
    code: int = 0


class _Kind(NamedTuple):
    is_at_rest: Callable[[int], bool]  # neither running nor finished
    hop: Callable[[int], Hop | None]  # None unless it is at rest


class Awaits:
    def __init__(self, objects: Objects, codes: Codes) -> None:
        self._objects, self._memory, self._layout, self._codes = (
            objects,
            objects.memory,
            objects.layout,
            codes,
        )
        self._shapes = shapes_of(objects.layout)
        self._state_field = FRAME_STATE_310 if objects.layout.minor == 10 else -_STATE_BEFORE_FRAME
        self._header_end = max(self._shapes.frame_size, self._state_field + 1)
        self._kinds: dict[int, _Kind | None] = {}

    def is_at_rest(self, coroutine: int) -> bool:
        kind = self._kind(coroutine)
        return kind is not None and kind.is_at_rest(coroutine)

    def chain(self, awaitable: int) -> Stack:
        hops = list(self.hops(awaitable))
        return stack_of([hop.key for hop in hops], (hop.frame for hop in hops))

    def hops(self, awaitable: int) -> Iterator[Hop]:
        seen: set[int] = set()
        while awaitable and (kind := self._kind(awaitable)):
            if awaitable in seen or len(seen) > 4 * MAX_DEPTH or not (hop := kind.hop(awaitable)):
                raise ReadError("the task moved on during the read")
            seen.add(awaitable)
            yield hop
            awaitable = hop.awaited

    def _kind(self, awaitable: int) -> _Kind | None:
        address = self._objects.type_of(awaitable)
        if address not in self._kinds:
            if len(self._kinds) >= _MAX_TYPES:
                self._kinds.clear()
            self._kinds[address] = self._classify(address)
        return self._kinds[address]

    def _classify(self, kind: int) -> _Kind | None:
        name = self._objects.type_name(kind).rpartition(".")[2]
        if name in _WRAPPER_TYPES:
            return _Kind(
                lambda _: True, lambda wrapper: Hop(None, b"", self._memory.pointer(wrapper + _WRAPPED))
            )
        if name not in _RESUMABLE_TYPES:
            return None
        # Cython's types have the same names, but declare what they await as a plain field.
        members = self._members(kind)
        awaited, code = members.get("await") or members.get("yieldfrom"), members.get("code")
        if awaited and code:
            return _Kind(partial(self._cython_is_at_rest, code), partial(self._cython_hop, awaited, code))
        return _Kind(self._is_at_rest, self._hop) if self._objects.type_name(kind) == name else None

    def _members(self, kind: int) -> dict[str, int]:
        """The offsets of a type's fields, by their names without the prefix."""
        members = {}
        table = self._memory.pointer(kind + TYPE_MEMBERS)
        for index in range(_MAX_MEMBERS if table else 0):
            name, offset = _MEMBER.unpack(self._memory.read(table + index * _MEMBER.size, _MEMBER.size))
            if not name:
                break
            members[self._objects.c_string(name).partition("_")[2]] = offset
        return members

    def _cython_is_at_rest(self, code_field: int, coroutine: int) -> bool:
        resume_label, is_running = struct.unpack("<i?", self._memory.read(coroutine + code_field + 16, 5))
        return resume_label >= 0 and not is_running

    def _cython_hop(self, awaited_field: int, code_field: int, coroutine: int) -> Hop | None:
        if not self._cython_is_at_rest(code_field, coroutine):
            return None
        name, module, code = self._memory.pointers(coroutine + code_field - 16, 3)
        # Cython keeps no current line, and some releases no code object.
        _, filename, line, _ = self._codes.at(code, 0).code if code else Code("", "", 0, "")
        described = Code(self._objects.text(name), filename, line, self._objects.text(module))
        return Hop(*shared_frame(described, line), self._memory.pointer(coroutine + awaited_field))

    def _frame(self, generator: int) -> int:
        field = generator + self._layout.generator_frame
        return self._memory.pointer(field) if self._layout.minor == 10 else field

    def _is_at_rest(self, generator: int) -> bool:
        frame = self._frame(generator)
        return bool(frame) and self._memory.read(frame + self._state_field, 1)[0] >= _AT_REST

    def _hop(self, generator: int) -> Hop | None:
        address, codes, start = self._frame(generator), self._codes, min(self._state_field, 0)
        if not address:
            return None
        data = self._memory.read(address + start, self._header_end - start)
        state = data[self._state_field - start]
        if state < _AT_REST:
            return None
        _, code, instruction, module_globals, _ = self._shapes.frame.at(data, -start)
        code &= ~1
        codes.at(code, module_globals)
        site = codes.site(code, instruction, module_globals)
        if site.delegates is None and state == _SUSPENDED:
            site.delegates = self._delegates(code, instruction)
        awaited = (
            self._memory.pointer(self.stack_end(address) - 8) & ~1
            if state == _SUSPENDED and site.delegates
            else 0
        )
        return Hop(site.frame, site.key, awaited, address, code)

    def _delegates(self, code: int, instruction: int) -> bool:
        """Whether a frame that rests here does so in `await` or `yield from`, and not in `yield`."""
        memory, minor = self._memory, self._layout.minor
        if minor == 10:
            bytecode = memory.pointer(code + _BYTECODE_310) + BYTES_DATA
            return memory.read(bytecode + 2 * instruction + 2, 1)[0] == _YIELD_FROM_310
        # From 3.13 the state has said it. Before, the argument of the next instruction, RESUME, does.
        return minor >= 13 or memory.read(instruction + 3, 1)[0] >= 2

    def stack_end(self, frame: int) -> int:
        """The address just past the values that a suspended frame is working on."""
        pointer, layout = self._memory.pointer, self._layout
        top = pointer(frame + layout.frame_stack_top)
        if layout.minor < 14:  # a count, not an address
            values = pointer(frame + _VALUE_STACK_310) if layout.minor == 10 else frame + layout.frame_locals
            top = values + 8 * (top & 0xFFFFFFFF)
        return top
