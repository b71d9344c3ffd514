"""Reads the Python stacks of another process without stopping it. It knows nothing of Ray."""

from .clock import ThreadClock
from .errors import Denied, Gone, NotPython, ReadError, Unsupported
from .inspector import Inspector
from .memory import Memory, Witness
from .reader import ProcessReader
from .samples import TAG_CHANGED, UNREADABLE, Code, RunState, Stack, Suspended, Thread
from .selfcheck import check_collector, self_check
from .syscalls import Block
from .values import MAX_ITEMS, NOTHING, Shape, Value

__all__ = [
    "MAX_ITEMS",
    "NOTHING",
    "TAG_CHANGED",
    "UNREADABLE",
    "Block",
    "Code",
    "Denied",
    "Gone",
    "Inspector",
    "Memory",
    "NotPython",
    "ProcessReader",
    "ReadError",
    "RunState",
    "Shape",
    "Stack",
    "Suspended",
    "Thread",
    "ThreadClock",
    "Unsupported",
    "Value",
    "Witness",
    "check_collector",
    "self_check",
]
