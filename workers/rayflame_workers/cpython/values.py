"""What a frame's variables hold, as far as is needed to tell what it waits for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .samples import Code

MAX_ITEMS = 1 << 17


class Shape(NamedTuple):
    """Where the instances of a type that is written in C keep some bytes."""

    kind: str
    offset: int
    size: int


class Value:
    """An object or a frame in the target. This base stands for one that is missing or not known.

    A question that does not fit the object gets an empty answer, so a path needs no check at each step.
    """

    __slots__ = ()
    address = 0

    @property
    def kind(self) -> str:
        """The name of its type."""
        return ""

    @property
    def is_none(self) -> bool:
        return self.kind == "NoneType"

    def __bool__(self) -> bool:
        return bool(self.address)

    def __getitem__(self, name: str) -> Value:
        """An instance's attribute, a frame's variable, or a variable that a function has captured."""
        return NOTHING

    def number(self) -> int | None:
        return None

    def text(self) -> str:
        return ""

    def count(self) -> int:
        """Of the items of a list, a tuple, a set or a dict."""
        return 0

    def items(self, start: int = 0, stop: int = MAX_ITEMS) -> Sequence[Value]:
        """For a dict, its values."""
        return ()

    def payload(self, shape: Shape) -> bytes:
        return b""

    def payloads(self, shape: Shape, start: int, stop: int) -> list[bytes]:
        """That of each item."""
        return [item.payload(shape) for item in self.items(start, stop)]

    def pending(self) -> Sequence[Value]:
        """The calls that an unfinished `SimpleQueue` or `asyncio.Future` holds: its items or callbacks."""
        return ()

    def coroutines(self) -> Sequence[tuple[Code, Value]]:
        """The frames of a suspended asyncio task or generator, outermost first."""
        return ()

    def awaited(self) -> Value:
        """The future on which an asyncio task or a coroutine is suspended."""
        return NOTHING

    def managers(self) -> Sequence[Value]:
        """The objects of a suspended frame's open `with` blocks, among others that it is working on."""
        return ()


NOTHING = Value()
