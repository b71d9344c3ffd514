"""Where Ray's core keeps the current task of a thread, learned from this very process.

Each thread that runs tasks has a C++ thread-local that points to its task id, its attempt id and its
task specification. No header describes that layout. But the agent is a Ray worker too and knows its own
task, so it searches its own memory for the known values, and keeps the paths that led to them.
"""

from __future__ import annotations

import ctypes
import operator
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

import ray
from ray import _raylet

from rayflame_workers.cpython import Memory, ReadError, Unsupported

ID_BYTES = 24
MODULE_ENTRY_BYTES = 16  # in glibc's table of each thread's thread-local blocks
_RTLD_DI_TLS_MODID, _RTLD_DI_TLS_DATA = 9, 10

# Offsets to add before each pointer is followed.
Path = tuple[int, ...]
_T = TypeVar("_T")


class CoreLayout(NamedTuple):
    module_table: int  # in the pthread struct
    module: int  # Ray's entry in that table, in the agent; other processes may differ
    context: int  # in Ray's thread-local block
    task_id: int  # these three: in the thread's context
    attempt_id: int
    spec: int
    message: int  # in the specification
    message_task_id: Path  # the paths lead from the message to characters
    name: Path
    descriptor: Path
    function_parts: tuple[Path, ...]  # from the descriptor: module, class, function
    python_task_id: int  # in a `ray.TaskID` object


def follow(memory: Memory, address: int, path: Path) -> int:
    for offset in path:
        address = memory.pointer(address + offset) & ~3  # protobuf tags the low bits
    return address


def follow_each(memory: Memory, address: int, paths: Sequence[Path]) -> list[int]:
    """Paths of equal length, with one system call per step."""
    addresses, sizes = [address] * len(paths), [8] * len(paths)
    for offsets in zip(*paths, strict=True):
        words = memoryview(memory.gather_each(map(operator.add, addresses, offsets), sizes)).cast("Q")
        addresses = [word & ~3 for word in words]
    return addresses


def calibrate(memory: Memory, module: str, class_name: str, method: str) -> CoreLayout:
    """Call it from inside that method of an actor, with the memory of the own process."""
    task_name = ray.get_runtime_context().get_task_name()
    task = ray.TaskID(bytes.fromhex(ray.get_runtime_context().get_task_id()))
    task_id: bytes = task.binary()
    module_id, block = _own_block()
    tables = _pointers(memory, threading.get_ident(), 4096)
    wanted = struct.pack("Q", block)
    module_table = _first(
        (at for at, table in tables if _holds(memory, table + module_id * MODULE_ENTRY_BYTES, wanted)),
        "thread-local table",
    )
    # A pointer to the neighbour just before the context finds the ids too, but further on.
    contexts = sorted(_contexts(memory, block, task_id))
    task_at, attempt_at, context_at, context = _first(contexts, "thread context")
    spec_at, message_at, message = _first(_messages(memory, context), "task specification")
    outer_at, outer = _first(_objects(memory, message, 640, "FunctionDescriptor"), "function")
    inner_at, parts = _first(_objects(memory, outer, 32, "PythonFunctionDescriptor"), "Python function")
    return CoreLayout(
        module_table,
        module_id,
        context_at,
        task_at,
        attempt_at,
        spec_at,
        message_at,
        _first(_strings(memory, message, 640, task_id), "task id"),
        _first(_strings(memory, message, 640, _text(task_name)), "task name"),
        (outer_at, inner_at),
        tuple(
            _first(_strings(memory, parts, 64, _text(part)), "function name")
            for part in (module, class_name, method)
        ),
        memory.read(id(task), ray.TaskID.__basicsize__).index(task_id),
    )


def _own_block() -> tuple[int, int]:
    handle = ctypes.c_void_p(ctypes.CDLL(_raylet.__file__)._handle)
    dlinfo = getattr(ctypes.CDLL(None), "dlinfo", None)
    module_id, block = ctypes.c_size_t(), ctypes.c_size_t()
    if (
        dlinfo is None
        or dlinfo(handle, _RTLD_DI_TLS_MODID, ctypes.byref(module_id))
        or dlinfo(handle, _RTLD_DI_TLS_DATA, ctypes.byref(block))
    ):
        raise Unsupported("this C library does not show thread-local storage")
    return module_id.value, block.value


def _contexts(memory: Memory, block: int, task_id: bytes) -> Iterator[tuple[int, int, int, int]]:
    for context_at, context in _pointers(memory, block, 4096):
        fields = _peek(memory, context, 128)
        # An attempt id is the task id with the attempt number, here 0, in its first byte.
        task_at = fields.find(task_id)
        attempt_at = fields.find(b"\0" + task_id[1:], task_at + ID_BYTES)
        if task_at >= 0 and attempt_at >= 0:
            yield task_at, attempt_at, context_at, context


def _messages(memory: Memory, context: int) -> Iterator[tuple[int, int, int]]:
    for spec_at, spec in _pointers(memory, context, 128):
        for message_at, message in _objects(memory, spec, 16, "TaskSpec"):
            yield spec_at, message_at, message


def _objects(memory: Memory, address: int, size: int, name: str) -> Iterator[tuple[int, int]]:
    """The pointers to a `ray::rpc::<name>`, by the type that its table of virtual functions names.

    Contents alone would mislead: sizes are unknown, so a path could lead through a neighbour on the heap.
    """
    mangled = _text(f"N3ray3rpc{len(name)}{name}E")
    for at, target in _pointers(memory, address, size):
        with suppress(ReadError):
            type_info = follow(memory, target, (0, -8))
            if _holds(memory, memory.pointer(type_info + 8), mangled):
                yield at, target


def _strings(memory: Memory, message: int, size: int, wanted: bytes) -> Iterator[Path]:
    """The paths to the characters of the message's fields that start with `wanted`."""
    for at, string in _pointers(memory, message, size):
        with suppress(ReadError):
            if _holds(memory, follow(memory, string, (0,)), wanted):
                yield at, 0


def _pointers(memory: Memory, address: int, size: int) -> Iterator[tuple[int, int]]:
    for at in range(0, size, 8):
        word = int.from_bytes(_peek(memory, address + at, 8), "little") & ~3
        if 4096 <= word < 2**56:
            yield at, word


def _peek(memory: Memory, address: int, size: int) -> bytes:
    try:
        return memory.read(address, size)
    except ReadError:
        return b""


def _holds(memory: Memory, address: int, wanted: bytes) -> bool:
    return _peek(memory, address, len(wanted)) == wanted


def _text(text: str) -> bytes:
    return text.encode() + b"\0"


def _first(found: Iterable[_T], what: str) -> _T:
    for each in found:
        return each
    raise Unsupported(f"Ray's {what} was not found in memory")
