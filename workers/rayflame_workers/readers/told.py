"""The variables of waiting frames, as the worker hook describes them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rayflame_workers.cpython import MAX_ITEMS, NOTHING, Block, Code, Shape, Thread, Value, Witness

_T = TypeVar("_T")
_CONTAINERS = ("list", "tuple", "set", "dict")


class _Described(Value):
    __slots__ = ("_content", "_kind", "_parts", "address")

    def __init__(self, address: int, kind: str, content: Any, parts: dict[str, Any]) -> None:
        self.address, self._kind, self._content, self._parts = address, kind, content, parts

    @property
    def kind(self) -> str:
        return self._kind

    def __getitem__(self, name: str) -> Value:
        return _Described(*self._parts[name]) if name in self._parts else NOTHING

    def number(self) -> int | None:
        return self._content if self._kind == "int" else None

    def text(self) -> str:
        return self._content if self._kind == "str" else ""

    def count(self) -> int:
        return self._content or 0 if self._kind in _CONTAINERS else 0

    def items(self, start: int = 0, stop: int = MAX_ITEMS) -> Sequence[Value]:
        """Of a long list the hook tells only both ends."""
        return [self[index] for index in self._parts if self.count() and start <= int(index) < stop]

    def payload(self, shape: Shape) -> bytes:
        return bytes.fromhex(self._content) if self._kind == "ObjectRef" else b""


class Told:
    """An `Insight` into the latest answer, which is all of one moment and so needs no witness."""

    def __init__(self) -> None:
        self.values: dict[Thread, dict[str, Any]] = {}

    def witnessed(self, read: Callable[[], _T]) -> tuple[_T, Witness]:
        return read(), Witness(b"", b"")

    def holds(self, witness: Witness) -> bool:
        return False

    def value(self, address: int) -> Value:
        return NOTHING

    def frame(self, thread: Thread, code: Code) -> Value:
        depth = [each for each, _ in reversed(thread.stack.frames)].index(code)
        return _frame(self.values.get(thread, {}).get(str(depth), {}))

    def base_frame(self, thread: Thread, code: Code) -> Value:
        """Looking at variables keeps them alive as long as their frame, so the hook goes round these."""
        values = self.values.get(thread, {})
        if "" in values:
            return _frame({"self": values[""]})
        depth = [each for each, _ in reversed(thread.stack.frames)].index(code)
        running = values.get(str(depth - 1), {})
        return _frame({"work_item": running["self"]} if "self" in running else {})

    def has_run(self, thread: Thread) -> bool:
        return False

    def block(self, thread: Thread) -> Block | None:
        return None

    def c_function(self, thread: Thread) -> str:
        return ""


def _frame(variables: dict[str, Any]) -> Value:
    return _Described(1, "frame", None, variables)
