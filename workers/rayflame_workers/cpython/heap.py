"""Reads `Value`s from outside, and notes the bytes that each answer came from.

The target runs on meanwhile, so an answer counts only while its witness holds. For the same reason an
answer can be kept, at the price of one system call for each use.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import TypeVar

from .awaits import Awaits
from .codes import Codes, Variables
from .errors import ReadError
from .layout import OBJECT_SIZE, OBJECT_TYPE
from .memory import SPAN, Memory, Witness
from .objects import Objects
from .runtime import Runtime
from .samples import Code
from .snapshots import shapes_of
from .tasks import Tasks
from .values import MAX_ITEMS, NOTHING, Shape, Value

_T = TypeVar("_T")

_CELL_CONTENTS = _ITERATED_FUTURE = 16
_SET_USED = _METHOD_SELF = _INT_DIGITS = 24
_DICT_KEYS = 32
_FUNCTION_CODE = 48  # the closure is three words on
_FUTURE_CALLBACKS = 24  # the first, its context, and a list of the others
_SEQUENCES = ("list", "tuple")
_MAX_CALLBACKS = 8
_MAX_DEPTH = 4096
_MAX_STACK_VALUES = 64
_WITNESSED_ITEMS = 16
_ITEMS_PER_BATCH = 512
_TAGGED_INT = 3


class _Recorder(Memory):
    def __init__(self, memory: Memory) -> None:
        self._fd, self.pid, self._memory = -1, memory.pid, memory
        self.seen: dict[tuple[int, int], bytes] | None = None  # by span, while a witness is being made

    def read(self, address: int, size: int) -> bytes:
        if self.seen is None:
            return self._memory.read(address, size)
        data = self.seen.get((address, size))
        if data is None:
            data = self.seen[address, size] = self._memory.read(address, size)
        return data

    def gather(self, spans: bytes, size: int) -> bytes:
        """Not noted: what is read in bulk is immutable, and is reached through what is noted."""
        return self._memory.gather(spans, size)


class _RecordedObjects(Objects):
    """The names of types stay out of a witness: they are read with whatever lies next to them."""

    read_ahead = 0  # nor may an object's neighbours get into one

    def __init__(self, recorder: _Recorder, runtime: Runtime, plain: Objects) -> None:
        super().__init__(recorder, runtime)
        self._plain = plain

    def type_name(self, kind: int) -> str:
        return self._plain.type_name(kind)

    def c_string(self, address: int) -> str:
        return self._plain.c_string(address)


class Heap:
    def __init__(self, objects: Objects, runtime: Runtime, codes: Codes) -> None:
        self._unrecorded, self._recorder = objects.memory, _Recorder(objects.memory)
        self.memory: Memory = self._recorder
        self.layout, self.codes = runtime.layout, codes
        self.objects = _RecordedObjects(self._recorder, runtime, objects)
        self.awaits = Awaits(self.objects, codes)
        self.tasks = Tasks(self.objects, self.awaits, list)
        self._shapes = shapes_of(runtime.layout)

    def witnessed(self, read: Callable[[], _T]) -> tuple[_T, Witness]:
        """A nested call keeps its bytes to itself."""
        recorder = self._recorder
        seen: dict[tuple[int, int], bytes] = {}
        outer, recorder.seen = recorder.seen, seen
        try:
            return read(), Witness(b"".join(starmap(SPAN.pack, seen)), b"".join(seen.values()))
        finally:
            recorder.seen = outer

    def holds(self, witness: Witness) -> bool:
        return witness.holds(self._unrecorded)

    def at(self, reference: int) -> Value:
        """From 3.14 a frame keeps flags in the lowest bits of its references."""
        address = 0 if reference & _TAGGED_INT == _TAGGED_INT else reference & ~1
        return _Object(self, address) if address else NOTHING

    def frame(self, thread_state: int, code: Code) -> Value:
        """The thread's innermost frame that runs this code."""
        memory, layout, shapes = self.memory, self.layout, self._shapes
        address = memory.pointer(thread_state + layout.thread_frame)
        if layout.cframe_frame is not None:
            address = memory.pointer(address + layout.cframe_frame)
        for _ in range(_MAX_DEPTH):
            if not address:
                break
            previous, code_at, _, _, _ = shapes.frame.at(memory.read(address, shapes.frame_size))
            seen = self.codes.last_seen_at(code_at & ~1)
            if seen and seen[:3] == code[:3]:
                return _Frame(self, address, code_at & ~1)
            address = previous
        raise ReadError(f"the thread has left {code.name}")

    def variable(self, reference: int) -> Value:
        value = self.at(reference)
        return self.at(self.memory.pointer(value.address + _CELL_CONTENTS)) if value.kind == "cell" else value


