"""What a reader reports: threads and their stacks."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple


class Code(NamedTuple):
    name: str  # qualified where the interpreter knows it
    filename: str
    first_line: int
    module: str  # `__name__` in the code's globals; empty if unknown


@dataclass(slots=True, eq=False)
class Stack:
    """Compared by identity, which is cheap: a reader hands out the same object for a stack it has seen."""

    frames: tuple[tuple[Code, int], ...]  # (code, current line), root first
    cut: bool = False  # frames are missing at the leaf end
    repaired: bool = False  # the callers are the ones last seen, not the ones of this read


class RunState(Enum):
    RUNNING = "running"  # on a core or ready for one
    SLEEPING = "sleeping"
    GIL_WAIT = "gil_wait"
    DISK_WAIT = "disk_wait"
    STOPPED = "stopped"
    UNKNOWN = "unknown"


@dataclass(slots=True, eq=False)
class Thread:
    """One object per live thread, which the reader updates in place."""

    ident: int  # `threading.get_ident()` in the target
    tid: int  # the operating system's id, as this process sees it
    is_main: bool
    stack: Stack
    name: str = ""
    state: RunState = RunState.UNKNOWN
    holds_gil: bool = False
    cpu_ns: int = 0  # since the thread began
    queued_ns: int = 0  # ready but without a core, since the thread began
    context: int = 0  # address of the current `contextvars.Context`, or 0
    tag: Hashable = None  # the tagger's answer for `stack`
    alive: bool = True
    is_collecting: bool = False  # garbage
    address: int = 0  # of its thread state


class Suspended(NamedTuple):
    """An asyncio task that is not running."""

    stack: Stack  # the await chain, outermost coroutine first
    context: int
    address: int


# The tag of a stack during whose read the tagger's answer changed.
TAG_CHANGED: Hashable = object()

# What a thread has when its stack could not be read. Its last one would be a guess.
UNREADABLE = Stack((), cut=True)
