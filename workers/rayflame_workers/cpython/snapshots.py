"""Copies a thread's state and most of its frames in one system call, so nearly at one instant.

A snapshot gives each frame it holds a *place*, a positive number that grows from the root to the leaf.
Callers do not change while their callee runs, so two snapshots mostly agree up to some place.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple, Protocol

from .errors import ReadError
from .layout import Layout, record
from .memory import SPAN, Memory, span

_C_STACK_REACH = 1024
_GROWTH_ROOM = 1024
_MAX_CHUNK_BYTES = 1 << 14
_SPARE_FRAMES = 12
_MAX_HEAP_FRAMES = 512
_TAKES_TO_SETTLE = 64


class ThreadState(NamedTuple):
    id: int  # unique, unlike the address
    ident: int
    frame: int
    context: int
    context_version: int
    chunk: int  # this and the next two mean nothing on 3.10
    top: int
    limit: int


class Spans(NamedTuple):
    packed: bytes
    size: int


class Shapes:
    """Unpackers for thread states and frames."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        context, chunk = layout.thread_context, layout.thread_chunk
        offsets = [context + 16, layout.thread_ident, layout.thread_frame, context, context + 8]
        offsets += [context] * 3 if chunk is None else [chunk, chunk + 8, chunk + 16]
        self._state, self.state_size = record(*[(offset, "Q") for offset in offsets])
        self.frame, self.frame_size = record(
            (layout.frame_previous, "Q"),
            (layout.frame_code, "Q"),
            (layout.frame_instruction, "i" if layout.minor == 10 else "Q"),
            (layout.frame_globals, "Q"),
            (layout.frame_owner, "Q" if layout.minor == 10 else "B"),
        )

    def state(self, data: bytes, at: int = 0) -> ThreadState:
        return tuple.__new__(ThreadState, self._state(data, at))


shapes_of = cache(Shapes)


class Snapshot(Protocol):
    state: ThreadState
    leaf: int
    extra: bytes

    def take(self, expected: ThreadState, extra: Spans) -> bool:
        """Copies what `expected` points to, then `extra`. False if the thread has moved out of reach."""

    def place(self, address: int) -> int:
        """The place of a frame, or 0 if it was not copied."""

    def frame(self, place: int) -> tuple[int, ...]: ...

    def is_unchanged_to(self, place: int) -> bool:
        """Whether all up to this frame is as in the snapshot that was last kept."""

    def confirms(self, caller: int, callee: int) -> bool:
        """Whether the frames in these places were there at the same time."""

    def is_within_a_step(self) -> bool:
        """Whether no other context was entered while the frames were being copied."""

    def keep(self) -> None:
        """Makes this the snapshot to compare with."""

    def widen(self, missed: list[int], depth: int, trunk_place: int) -> bool:
        """Has the next one copy these frames too. False if places up to the trunk's lose their meaning."""


class ChunkSnapshot:
    """From 3.11, frames other than generators' lie in a row in a chunk of the thread's data stack.

    A frame that returns is left in place, so a copy can mix a new caller with an old callee.
    While new calls turn up, everything is copied twice to tell.
    """

    state: ThreadState

    def __init__(self, memory: Memory, shapes: Shapes, address: int) -> None:
        self._memory, self._shapes = memory, shapes
        self._state_span = span(address, shapes.state_size)
        self._cframe_frame = shapes.layout.cframe_frame
        self._data = self._kept = self.extra = b""
        self._chunk = self._kept_chunk = self._start = self._last_place = self.leaf = 0
        self._double_takes = _TAKES_TO_SETTLE
        self._is_double = True

    def take(self, expected: ThreadState, extra: Spans) -> bool:
        shapes = self._shapes
        spans, start = self._state_span, shapes.state_size
        c_stack = expected.frame - _C_STACK_REACH
        if self._cframe_frame is not None:
            spans += span(c_stack, 2 * _C_STACK_REACH)
            start += 2 * _C_STACK_REACH
        chunk = self._chunk = expected.chunk
        size = min(min(expected.top + _GROWTH_ROOM, expected.limit) - chunk, _MAX_CHUNK_BYTES)
        chunk_span = span(chunk, size)
        self._is_double = again = self._double_takes > 0
        self._double_takes -= again
        end = start + size + shapes.state_size + size * again
        spans = b"".join((spans, chunk_span, self._state_span, chunk_span * again, extra.packed))
        self._data = data = self._memory.gather(spans, end + extra.size)
        self.extra = data[end:]
        self._start, self._second_state = start, start + size
        self._last_place = size - shapes.frame_size
        self.state = state = shapes.state(data)
        self.leaf = state.frame
        if self._cframe_frame is not None:
            at = state.frame + self._cframe_frame - c_stack
            if not 0 <= at <= 2 * _C_STACK_REACH - 8:
                return False
            at += shapes.state_size
            self.leaf = int.from_bytes(data[at : at + 8], "little")
        return state.chunk == chunk

    def place(self, address: int) -> int:
        place = address - self._chunk
        return place if 0 < place <= self._last_place else 0

    def frame(self, place: int) -> tuple[int, ...]:
        return self._shapes.frame(self._data, self._start + place)

    def is_unchanged_to(self, place: int) -> bool:
        kept = self._kept[self._start : self._start + place + self._shapes.frame_size]
        return self._chunk == self._kept_chunk and self._data.startswith(kept, self._start)

    def confirms(self, caller: int, callee: int) -> bool:
        shapes, data = self._shapes, self._data
        self._double_takes = _TAKES_TO_SETTLE
        if not self._is_double:
            raise ReadError("a new call has turned up")
        second = self._second_state + shapes.state_size
        return (
            self._chunk + callee < min(self.state.top, shapes.state(data, self._second_state).top)
            and self.frame(callee)[:2] == shapes.frame(data, second + callee)[:2]
            and (not caller or self.frame(caller) == shapes.frame(data, second + caller))
        )

    def is_within_a_step(self) -> bool:
        second = self._shapes.state(self._data, self._second_state)
        return second.context_version - self.state.context_version <= 1

    def keep(self) -> None:
        self._kept, self._kept_chunk = self._data[: self._second_state], self._chunk

    def widen(self, missed: list[int], depth: int, trunk_place: int) -> bool:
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
        self._spans = self._data = self._kept = self.extra = b""
        self.leaf = 0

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

    def place(self, address: int) -> int:
        return self._places.get(address, 0)

    def frame(self, place: int) -> tuple[int, ...]:
        return self._shapes.frame(self._data, len(self._data) - place)

    def is_unchanged_to(self, place: int) -> bool:
        return len(self._kept) >= place and self._data.endswith(self._kept[-place:])

    def confirms(self, caller: int, callee: int) -> bool:
        return True

    def is_within_a_step(self) -> bool:
        # `extra`, if there is any, ends with the context version.
        return 0 <= int.from_bytes(self.extra[-8:], "little") - self.state.context_version <= 1

    def keep(self) -> None:
        self._kept = self._data

    def widen(self, missed: list[int], depth: int, trunk_place: int) -> bool:
        size = self._shapes.frame_size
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