class _Frame(Value):
    __slots__ = ("_code", "_heap", "_variables", "address")

    def __init__(self, heap: Heap, address: int, code: int) -> None:
        self._heap, self.address, self._code = heap, address, code
        self._variables: Variables | None = None

    def __getitem__(self, name: str) -> Value:
        heap = self._heap
        self._variables = self._variables or heap.codes.variables(self._code)
        slot = self._variables.slots.get(name)
        if slot is None:
            return NOTHING
        return heap.variable(heap.memory.pointer(self.address + heap.layout.frame_locals + 8 * slot))

    def managers(self) -> Sequence[Value]:
        heap = self._heap
        bottom = self.address + heap.layout.frame_locals + 8 * heap.codes.variables(self._code).total
        depth = min((heap.awaits.stack_end(self.address) - bottom) // 8, _MAX_STACK_VALUES)
        # A block holds its manager's exit method, bound before 3.14.
        values = map(heap.at, heap.memory.pointers(bottom, max(depth, 0)))
        return [
            heap.at(heap.memory.pointer(value.address + _METHOD_SELF)) if value.kind == "method" else value
            for value in values
        ]


class _Object(Value):
    __slots__ = ("_heap", "_kind", "address")

    def __init__(self, heap: Heap, address: int) -> None:
        self._heap, self.address, self._kind = heap, address, ""

    @property
    def kind(self) -> str:
        if not self._kind:
            objects = self._heap.objects
            self._kind = objects.type_name(objects.type_of(self.address))
        return self._kind

    def __getitem__(self, name: str) -> Value:
        heap = self._heap
        if self.kind != "function":
            return heap.at(heap.objects.attribute(self.address, name))
        code, _, _, closure = heap.memory.pointers(self.address + _FUNCTION_CODE, 4)
        cells, variables = heap.at(closure).items(), heap.codes.variables(code)
        index = variables.slots.get(name, -1) - (variables.total - len(cells))  # captured ones come last
        return heap.variable(cells[index].address) if 0 <= index < len(cells) else NOTHING

    def number(self) -> int | None:
        if self.kind != "int":
            return None
        memory = self._heap.memory
        size, low = struct.unpack("<qI", memory.read(self.address + OBJECT_SIZE, 12))
        if self._heap.layout.minor >= 12:
            size = (size >> 3) * (1 - (size & 3))
        digits = [low] if abs(size) == 1 else []
        if abs(size) > 1:
            digits = (
                memoryview(memory.read(self.address + _INT_DIGITS, 4 * min(abs(size), 3))).cast("I").tolist()
            )
        return (-1 if size < 0 else 1) * sum(digit << 30 * place for place, digit in enumerate(digits))

    def text(self) -> str:
        return self._heap.objects.text(self.address) if self.kind == "str" else ""

    def count(self) -> int:
        if self.kind not in (*_SEQUENCES, "dict", "set"):
            return 0
        return self._heap.memory.pointer(self.address + (_SET_USED if self.kind == "set" else OBJECT_SIZE))

    def items(self, start: int = 0, stop: int = MAX_ITEMS) -> Sequence[Value]:
        return [self._heap.at(item) for item in self._addresses(start, stop)]

    def _addresses(self, start: int, stop: int) -> Sequence[int]:
        objects, memory, kind = self._heap.objects, self._heap.memory, self.kind
        if kind == "dict":
            return objects.values(memory.pointer(self.address + _DICT_KEYS))[start:stop]
        if kind == "set":
            return objects.set_members(self.address)[start:stop]
        if kind not in _SEQUENCES:
            return ()
        count, first = memory.pointers(self.address + OBJECT_SIZE, 2)
        first = first if kind == "list" else self.address + self._heap.layout.tuple_items
        return memory.pointers(first + 8 * start, min(stop, count) - start) if start < count else ()

    def payload(self, shape: Shape) -> bytes:
        if self.kind != shape.kind:
            return b""
        return self._heap.memory.read(self.address + shape.offset, shape.size)

    def payloads(self, shape: Shape, start: int, stop: int) -> list[bytes]:
        """The witness has all the addresses, but of a long list only some of the payloads."""
        memory, type_name = self._heap.memory, self._heap.objects.type_name
        addresses, size = self._addresses(start, stop), shape.offset + shape.size - OBJECT_TYPE
        unpack = struct.Struct(f"<Q{shape.offset - OBJECT_TYPE - 8}x{shape.size}s").iter_unpack
        chunks = []
        if len(addresses) <= _WITNESSED_ITEMS:
            chunks = [memory.read(address + OBJECT_TYPE, size) for address in addresses]
        else:
            for address in addresses[:: -(len(addresses) // _WITNESSED_ITEMS)]:
                memory.read(address + shape.offset, shape.size)
            for at in range(0, len(addresses), _ITEMS_PER_BATCH):
                batch = addresses[at : at + _ITEMS_PER_BATCH]
                spans = b"".join([SPAN.pack(address % 2**63 + OBJECT_TYPE, size) for address in batch])
                chunks.append(memory.gather(spans, size * len(batch)))
        return [data if type_name(kind) == shape.kind else b"" for kind, data in unpack(b"".join(chunks))]

    def pending(self) -> Sequence[Value]:
        heap = self._heap
        if self.kind == "_queue.SimpleQueue":
            return self._queued()
        if self.kind not in ("_asyncio.Future", "_asyncio.Task"):
            return ()
        first, _, others = map(heap.at, heap.memory.pointers(self.address + _FUTURE_CALLBACKS, 3))
        later = [each for pair in others.items(0, _MAX_CALLBACKS) for each in pair.items(0, 1)]
        return [first, *later] if first else later

    def _queued(self) -> Sequence[Value]:
        heap = self._heap
        if heap.layout.minor < 13:
            _, _, items, taken = heap.memory.pointers(self.address + OBJECT_SIZE, 4)
            return heap.at(items).items(taken, taken + _ITEMS_PER_BATCH)
        _, _, taken, ring, capacity, count = heap.memory.pointers(self.address + OBJECT_SIZE, 6)
        words = heap.memory.pointers(ring, capacity)
        return [heap.at(item) for item in (words[taken:] + words[:taken])[: min(count, _ITEMS_PER_BATCH)]]

    def coroutines(self) -> Sequence[tuple[Code, Value]]:
        heap = self._heap
        outermost = heap.tasks.parts(self.address).coroutine if self._is_task() else self.address
        if not heap.awaits.is_at_rest(outermost):
            return ()
        return [
            (hop.frame[0], _Frame(heap, hop.address, hop.code) if hop.address else NOTHING)
            for hop in heap.awaits.hops(outermost)
            if hop.frame
        ]

    def awaited(self) -> Value:
        heap = self._heap
        if self._is_task():
            return heap.at(heap.tasks.parts(self.address).waiter)
        last = heap.at([0, *(hop.awaited for hop in heap.awaits.hops(self.address))][-1])
        is_future = last.kind == "_asyncio.FutureIter"
        return heap.at(heap.memory.pointer(last.address + _ITERATED_FUTURE)) if is_future else NOTHING

    def _is_task(self) -> bool:
        return self.kind.endswith("Task")
