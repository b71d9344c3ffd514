"""Finds the asyncio tasks of a process, whichever event loop runs them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from .awaits import Awaits
from .errors import ReadError, Unsupported
from .layout import TYPE_BASE, TYPE_BASIC_SIZE
from .objects import Objects
from .runtime import find_asyncio_offsets
from .samples import Suspended

_REFERENT = 16
_SET_SIZE = 24
_WAITER_BEFORE_CONTEXT = 24  # followed by the coroutine
_MAX_TASK_WORDS = 64
_MAX_LISTED = 1 << 17
_MAX_TYPES = 64
_LINKED = 1  # the bit that tells a task's own address from that of a weak reference to it


class Parts(NamedTuple):
    waiter: int  # the future on which the task is suspended
    coroutine: int
    context: int


class Tasks:
    def __init__(self, objects: Objects, awaits: Awaits, thread_states: Callable[[], list[int]]) -> None:
        self._objects, self._memory = objects, objects.memory
        self._awaits, self._thread_states = awaits, thread_states
        self._registry = 0
        self._list_offsets: tuple[int, int, int] | None = None
        self._context_fields: dict[int, int] = {}

    def handles(self) -> list[int]:
        if not self._find_registry():
            return []
        linked = self._linked_tasks()
        if len(linked) + self._memory.pointer(self._registry + _SET_SIZE) >= _MAX_LISTED:
            raise Unsupported(f"there are {_MAX_LISTED:,} asyncio tasks or more")
        return self._objects.set_members(self._registry) + [task | _LINKED for task in linked]

    def suspended(self, handle: int) -> Suspended | None:
        task = handle ^ _LINKED if handle & _LINKED else self._memory.pointer(handle + _REFERENT)
        _, coroutine, context = self.parts(task)
        if not self._awaits.is_at_rest(coroutine):
            return None
        return Suspended(self._awaits.chain(coroutine), context, task)

    def _find_registry(self) -> bool:
        """Finds the set of weak references in which asyncio keeps its tasks. False until it is imported."""
        objects = self._objects
        if not self._registry and objects.interpreter():
            # While its module is being imported, the registry may yet be replaced.
            if not objects.module_value("asyncio", "create_task"):
                return False
            name = "_scheduled_tasks" if objects.layout.minor >= 12 else "_all_tasks"
            weak_set = objects.module_value("asyncio.tasks", name)
            registry = weak_set and objects.attribute(weak_set, "data")
            if not registry or objects.type_name(objects.type_of(registry)) != "set":
                raise Unsupported(f"asyncio.tasks.{name} is not the expected set of tasks")
            self._registry = registry
        return bool(self._registry)

    def _linked_tasks(self) -> list[int]:
        """From 3.14, tasks written in C are in a ring per thread, and one for threads that have ended."""
        if self._objects.layout.minor < 14:
            return []
        if self._list_offsets is None:
            self._list_offsets = find_asyncio_offsets(self._memory)
        node_field, interpreter_field, thread_field = self._list_offsets
        heads = [state + thread_field for state in self._thread_states()]
        nodes: dict[int, None] = {}
        for head in (self._objects.interpreter() + interpreter_field, *heads):
            # A task that ends just as we stand on it hides the rest of its ring for this once.
            with suppress(ReadError):
                node = self._memory.pointer(head)
                while node and node != head and node not in nodes and len(nodes) < _MAX_LISTED:
                    nodes[node] = None
                    node = self._memory.pointer(node)
        return [node - node_field for node in nodes]

    def parts(self, task: int) -> Parts:
        objects = self._objects
        kind = objects.type_of(task)
        if kind not in self._context_fields:
            if len(self._context_fields) >= _MAX_TYPES:
                self._context_fields.clear()
            self._context_fields[kind] = self._find_context_field(task, kind)
        if field := self._context_fields[kind]:
            waiter, coroutine, _, context = self._memory.pointers(task + field - _WAITER_BEFORE_CONTEXT, 4)
            return Parts(waiter, coroutine, context)
        return Parts(*(objects.attribute(task, name) for name in ("_fut_waiter", "_coro", "_context")))

    def _find_context_field(self, task: int, kind: int) -> int:
        """No header has a task's layout, but its last context is its own. 0 for a task written in Python."""
        objects, memory = self._objects, self._memory
        for _ in range(_MAX_TYPES):
            if not kind:
                return 0
            if objects.type_name(kind) == "_asyncio.Task":
                words = memory.pointers(
                    task, min(memory.pointer(kind + TYPE_BASIC_SIZE) // 8, _MAX_TASK_WORDS)
                )
                for index in reversed(range(len(words) // 2, len(words))):
                    with suppress(ReadError):
                        if objects.type_name(objects.type_of(words[index])) == "_contextvars.Context":
                            return 8 * index
                break
            kind = memory.pointer(kind + TYPE_BASE)
        raise ReadError(f"no task at {task:#x}")
