"""Reads which call a thread or a coroutine belongs to, out of the worker's memory.

Two routes cover all of Ray's work, with no hook and no lag. A thread that runs a task has it in Ray's
thread context. A coroutine of an async actor has it in a context variable.
"""

from __future__ import annotations

import os
import threading

import ray

from rayflame_workers.cpython import Memory, ProcessReader, ReadError, Thread, Unsupported
from rayflame_workers.ray_private.core_layout import (
    ID_BYTES,
    MODULE_ENTRY_BYTES,
    CoreLayout,
    follow,
    follow_each,
)
from rayflame_workers.readers.calls import Call

_NO_TASK = b"\xff" * ID_BYTES
_CACHE_ENTRIES = 4096
_MAX_MODULES = 64
_USUAL_TEXT_BYTES = 128
_MAX_TEXT_BYTES = 1024
_PAGE_BYTES = 4096


class ThreadCalls:
    """The thread context route, for one process."""

    def __init__(self, memory: Memory, layout: CoreLayout) -> None:
        self._memory = memory
        self._layout = layout
        self._size = max(layout.task_id + ID_BYTES, layout.attempt_id + ID_BYTES, layout.spec + 8)
        self._message_paths = layout.message_task_id, layout.name, layout.descriptor
        self._module: int | None = None
        self._seen: dict[tuple[int, int], tuple[int, bytes, Call | None]] = {}

    def call(self, ident: int, tid: int) -> Call | None:
        context, last_fields, last_call = self._seen.get((ident, tid)) or (self._context(ident), b"", None)
        if not context:
            return None
        fields = self._memory.read(context, self._size)
        if fields == last_fields:
            return last_call
        call = self._parse(fields)
        if self._ids(self._memory.read(context, self._size)) != self._ids(fields):
            raise ReadError("the task ended while its name was read")
        if len(self._seen) > _CACHE_ENTRIES:
            self._seen.clear()
        self._seen[ident, tid] = context, fields, call
        return call

    def _context(self, ident: int) -> int:
        """0 for a thread that has never used Ray."""
        layout, memory = self._layout, self._memory
        table = memory.pointer(ident + layout.module_table)
        # The module's number depends on the order in which the worker loaded its libraries.
        for module in [self._module] if self._module else [layout.module, *range(1, _MAX_MODULES)]:
            try:
                context = follow(memory, table, (module * MODULE_ENTRY_BYTES, layout.context))
                task_id, attempt_id = self._ids(memory.read(context, self._size))
            except ReadError:
                continue
            if task_id[2:] == attempt_id[2:] and any(task_id[2:8]):
                self._module = module
                return context
        return 0

    def _ids(self, fields: bytes) -> tuple[bytes, bytes]:
        task_at, attempt_at = self._layout.task_id, self._layout.attempt_id
        return fields[task_at : task_at + ID_BYTES], fields[attempt_at : attempt_at + ID_BYTES]

    def _parse(self, fields: bytes) -> Call | None:
        layout, memory = self._layout, self._memory
        task_id, attempt_id = self._ids(fields)
        spec = int.from_bytes(fields[layout.spec : layout.spec + 8], "little")
        # A user's thread that calls Ray gets a made-up task id, but no specification.
        if task_id == _NO_TASK or not spec:
            return None
        message = follow(memory, spec, (layout.message,))
        id_at, name_at, descriptor = follow_each(memory, message, self._message_paths)
        addresses = [name_at, *follow_each(memory, descriptor, layout.function_parts)]
        in_spec, (name, *function) = self._texts(id_at, addresses)
        attempt = (
            int.from_bytes(attempt_id[:8], "little") - (int.from_bytes(task_id[:8], "little") & ~255)
        ) % 2**64
        if in_spec != task_id or attempt_id[8:] != task_id[8:] or attempt >= 2**31:
            raise ReadError("a task is being set up")
        return Call(task_id.hex(), attempt, ".".join(filter(None, function)), name)

    def _texts(self, id_at: int, addresses: list[int]) -> tuple[bytes, list[str]]:
        """An id and some texts, mostly in one system call."""
        # The next page may be unmapped, so go there only if the text does.
        sizes = [min(_PAGE_BYTES - address % _PAGE_BYTES, _USUAL_TEXT_BYTES) for address in addresses]
        data = self._memory.gather_each([id_at, *addresses], [ID_BYTES, *sizes])
        start, texts = ID_BYTES, []
        for address, size in zip(addresses, sizes, strict=True):
            text, ended, _ = data[start : start + size].partition(b"\0")
            if not ended:
                text = self._memory.read(address, _MAX_TEXT_BYTES).partition(b"\0")[0]
            texts.append(text.decode(errors="replace"))
            start += size
        return data[:ID_BYTES], texts


class Tagger:
    """Both routes, as a `ProcessReader.tagger`."""

    def __init__(self, reader: ProcessReader, layout: CoreLayout) -> None:
        self._reader = reader
        self._task_id_at = layout.python_task_id
        self._threads = ThreadCalls(reader.memory, layout)
        self._calls: dict[bytes, Call] = {}
        self.is_async = False

    def __call__(self, thread: Thread) -> Call | None:
        if self.is_async:
            # Here the thread context only names the call that arrived last.
            return self.context_call(thread.context) if thread.context else None
        return self._threads.call(thread.ident, thread.tid)

    def context_call(self, context: int) -> Call | None:
        reader = self._reader
        values = reader.context_values(context)
        if not {"async_task_id", "async_task_function_name", "async_task_name"} <= values.keys():
            return None
        task_id = reader.memory.read(values["async_task_id"] + self._task_id_at, ID_BYTES)
        if task_id not in self._calls:
            function, name = (
                reader.text(values[key]) for key in ("async_task_function_name", "async_task_name")
            )
            if reader.context_values(context) != values:
                raise ReadError("the call ended while its name was read")
            if len(self._calls) > _CACHE_ENTRIES:
                self._calls.clear()
            self._calls[task_id] = Call(task_id.hex(), None, function, name)
        return self._calls[task_id]


def verify(layout: CoreLayout, function: str) -> None:
    """Checks the layout on a second task of the agent, from inside that `function`."""
    context = ray.get_runtime_context()
    known = Call(context.get_task_id(), 0, function, context.get_task_name())
    read = ThreadCalls(Memory(os.getpid()), layout).call(threading.get_ident(), 0)
    if read != known:
        raise Unsupported(f"the agent read its own task as {read}, but it is {known}")
