"""Reads the stack of a thread that keeps running meanwhile.

The goal is stacks that really existed, in their true shares. Dropping or repeating every disturbed read
would favour slow code, so the first read is kept wherever it can be made true:

- A call that was never seen before must be confirmed by the snapshot. If not, the stack ends at its caller.
- A generator that has yielded no longer names its caller. It gets the one it had when last seen.
- A stack whose generators may be those of another asyncio task says so in `is_one_step`.

`capture` does only what must be done at once; `resolve` does the rest.
"""

from __future__ import annotations

from collections import deque
from itertools import islice, takewhile

from .codes import Codes, Site, frames_at
from .errors import Gone, ReadError
from .layout import FRAME_STATE_310
from .memory import Memory
from .objects import PAGE_SIZE
from .resumers import Resumers
from .samples import Stack
from .snapshots import ChunkSnapshot, HeapSnapshot, Shapes, Snapshot, ThreadState
from .stacks import MAX_DEPTH, stack_of
from .strays import Strays

_MAX_FRAMES = 1 << 17
_MAX_SITES = 2 * MAX_DEPTH + 2  # a hidden frame can come with each one that shows
_MAX_CALLEES = 256
_TAKES = 8  # a thread that keeps crossing the edge of a chunk is missed by every other one
_WALKS_PER_FULL_CHECK = 16
_READS_TO_BELIEVE = 4
_FIRST_PLACE = 32  # of a thread's outermost frame in its chunk, which begins a page
_GENERATOR, _FIRST_SHIM, _LAST_SHIM = 1, 3, 4  # owners of a frame; a shim marks an entry from C
_POINTER_MASK = ~1  # 3.14 keeps a flag in the lowest bit


