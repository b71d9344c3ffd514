"""Copies a thread's state and most of its frames in one system call, so nearly at one instant.

A snapshot gives each frame it holds a *place*, a positive number that grows from the root to the leaf.
Callers do not change while their callee runs, so two snapshots mostly agree up to some place.
"""

from __future__ import annotations

import struct
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple, Protocol

from .errors import ReadError
from .layout import Layout, Record
from .memory import SPAN, Memory, span

CHUNK_BYTES = 1 << 14  # the least that a chunk of the data stack has

_C_STACK_REACH = 1024
_GROWTH_ROOM = 1024
_SPARE_FRAMES = 12
_MAX_HEAP_FRAMES = 512
_CHUNK_SPANS = struct.Struct("10Q")
_word_at = struct.Struct("Q").unpack_from


class ThreadState(NamedTuple):
    """In the order in which they lie in memory."""

    frame: int
    ident: int
    context: int
    context_version: int
    id: int  # unique, unlike the address
    chunk: int  # this and the next mean nothing on 3.10
    top: int


class Spans(NamedTuple):
    packed: bytes
    size: int


# Copied bytes and the address that the first has. If they are a chunk of the data stack, then also its
# start and the last address at which a frame fits, and otherwise 0 twice. It is a plain tuple for speed.
Region = tuple[bytes | memoryview, int, int, int]
# A frame's code, caller, instruction and owner.
Link = tuple[int, ...]


class Shapes:
    """Unpackers for thread states and frames."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        context, chunk = layout.thread_context, layout.thread_chunk
        offsets = [layout.thread_frame, layout.thread_ident, context, context + 8, context + 16]
        offsets += [context] * 2 if chunk is None else [chunk, chunk + 8]
        state = Record(*[(offset, "Q") for offset in offsets])
        self._state_at, self.state_size = state.at, state.size
        code, previous = (layout.frame_code, "Q"), (layout.frame_previous, "Q")
        instruction = layout.frame_instruction, "i" if layout.minor == 10 else "Q"
        owner = layout.frame_owner, "Q" if layout.minor == 10 else "B"
        self.frame = Record(previous, code, instruction, (layout.frame_globals, "Q"), owner)
        self.frame_size = self.frame.size
        self.link: Callable[[bytes | memoryview, int], Link] = Record(code, previous, instruction, owner).at

    def state(self, data: bytes, at: int = 0) -> ThreadState:
        return tuple.__new__(ThreadState, self._state_at(data, at))


shapes_of = cache(Shapes)


class Snapshot(Protocol):
    state: ThreadState
    leaf: int
    extra: bytes | memoryview
    older_chunk: int  # of the data stack, if the frames fill more than one

    def take(self, expected: ThreadState, extra: Spans) -> bool:
        """Copies what `expected` points to, then `extra`. False if the thread has moved out of reach."""

    def region(self, address: int) -> Region | None:
        """The bytes around a frame, if it was copied."""

    def place(self, address: int) -> int:
        """0 for a frame that was not copied."""

    def unchanged(self, addresses: list[int]) -> int:
        """How many of these frames are, with all before them, as in the snapshot that was last kept."""

    def confirms(self, caller: int, callee: int) -> bool:
        """Whether the frames in these places were there at the same time."""

    def is_within_a_step(self) -> bool:
        """Whether no other context was entered while the frames were being copied."""

    def keep(self) -> None:
        """Makes this the snapshot to compare with."""

    def widen(self, addresses: Iterable[int], depth: int, trunk_end: int) -> bool:
        """Has the next one copy all these frames. False if places up to the trunk's lose their meaning."""


