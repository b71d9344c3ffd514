"""Reads the stack of a thread that keeps running meanwhile.

The goal is stacks that really existed, in their true shares. Dropping or repeating every disturbed read
would favour slow code, so the first read is kept wherever it can be made true:

- A call that was never seen before must be confirmed by the snapshot. If not, the stack ends at its caller.
- A generator that has yielded no longer names its caller. It gets the one it had when last seen.

`capture` does only what must be done at once; `resolve` does the rest.
"""

from __future__ import annotations

from .calls import MAX_DEPTH, Call, CallTree
from .errors import Gone, ReadError
from .memory import Memory
from .samples import Stack
from .snapshots import ChunkSnapshot, HeapSnapshot, Shapes, Snapshot, ThreadState
from .strays import Strays

_MAX_FRAMES = 1 << 17
_MAX_REMEMBERED_CALLERS = 512
_WALKS_PER_FULL_CHECK = 16
_GENERATOR, _FIRST_SHIM, _LAST_SHIM = 1, 3, 4  # owners of a frame; a shim marks an entry from C
_POINTER_MASK = ~1  # 3.14 keeps a flag in the lowest bit


class Rootless(ReadError):
    """The outermost frame is a generator's: it has just yielded, or C code drives it with no Python below."""


class Walker:
    def __init__(self, memory: Memory, shapes: Shapes, tree: CallTree, address: int) -> None:
        self._memory, self._shapes, self._tree, self._address = memory, shapes, tree, address
        self._on_heap = shapes.layout.thread_chunk is None
        self.snapshot: Snapshot = (HeapSnapshot if self._on_heap else ChunkSnapshot)(memory, shapes, address)
        self._root = tree.root
        self._trunk: dict[int, Call] = {}  # by place, root first: calls that the kept snapshot alone proves
        self._callers: dict[tuple[int, ...], Call] = {}  # of generators
        self._strays = Strays(memory, shapes, address)
        self._frames: dict[int, tuple[int, int, int, int]] = {}  # by address, leaf first
        self._trunk_place = self._generator = 0
        self._generation = self._calm_walks = 0
        self._broken = self._ends_at_rest = False
        self.is_one_step = True  # the last stack belongs to the snapshot's context
        self.mended = False  # the last stack was shortened or given its callers

    def read_state(self) -> ThreadState:
        return self._shapes.state(self._memory.read(self._address, self._shapes.state_size))

    def capture(self, expected: ThreadState) -> None:
        snapshot, strays = self.snapshot, self._strays
        try:
            if not (snapshot.take(expected, strays.wanted) or snapshot.take(snapshot.state, strays.wanted)):
                raise ReadError("the thread moved too far during the read")
        except ReadError:
            strays.forget()  # a page may have been unmapped
            raise
        if self._root is not self._tree.root:
            self._root, self._trunk, self._callers = self._tree.root, {}, {}
        strays.receive(snapshot.extra)
        self._follow()

    def resolve(self, accept_rootless: bool) -> Stack:
        tree = self._tree
        try:
            leaf, repaired = self._descend(accept_rootless)
            if not tree.is_current(leaf, self._trusted_call()):
                self._trunk, self._callers = {}, {}
                self._follow()
                leaf, repaired = self._descend(accept_rootless)
                if not tree.is_current(leaf, tree.root):
                    raise ReadError("code was replaced during the read")
        except ReadError:
            self._trunk = {}
            raise
        finally:
            self._strays.plan(bool(self._generator))
            self._frames = {}
        stack = leaf.stack or tree.stack(leaf)
        return tree.intern(stack.frames, stack.cut, repaired) if repaired else stack

    def _trusted_call(self) -> Call:
        """Callers that have not changed by a byte nearly always run the same code, and a check is dear.

        The exception is code that is generated in a loop, so all is checked while new code keeps turning up.
        """
        generation = self._tree.codes.generation
        self._calm_walks = self._calm_walks + 1 if generation == self._generation else 0
        self._generation = generation
        if self._calm_walks < _WALKS_PER_FULL_CHECK or not self._calm_walks % _WALKS_PER_FULL_CHECK:
            return self._tree.root
        return self._trunk.get(self._trunk_place, self._tree.root)

    def _follow(self) -> None:
        """Collects frames from the leaf down to the root, or to the part that has not changed."""
        snapshot, trunk, on_heap = self.snapshot, self._trunk, self._on_heap
        frames = self._frames = {}
        self._trunk_place = self._generator = 0
        address, shims, owner = snapshot.leaf, 0, 0
        while address:
            place = snapshot.place(address)
            if place in trunk and snapshot.is_unchanged_to(place):
                self._trunk_place = place
                break
            try:
                previous, code, instruction, module_globals, owner = (
                    snapshot.frame(place) if place else self._strays.frame(address)
                )
            except Gone:
                raise
            except ReadError:
                break
            if on_heap or owner < _FIRST_SHIM:
                if address in frames or len(frames) > _MAX_FRAMES:
                    break
                frames[address] = (place, code & _POINTER_MASK, instruction, module_globals)
                if not self._generator and (owner if on_heap else owner == _GENERATOR):
                    self._generator = address
            elif owner > _LAST_SHIM or (shims := shims + 1) > len(frames) + 2:
                break
            address = previous
        self._broken = bool(address and not self._trunk_place)
        self._ends_at_rest = not address and owner == _GENERATOR
        self.is_one_step = True
        if self._generator:
            self._keep_to_one_step()

    def _keep_to_one_step(self) -> None:
        """Generators are read after the snapshot. If the next task has begun by then, they may be its."""
        frames, state = self._frames, self.snapshot.state
        switches = self._strays.context_version() - state.context_version
        if switches <= 1:
            return
        if (self._generator, frames[self._generator][1], state.context) in self._callers:
            while next(reversed(frames)) != self._generator:
                frames.popitem()
            self._trunk_place = 0
        else:
            # While the very next step runs, a generator that is at rest is not a part of it.
            self.is_one_step = switches == 2 and self._ends_at_rest and not self._on_heap

    def _descend(self, accept_rootless: bool) -> tuple[Call, bool]:
        """The innermost call, and whether its callers had to be remembered."""
        snapshot, tree, trunk = self.snapshot, self._tree, self._trunk
        caller_place = self._trunk_place
        while trunk and next(reversed(trunk)) > caller_place:
            trunk.popitem()
        call = trunk[caller_place] if caller_place else self._outermost_caller(accept_rootless)
        repaired = self.mended = not caller_place and call is not tree.root
        in_trunk, missed = not repaired, []
        for address, (place, code, instruction, module_globals) in reversed(self._frames.items()):
            if call.depth > MAX_DEPTH:
                break
            callee = call.callees.get((code, instruction))
            if callee is None:
                if not code or (
                    place
                    and (call.site, code) not in tree.edges
                    and not snapshot.confirms(caller_place, place)
                ):
                    self.mended = True
                    break
                callee = tree.add(call, (code, instruction), module_globals)
            if callee.in_generator and call.depth and self.is_one_step:
                self._remember(call, callee, address)
            in_trunk = in_trunk and place > caller_place
            if in_trunk:
                trunk[place] = callee
            elif not place:
                missed.append(address)
            call, caller_place = callee, place
        if self.mended and call is tree.root:
            raise ReadError("the outermost frame changed during the read")
        if not snapshot.keep(missed, call.depth):
            trunk.clear()
        return call, repaired

    def _remember(self, caller: Call, callee: Call, address: int) -> None:
        if callee.code and callee.code.resumable:
            if len(self._callers) >= _MAX_REMEMBERED_CALLERS:
                self._callers.clear()
            code = callee.site[0]
            self._callers[address, code, self.snapshot.state.context] = caller
            if not caller.in_generator:  # an event loop, which is the same for all of its tasks
                self._callers[code,] = caller

    def _outermost_caller(self, accept_rootless: bool) -> Call:
        root = self._tree.root
        if self._frames:
            address, (_, code, instruction, module_globals) = next(reversed(self._frames.items()))
            callers = self._callers
            if caller := callers.get((address, code, self.snapshot.state.context)) or callers.get((code,)):
                return caller
            site = (code, instruction)
            outermost = root.callees.get(site) or self._tree.add(root, site, module_globals)
            if outermost.in_generator and not accept_rootless:
                raise Rootless("a generator yielded during the read")
        if self._broken:
            raise ReadError("the chain of frames is broken")
        return root
