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
from itertools import takewhile

from .calls import MAX_DEPTH, Call, CallTree
from .errors import Gone, ReadError
from .memory import Memory
from .resumers import Resumers
from .samples import Stack
from .snapshots import ChunkSnapshot, HeapSnapshot, Shapes, Snapshot, ThreadState
from .strays import Strays

_MAX_FRAMES = 1 << 17
_WALKS_PER_FULL_CHECK = 16
_READS_TO_BELIEVE = 4
_FIRST_PLACE = 32  # of a thread's outermost frame in its chunk
_GENERATOR, _FIRST_SHIM, _LAST_SHIM = 1, 3, 4  # owners of a frame; a shim marks an entry from C
_POINTER_MASK = ~1  # 3.14 keeps a flag in the lowest bit


class Walker:
    def __init__(self, memory: Memory, shapes: Shapes, tree: CallTree, address: int) -> None:
        self._memory, self._shapes, self._tree, self._address = memory, shapes, tree, address
        self._on_heap = shapes.layout.thread_chunk is None
        self.snapshot: Snapshot = (HeapSnapshot if self._on_heap else ChunkSnapshot)(memory, shapes, address)
        self._trunk: dict[int, Call] = {}  # by place, root first: calls that the kept snapshot alone proves
        self._resumers = Resumers(tree)
        self._strays = Strays(memory, shapes, address)
        self._frames: dict[int, tuple[int, int, int, int]] = {}  # by address, leaf first
        self._trunk_place = self._generator = 0
        self._generation = self._calm_walks = 0
        self._odd_roots: deque[tuple[int, int, int]] = deque(maxlen=_READS_TO_BELIEVE)
        self._broken = False
        self.leaf = tree.root  # the innermost call of the last stack
        self._is_exemplary = True  # undisturbed enough to learn from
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
        strays.receive(snapshot.extra)
        self._follow()

    def resolve(self) -> Stack:
        tree = self._tree
        try:
            leaf, repaired, missed = self._descend()
            if not tree.is_current(leaf, self._trusted_call()):
                self.forget_calls()
                self._follow()
                leaf, repaired, missed = self._descend()
                if not tree.is_current(leaf, tree.root):
                    raise ReadError("code was replaced during the read")
        except ReadError:
            self._trunk = {}
            raise
        finally:
            self._strays.plan(bool(self._generator))
            self._frames = {}
        if not repaired:
            self.snapshot.keep()
        # After a repair too: a generator that is always read late would never show its true caller.
        if missed and not self.snapshot.widen(missed, leaf.depth, next(reversed(self._trunk), 0)):
            self._trunk = {}
        self.leaf = leaf
        stack = leaf.stack or tree.stack(leaf)
        return tree.intern(stack.frames, stack.cut, repaired) if repaired else stack

    def forget_calls(self) -> None:
        self._trunk, self._resumers = {}, Resumers(self._tree)

    def _trusted_call(self) -> Call:
        """Callers that have not changed by a byte nearly always run the same code, and a check is dear.

        Code made at run time is the exception, and all is checked while new code keeps turning up.
        """
        generation = self._tree.codes.generation
        self._calm_walks = self._calm_walks + 1 if generation == self._generation else 0
        self._generation = generation
        if self._calm_walks < _WALKS_PER_FULL_CHECK or not self._calm_walks % _WALKS_PER_FULL_CHECK:
            return self._tree.root
        call = self._trunk.get(self._trunk_place)
        return call if call and not call.in_generated_code else self._tree.root

    def _follow(self) -> None:
        """Collects frames from the leaf down to the root, or to the part that has not changed."""
        snapshot, trunk, on_heap = self.snapshot, self._trunk, self._on_heap
        frames = self._frames = {}
        self._trunk_place = self._generator = 0
        address, shims = snapshot.leaf, 0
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
            self._trunk_place = 0
        else:
            # A generator that the snapshot led to, and that rests during the next step, is not that step's.
            callees = takewhile(self._generator.__ne__, frames)
            was_copied = self.snapshot.is_within_a_step() and all(map(self.snapshot.place, callees))
            self.is_one_step = switches == 2 and not caller and was_copied

    def _descend(self) -> tuple[Call, bool, list[int]]:
        """The innermost call, whether its callers had to be remembered, and the frames read late."""
        snapshot, tree, trunk = self.snapshot, self._tree, self._trunk
        caller_place = self._trunk_place
        call = trunk[caller_place] if caller_place else self._outermost_caller()
        repaired = self.mended = not caller_place and call is not tree.root
        while not repaired and trunk and next(reversed(trunk)) > caller_place:
            trunk.popitem()
        in_trunk, missed = not repaired, []
        for address, (place, code, instruction, module_globals) in reversed(self._frames.items()):
            if call.depth > MAX_DEPTH:
                break
            callee = call.callees.get((code, instruction))
            if callee is None:
                is_known = not place or (call.site, code) in tree.edges
                if not code or not (is_known or snapshot.confirms(caller_place, place)):
                    self.mended = True
                    break
                callee = tree.add(call, (code, instruction), module_globals)
            if callee.resumable and call.depth and self._is_exemplary and not repaired:
                self._resumers.note(address, code, snapshot.state.context, call)
            in_trunk = in_trunk and place > caller_place and not callee.resumable
            if in_trunk:
                trunk[place] = callee
            elif not place:
                missed.append(address)
            call, caller_place = callee, place
        if self.mended and call is tree.root:
            raise ReadError("the outermost frame changed during the read")
        return call, repaired, missed

    def _outermost_caller(self) -> Call:
        root, resumers, state = self._tree.root, self._resumers, self.snapshot.state
        if self._frames:
            address, (place, code, instruction, module_globals) = next(reversed(self._frames.items()))
            if caller := resumers.of_generator(address, code, state.context) or resumers.of_code(code):
                return caller
            site = (code, instruction)
            outermost = root.callees.get(site) or self._tree.add(root, site, module_globals)
            if outermost.resumable or (place > _FIRST_PLACE and not self._on_heap):
                # Its callers have most likely just moved on. If C code has started the stack so, it lasts.
                self._odd_roots.append((address, code, state.context_version))
                if self._odd_roots.count(self._odd_roots[-1]) < _READS_TO_BELIEVE:
                    raise ReadError("the callers moved on during the read")
                self._is_exemplary = False
        if self._broken:
            raise ReadError("the chain of frames is broken")
        return root
