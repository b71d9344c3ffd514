"""What a reader offers beyond stacks, for telling what a thread waits for."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Protocol, TypeVar

from rayflame_workers.cpython import Block, Code, Thread, Value, Witness

_T = TypeVar("_T")


class Insight(Protocol):
    """`cpython.Inspector` describes the methods."""

    def witnessed(self, read: Callable[[], _T]) -> tuple[_T, Witness]: ...

    def holds(self, witness: Witness) -> bool: ...

    def value(self, address: int) -> Value: ...

    def frame(self, thread: Thread, code: Code) -> Value: ...

    def base_frame(self, thread: Thread, code: Code) -> Value: ...

    def has_run(self, thread: Thread) -> bool: ...

    def block(self, thread: Thread) -> Block | None: ...

    def c_function(self, thread: Thread) -> str: ...


class Inspectable(Protocol):
    @property
    def inspector(self) -> Insight: ...

    @property
    def threads(self) -> Collection[Thread]: ...