class ChunkSnapshot:
    """From 3.11, frames other than generators' lie in a row in a chunk of the thread's data stack.

    A frame that returns is left in place, so a copy can mix a new caller with an old callee.
    Everything is copied twice to tell.
    """

    state: ThreadState

    def __init__(self, memory: Memory, shapes: Shapes, address: int) -> None:
        self._memory, self._shapes, self._address = memory, shapes, address
        self._cframe_frame = shapes.layout.cframe_frame
        self._c_stack_bytes = 0 if self._cframe_frame is None else 2 * _C_STACK_REACH
        self._start = shapes.state_size + self._c_stack_bytes
        self._data = self._kept = b""
        self.extra: bytes | memoryview = b""
        self._chunk = self._kept_chunk = self._last = self._second_state = self.leaf = self.older_chunk = 0

    def take(self, expected: ThreadState, extra: Spans) -> bool:
        shapes, address, start = self._shapes, self._address, self._start
        frame, _, _, _, _, chunk, top = expected
        # The state's own limit is that of the wrong chunk for as long as it takes to unmap one.
        size = chunk and min(top + _GROWTH_ROOM - chunk, CHUNK_BYTES)
        c_stack, state_size = frame and frame - _C_STACK_REACH, shapes.state_size
        try:
            spans = _CHUNK_SPANS.pack(
                address,
                state_size,
                c_stack,
                self._c_stack_bytes,
                chunk,
                size,
                address,
                state_size,
                chunk,
                size,
            )
        except struct.error:
            raise ReadError(f"implausible thread state at {address:#x}") from None
        end = start + state_size + 2 * size
        self._data = data = self._memory.gather(spans + extra.packed, end + extra.size)
        self._chunk, self._last, self._second_state = chunk, chunk + size - shapes.frame_size, start + size
        self.extra = memoryview(data)[end:] if extra.size else b""
        self.older_chunk = size and _word_at(data, start)[0]
        self.state = state = shapes.state(data)
        if self._cframe_frame is None:
            self.leaf = state.frame
        else:
            at = state_size + state.frame + self._cframe_frame - c_stack
            if not state_size <= at <= start - 8:
                return False
            (self.leaf,) = _word_at(data, at)
        return state.chunk == chunk

    def region(self, address: int) -> Region | None:
        chunk, last = self._chunk, self._last
        return (self._data, chunk - self._start, chunk, last) if chunk < address <= last else None

    def place(self, address: int) -> int:
        return address - self._chunk if self._chunk < address <= self._last else 0

    def unchanged(self, addresses: list[int]) -> int:
        if self._chunk != self._kept_chunk:
            return 0
        start, matches, kept = self._start, self._data.startswith, memoryview(self._kept)
        shift = start + self._shapes.frame_size - self._chunk
        return _count_before(addresses, lambda address: not matches(kept[start : address + shift], start))

    def confirms(self, caller: int, callee: int) -> bool:
        shapes, data, link = self._shapes, self._data, self._shapes.link
        first, second = self._start, self._second_state + shapes.state_size
        return (
            self._chunk + callee < min(self.state.top, shapes.state(data, self._second_state).top)
            and link(data, first + callee)[:2] == link(data, second + callee)[:2]
            and (not caller or link(data, first + caller) == link(data, second + caller))
        )

    def is_within_a_step(self) -> bool:
        second = self._shapes.state(self._data, self._second_state)
        return second.context_version - self.state.context_version <= 1

    def keep(self) -> None:
        self._kept, self._kept_chunk = self._data, self._chunk

    def widen(self, addresses: Iterable[int], depth: int, trunk_end: int) -> bool:
        return True  # `Strays` asks for the pages of frames outside the chunk


class HeapSnapshot:
    """On 3.10 every frame is an object of its own, so this copies the ones seen lately, the leaf first.

    A function gets the same frame object for call after call, so old frames still form a true chain.
    """

    state: ThreadState

    def __init__(self, memory: Memory, shapes: Shapes, address: int) -> None:
        self._memory, self._shapes = memory, shapes
        self._state_span = span(address, shapes.state_size)
        self._places: dict[int, int] = {}
        self._spans = self._data = self._kept = b""
        self.extra: bytes | memoryview = b""
        self.leaf = self.older_chunk = 0

    def take(self, expected: ThreadState, extra: Spans) -> bool:
        size = self._shapes.state_size + len(self._places) * self._shapes.frame_size
        try:
            data = self._memory.gather(self._state_span + self._spans + extra.packed, size + extra.size)
        except ReadError:
            self._forget()
            raise
        self._data, self.extra = data[:size], data[size:]
        self.state = self._shapes.state(data)
        self.leaf = self.state.frame
        return True

    def region(self, address: int) -> Region | None:
        place = self._places.get(address)
        return (self._data, address + place - len(self._data), 0, 0) if place else None

    def place(self, address: int) -> int:
        return self._places.get(address, 0)

    def unchanged(self, addresses: list[int]) -> int:
        def has_changed(address: int) -> bool:
            place = self.place(address)
            return not (0 < place <= len(self._kept) and self._data.endswith(self._kept[-place:]))

        return _count_before(addresses, has_changed)

    def confirms(self, caller: int, callee: int) -> bool:
        return True

    def is_within_a_step(self) -> bool:
        # `extra`, if there is any, ends with the context version.
        return 0 <= int.from_bytes(self.extra[-8:], "little") - self.state.context_version <= 1

    def keep(self) -> None:
        self._kept = self._data

    def widen(self, addresses: Iterable[int], depth: int, trunk_end: int) -> bool:
        size, trunk_place = self._shapes.frame_size, self.place(trunk_end)
        missed = [address for address in addresses if address not in self._places]
        room = min(depth + _SPARE_FRAMES, _MAX_HEAP_FRAMES) - len(missed)
        if trunk_place // size > room:
            self._forget()
            return False
        if len(self._places) > room:
            self._places = {address: place for address, place in self._places.items() if place <= trunk_place}
            self._spans = self._spans[len(self._spans) - SPAN.size * len(self._places) :]
        for address in missed:
            self._places[address] = size * (len(self._places) + 1)
            self._spans = span(address, size) + self._spans
        return True

    def _forget(self) -> None:
        self._places, self._spans, self._kept = {}, b"", b""


def _count_before(addresses: list[int], has_changed: Callable[[int], bool]) -> int:
    """Mostly all are as they were."""
    if not has_changed(addresses[-1]):
        return len(addresses)
    return bisect_left(addresses, True, hi=len(addresses) - 1, key=has_changed)
