"""Reads the frames that a snapshot lacks: generators', and those of a stack too deep for one chunk.

Each microsecond between the snapshot and such a read is a chance for the generator to yield.
So the pages in which generators were lately found are copied along with the snapshot.
"""

from __future__ import annotations

from .memory import Memory, span
from .objects import PAGE_SIZE
from .snapshots import CHUNK_BYTES, Region, Shapes, Spans

_MAX_PAGES_AHEAD = 8
_MAX_PAGES_HELD = 1024
_WALKS_TO_FORGET = 32
_MAX_CHUNKS = 32
_NOTHING = Spans(b"", 0)


class Strays:
    def __init__(self, memory: Memory, shapes: Shapes, thread_state: int) -> None:
        self._memory, self._shapes = memory, shapes
        self._version_address = thread_state + shapes.layout.thread_context + 8
        self._pages: dict[int, bytes | memoryview] = {}
        self._pages_ahead: list[int] = []
        self.context_version: int | None = None  # as copied after the last frame, if it was
        self._walks_left = 0
        self.wanted = _NOTHING  # what the next snapshot should also copy

    def receive(self, copy: bytes) -> None:
        """Takes the copy of `wanted`."""
        self._pages, self.context_version = {}, None
        if copy:
            view = memoryview(copy)
            for index, page in enumerate(self._pages_ahead):
                self._pages[page] = view[index * PAGE_SIZE : (index + 1) * PAGE_SIZE]
            self.context_version = int.from_bytes(copy[-8:], "little")

    def read_chunks(self, chunk: int) -> None:
        """Copies this chunk of the data stack and those before it. A quick return would unmap them."""
        for _ in range(_MAX_CHUNKS):
            view = memoryview(self._memory.read(chunk, CHUNK_BYTES))
            for at in range(0, CHUNK_BYTES, PAGE_SIZE):
                self._pages[chunk + at] = view[at : at + PAGE_SIZE]
            if not (chunk := int.from_bytes(view[:8], "little")):
                return

    def region(self, address: int) -> Region:
        start, size = address - address % PAGE_SIZE, self._shapes.frame_size
        data = self._pages.get(start) or self._page(start)
        if address + size > start + PAGE_SIZE:
            data = b"".join((data, self._page(start + PAGE_SIZE)))
        return data, start, start + len(data) - size, 0

    def _page(self, address: int) -> bytes | memoryview:
        page = self._pages.get(address)
        if page is None:
            self.context_version = None
            if len(self._pages) >= _MAX_PAGES_HELD:
                self._pages.clear()
            page = self._pages[address] = self._memory.read(address, PAGE_SIZE)
        return page

    def look_again(self, frame: int) -> tuple[int, int]:
        """A frame's caller now, and the thread's context version just after."""
        spans = span(frame + self._shapes.layout.frame_previous, 8) + span(self._version_address, 8)
        caller, version = memoryview(self._memory.gather(spans, 16)).cast("Q")
        return caller, version

    def plan(self, saw_generator: bool) -> None:
        """Ends a walk, and chooses what is `wanted` for the next."""
        if saw_generator:
            self._walks_left = _WALKS_TO_FORGET
            # On 3.10 the snapshot itself copies the frames that were lately seen.
            pages = [] if self._shapes.layout.thread_chunk is None else list(self._pages)[-_MAX_PAGES_AHEAD:]
            if pages != self._pages_ahead or self.wanted is _NOTHING:
                self._pages_ahead = pages
                spans = [span(page, PAGE_SIZE) for page in pages] + [span(self._version_address, 8)]
                self.wanted = Spans(b"".join(spans), len(pages) * PAGE_SIZE + 8)
        elif self._walks_left:
            self._walks_left -= 1
            if not self._walks_left:
                self.forget()
        self._pages = {}

    def forget(self) -> None:
        self._pages_ahead, self.wanted = [], _NOTHING
