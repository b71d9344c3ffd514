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

from .codes import Codes, RemoteCode, Site, stack_at
from .errors import Gone, ReadError
from .layout import FRAME_STATE_310
from .memory import Memory
from .objects import PAGE_SIZE
from .resumers import Resumers
from .samples import Stack
from .snapshots import ChunkSnapshot, HeapSnapshot, Link, Shapes, Snapshot, ThreadState
from .stacks import MAX_DEPTH
from .strays import Strays

_MAX_FRAMES = 1 << 17
_MAX_SITES = 2 * MAX_DEPTH + 2  # a hidden frame can come with each one that shows
_MAX_CALLEES = 256
_TRUNK_GROWTH = 4  # frames per walk. Those near the leaf would be gone before they paid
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
        self._trunk: list[int] = []
        self._trunk_sites: list[Site] = []
        self._resumers = Resumers()
        self._strays = Strays(memory, shapes, address)
        self._roots: dict[int, RemoteCode] = {}  # as `Site.callees`
        self._frames: dict[int, Link] = {}  # by address, leaf first
        self._generators: dict[int, int] = {}  # those of the frames, each with the number above it
        self._unchanged = 0  # frames of the trunk that `_frames` go on from
        self._walks = 0
        self._odd_roots: deque[tuple[int, int, int]] = deque(maxlen=_READS_TO_BELIEVE)
        self._broken = self._was_late = False
        self.sites: list[Site] = []  # of the last stack, root first
        self.stack = stack_at([], False)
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
            sites, repaired = self._descend()
            # Frames that have not changed by a byte nearly always run the same code, and a check is dear.
            doubtful = sites[self._unchanged :] if self._walks % _WALKS_PER_FULL_CHECK else sites
            if doubtful and not codes.are_current(doubtful):
                self._trunk, self._resumers = [], Resumers()
                self._follow()
                sites, repaired = self._descend()
                if not codes.are_current(sites):
                    raise ReadError("code was replaced during the read")
        except ReadError:
            self._trunk = []
            raise
        finally:
            self._strays.plan(bool(self._generators))
        if not repaired:
            self._learn(sites)
        # After a repair too: a generator that is always read late would never show its true caller.
        if self._was_late:
            addresses, trunk = islice(reversed(self._frames), _MAX_SITES), self._trunk
            if not self.snapshot.widen(addresses, len(sites), trunk[-1] if trunk else 0):
                self._trunk = []
        if sites != self.sites or repaired != self.stack.repaired:
            self.sites, self.stack = sites, stack_at(sites, repaired)
        return self.stack

    def _follow(self) -> None:
        """Collects frames from the leaf down to the root, or to the part that has not changed."""
        snapshot, trunk, link_at, on_heap = self.snapshot, self._trunk, self._shapes.link, self._on_heap
        self._frames, self._generators = {}, {}
        frames, generators = self._frames, self._generators
        unchanged = snapshot.unchanged(trunk) if trunk else 0
        end = trunk[unchanged - 1] if unchanged else 0
        address, shims, was_late = snapshot.leaf, 0, False
        while address and address != end and address not in frames and len(frames) <= _MAX_FRAMES:
            region = snapshot.region(address)
            if not region:
                try:
                    region, was_late = self._strays.region(address), True
                except Gone:
                    raise
                except ReadError:
                    break
            data, base, first, last = region
            if last:  # a chunk holds only plain calls, each above its caller
                if first < end < address:
                    first = end
                while first < address <= last:
                    link = frames[address] = link_at(data, address - base)
                    last, address = address - 1, link[1]
                continue
            link = link_at(data, address - base)
            owner = link[3]
            if on_heap or owner < _FIRST_SHIM:
                if owner == _GENERATOR or (owner and on_heap):
                    generators[address] = len(frames)
                frames[address] = link
            elif owner > _LAST_SHIM or (shims := shims + 1) > len(frames) + 2:
                break
            address = link[1]
        self._unchanged = unchanged if address == end else 0
        self._broken, self._was_late = address not in (0, end), was_late
        self.is_one_step = self._is_exemplary = True
        if generators and self._strays.context_version != snapshot.state.context_version:
            self._keep_to_one_step(next(iter(generators)))

    def _keep_to_one_step(self, generator: int) -> None:
        """Generators are read after the snapshot. If the next task has begun by then, they may be its."""
        frames, state = self._frames, self.snapshot.state
        caller, version = self._strays.look_again(generator)
        switches = version - state.context_version
        self._is_exemplary = not switches
        if switches <= 1:
            return
        if self._resumers.of_generator(generator, frames[generator][0] & _POINTER_MASK, state.context):
            while next(reversed(frames)) != generator:
                frames.popitem()
            self._unchanged = 0
        else:
            # A generator that the snapshot led to, and that rests during the next step, is not that step's.
            callees = takewhile(generator.__ne__, frames)
            was_copied = self.snapshot.is_within_a_step() and all(map(self.snapshot.place, callees))
            self.is_one_step = switches == 2 and not caller and was_copied

    def _descend(self) -> tuple[list[Site], bool]:
        """The sites from the root on, and whether the callers had to be remembered."""
        unchanged = self._unchanged
        sites = self._trunk_sites[:unchanged] or self._outermost_callers()
        repaired = self.mended = bool(sites and not unchanged)
        callees = sites[-1].callees if sites else self._roots
        caller = self._trunk[unchanged - 1] if unchanged else 0
        for address, (code, _, instruction, _) in islice(reversed(self._frames.items()), _MAX_SITES):
            try:
                site = callees[code].sites[instruction]
            except KeyError:
                if sites and code not in callees and not (code and self._is_confirmed(caller, address)):
                    self.mended = True
                    break
                site = self._site_of(address)
                if len(callees) >= _MAX_CALLEES:
                    callees.clear()
                callees[code] = site.code
            sites.append(site)
            callees, caller = site.callees, address
        return sites, repaired

    def _is_confirmed(self, caller: int, callee: int) -> bool:
        place = self.snapshot.place(callee)
        return not place or self.snapshot.confirms(self.snapshot.place(caller), place)

    def _site_of(self, address: int) -> Site:
        data, base, _, _ = self.snapshot.region(address) or self._strays.region(address)
        _, code, instruction, module_globals, _ = self._shapes.frame.at(data, address - base)
        return self._codes.site(code & _POINTER_MASK, instruction, module_globals)

    def _learn(self, sites: list[Site]) -> None:
        """Notes a stack that was read down to its root, to shorten or repair later walks."""
        snapshot, trunk, unchanged = self.snapshot, self._trunk, self._unchanged
        snapshot.keep()
        self._trunk_sites = sites
        del trunk[unchanged:]
        place = snapshot.place(trunk[-1]) if trunk else 0
        for site, address in zip(
            sites[unchanged : unchanged + _TRUNK_GROWTH], reversed(self._frames), strict=False
        ):
            below, place = place, snapshot.place(address)
            if place <= below or site.code.settles_at > self._codes.checks:
                break
            trunk.append(address)
        if self._generators and self._is_exemplary:
            for address, frames_above in self._generators.items():
                depth = unchanged + len(self._frames) - 1 - frames_above
                if 0 < depth < len(sites):
                    self._resumers.note(address, snapshot.state.context, sites, depth)

    def _outermost_callers(self) -> list[Site]:
        """None, unless the outermost frame is a generator's that has yielded."""
        resumers, state = self._resumers, self.snapshot.state
        if self._frames:
            address = next(reversed(self._frames))
            site, place = self._site_of(address), self.snapshot.place(address)
            code, is_resumable = site.address, site.code.resumable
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