class Walker:
    def __init__(self, memory: Memory, shapes: Shapes, codes: Codes, address: int) -> None:
        self._memory, self._shapes, self._codes, self._address = memory, shapes, codes, address
        self._on_heap = shapes.layout.thread_chunk is None
        self.snapshot: Snapshot = (HeapSnapshot if self._on_heap else ChunkSnapshot)(memory, shapes, address)
        # The outermost frames, which the kept snapshot alone proves. Their sites begin the second list.
        self._trunk_places: list[int] = []
        self._trunk_sites: list[Site] = []
        self._resumers = Resumers()
        self._strays = Strays(memory, shapes, address)
        self._frames: dict[int, tuple[int, int, int, int]] = {}  # by address, leaf first
        self._unchanged = 0  # frames of the trunk that `_frames` go on from
        self._generator = self._walks = 0
        self._odd_roots: deque[tuple[int, int, int]] = deque(maxlen=_READS_TO_BELIEVE)
        self._broken = False
        self.sites: list[Site] = []  # of the last stack, root first
        self.stack = stack_of(())
        self._is_exemplary = True  # undisturbed enough to learn from
        self.is_one_step = True  # the last stack belongs to the snapshot's context
        self.mended = False  # the last stack was shortened or given its callers

    def read_state(self) -> ThreadState:
        return self._shapes.state(self._memory.read(self._address, self._shapes.state_size))

    def capture(self, expected: ThreadState) -> None:
        snapshot, strays = self.snapshot, self._strays
        for _ in range(_TAKES):
            try:
                if snapshot.take(expected, strays.wanted):
                    strays.receive(snapshot.extra)
                    if snapshot.older_chunk:
                        strays.read_chunks(snapshot.older_chunk)
                    return self._follow()
                expected = snapshot.state
            except Gone:
                raise
            except ReadError:  # a chunk or a page has been unmapped
                strays.forget()
                expected = self.read_state()
        raise ReadError("the thread moved too far during the read")

    def resolve(self) -> Stack:
        codes = self._codes
        self._walks += 1
        try:
            sites, repaired, missed = self._descend()
            # Frames that have not changed by a byte nearly always run the same code, and a check is dear.
            doubtful = sites[self._unchanged :] if self._walks % _WALKS_PER_FULL_CHECK else sites
            if doubtful and not codes.are_current(doubtful):
                self._trunk_places, self._resumers = [], Resumers()
                self._follow()
                sites, repaired, missed = self._descend()
                if not codes.are_current(sites):
                    raise ReadError("code was replaced during the read")
        except ReadError:
            self._trunk_places = []
            raise
        finally:
            self._strays.plan(bool(self._generator))
        trunk = self._trunk_places
        if not repaired:
            self.snapshot.keep()
        # After a repair too: a generator that is always read late would never show its true caller.
        if missed and not self.snapshot.widen(missed, len(sites), trunk[-1] if trunk else 0):
            self._trunk_places = []
        if sites != self.sites or repaired != self.stack.repaired:
            self.sites, self.stack = sites, stack_of(frames_at(sites), repaired)
        return self.stack

    def _follow(self) -> None:
        """Collects frames from the leaf down to the root, or to the part that has not changed."""
        snapshot, trunk, on_heap = self.snapshot, self._trunk_places, self._on_heap
        unpack, reorder = self._shapes.frame.unpack, self._shapes.frame.reorder
        frames = self._frames = {}
        unchanged = snapshot.unchanged(trunk) if trunk else 0
        end = trunk[unchanged - 1] if unchanged else -1
        address, first, last, shims = snapshot.leaf, 0, 0, 0
        self._generator = self._unchanged = 0
        while address and address not in frames:
            if not first < address <= last:
                try:
                    data, first, last, origin = snapshot.region(address) or self._strays.region(address)
                except Gone:
                    raise
                except ReadError:
                    break
                if len(frames) > _MAX_FRAMES:
                    break
                if on_heap or (not origin and snapshot.region(first + 8)):
                    last = 0  # this page may have frames that the snapshot has too
            place = origin and address - origin
            if place == end:
                self._unchanged, address = unchanged, 0
                break
            previous, code, instruction, module_globals, owner = reorder(unpack(data, address - first))
            if owner < _FIRST_SHIM or on_heap:
                frames[address] = place, code & _POINTER_MASK, instruction, module_globals
                if owner and not self._generator and (on_heap or owner == _GENERATOR):
                    self._generator = address
            elif owner > _LAST_SHIM or (shims := shims + 1) > len(frames) + 2:
                break
            address = previous
        self._broken = bool(address)
        self.is_one_step = self._is_exemplary = True
        if self._generator:
            self._keep_to_one_step()

    def _keep_to_one_step(self) -> None:
        """Generators are read after the snapshot. If the next task has begun by then, they may be its."""
        frames, state = self._frames, self.snapshot.state
        if self._strays.context_version == state.context_version:
            return
        caller, version = self._strays.look_again(self._generator)
        switches = version - state.context_version
        self._is_exemplary = not switches
        if switches <= 1:
            return
        code = frames[self._generator][1]
        if self._resumers.of_generator(self._generator, code, state.context):
            while next(reversed(frames)) != self._generator:
                frames.popitem()
            self._unchanged = 0
        else:
            # A generator that the snapshot led to, and that rests during the next step, is not that step's.
            callees = takewhile(self._generator.__ne__, frames)
            was_copied = self.snapshot.is_within_a_step() and all(map(self.snapshot.region, callees))
            self.is_one_step = switches == 2 and not caller and was_copied

    def _descend(self) -> tuple[list[Site], bool, list[int]]:
        """The sites from the root on, whether the callers had to be remembered, and the frames read late."""
        snapshot, codes, known = self.snapshot, self._codes, self._codes.known
        places = self._trunk_places[: self._unchanged]
        sites = self._trunk_sites[: self._unchanged] or self._outermost_callers()
        repaired = self.mended = bool(sites and not places)
        caller, caller_place = sites[-1] if sites else None, places[-1] if places else 0
        in_trunk, missed = not repaired, []
        for address, (place, code, instruction, module_globals) in islice(
            reversed(self._frames.items()), _MAX_SITES
        ):
            is_new = caller and code not in caller.callees
            if is_new and not (code and (not place or snapshot.confirms(caller_place, place))):
                self.mended = True
                break
            try:
                site = known[code].sites[instruction]
            except KeyError:
                site = codes.site(code, instruction, module_globals)
            if is_new and caller:
                caller.callees = (code, *caller.callees[:_MAX_CALLEES])
            if in_trunk and place > caller_place and site.code.settles_at <= codes.checks:
                places.append(place)
            else:
                in_trunk = False
                if site.code.resumable and caller and self._is_exemplary and not repaired:
                    self._resumers.note(address, code, snapshot.state.context, sites)
                if not place:
                    missed.append(address)
            sites.append(site)
            caller, caller_place = site, place
        if not repaired:
            self._trunk_places, self._trunk_sites = places, sites
        return sites, repaired, missed

    def _outermost_callers(self) -> list[Site]:
        """None, unless the outermost frame is a generator's that has yielded."""
        resumers, state = self._resumers, self.snapshot.state
        if self._frames:
            address, (place, code, instruction, module_globals) = next(reversed(self._frames.items()))
            is_resumable = self._codes.site(code, instruction, module_globals).code.resumable
            if is_resumable and (
                callers := resumers.of_generator(address, code, state.context) or resumers.of_code(code)
            ):
                return callers
            if self._on_heap and not (is_resumable or self._is_root(address, code)):
                raise ReadError("the chain of frames led into freed ones")
            if is_resumable or not (self._on_heap or (place or address % PAGE_SIZE) == _FIRST_PLACE):
                # Its callers have most likely just moved on. If C code has started the stack so, it lasts.
                self._odd_roots.append((address, code, state.context_version))
                if self._odd_roots.count(self._odd_roots[-1]) < _READS_TO_BELIEVE:
                    raise ReadError("the callers moved on during the read")
                self._is_exemplary = False
        if self._broken:
            raise ReadError("the chain of frames is broken")
        return []

    def _is_root(self, address: int, code: int) -> bool:
        """On 3.10, freed frames are chained like live ones. A new root must still be running as one."""
        if self.sites and self.sites[0].address == code:
            return True
        data = self._memory.read(address, FRAME_STATE_310 + 1)
        return self._shapes.frame.at(data)[:2] == (0, code) and not data[FRAME_STATE_310]
