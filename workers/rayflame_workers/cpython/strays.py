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
        self._copy: bytes | memoryview = b""
        self._pages_ahead: dict[int, int] = {}  # and where each is in the copy
        self._late_pages: dict[int, bytes] = {}
        self._chunks: list[Region] = []
        self.context_version: int | None = None  # as copied after the last frame, if it was
        self._walks_left = 0
        self.wanted = _NOTHING  # what the next snapshot should also copy

    def receive(self, copy: bytes | memoryview) -> None:
        """Takes the copy of `wanted`."""
        self._copy, self._late_pages, self._chunks = copy, {}, []
        self.context_version = int.from_bytes(copy[-8:], "little") if copy else None

    def read_chunks(self, chunk: int) -> None:
        """Copies this chunk of the data stack and those before it. A quick return would unmap them."""
        while chunk and len(self._chunks) < _MAX_CHUNKS:
            data = self._memory.read(chunk, CHUNK_BYTES)
            self._chunks.append((data, chunk, chunk, chunk + CHUNK_BYTES - self._shapes.frame_size))
            chunk = int.from_bytes(data[:8], "little")

    def region(self, address: int) -> Region:
        for chunk in self._chunks:
            if chunk[2] < address <= chunk[3]:
                return chunk
        start = address & -PAGE_SIZE
        if address + self._shapes.frame_size > start + PAGE_SIZE:
            return b"".join((self._page(start), self._page(start + PAGE_SIZE))), start, 0, 0
        return self._page(start), start, 0, 0

    def _page(self, address: int) -> bytes | memoryview:
        at = self._pages_ahead.get(address)
        if at is not None:
            return self._copy[at : at + PAGE_SIZE]
        page = self._late_pages.get(address)
        if page is None:
            self.context_version = None
            if len(self._late_pages) >= _MAX_PAGES_HELD:
                self._late_pages.clear()
            page = self._late_pages[address] = self._memory.read(address, PAGE_SIZE)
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
            late = () if self._shapes.layout.thread_chunk is None else self._late_pages
            if late or self.wanted is _NOTHING:
                pages = [*self._pages_ahead, *late][-_MAX_PAGES_AHEAD:]
                self._pages_ahead = {page: index * PAGE_SIZE for index, page in enumerate(pages)}
                spans = [span(page, PAGE_SIZE) for page in pages] + [span(self._version_address, 8)]
                self.wanted = Spans(b"".join(spans), len(pages) * PAGE_SIZE + 8)
        elif self._walks_left:
            self._walks_left -= 1
            if not self._walks_left:
                self.forget()
        self._late_pages, self._chunks = {}, []

    def forget(self) -> None:
        self._pages_ahead, self.wanted = {}, _NOTHING
