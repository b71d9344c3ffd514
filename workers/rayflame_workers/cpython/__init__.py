"""Reads the Python stacks of another process without stopping it. It knows nothing of Ray."""

from .clock import ThreadClock
from .errors import Denied, Gone, NotPython, ReadError, Unsupported
from .memory import Memory
from .reader import ProcessReader
from .samples import TAG_CHANGED, Code, RunState, Stack, Suspended, Thread
from .selfcheck import self_check

__all__ = [
    "TAG_CHANGED",
    "Code",
    "Denied",
    "Gone",
    "Memory",
    "NotPython",
    "ProcessReader",
    "ReadError",
    "RunState",
    "Stack",
    "Suspended",
    "Thread",
    "ThreadClock",
    "Unsupported",
    "self_check",
]
