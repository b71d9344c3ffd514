"""The end of a wait, in words."""

from __future__ import annotations

from rayflame_workers.protocol import Wait

# Without a detail, and with one.
_ENDS = {
    "socket": ("a socket", "a socket to {}"),
    "pipe": ("a pipe", "the pipe {}"),
    "file_lock": ("a locked file", "the locked file {}"),
    "disk": ("the disk", "the disk, for {}"),
    "deployment": ("a replica", "a replica of {}"),
    "lock": ("a lock",) * 2,
    "sleep": ("a sleep",) * 2,
    "channel": ("a compiled graph's channel",) * 2,
    "child": ("a child process",) * 2,
    "thread": ("another thread",) * 2,
    "coroutines": ("other coroutines",) * 2,
    "tasks": ("Ray tasks",) * 2,
    "gc": ("the garbage collector",) * 2,
    "c_call": ("a C function", "the C function `{}`"),
}
_RUNS = ("gc", "c_call")


def end_of(wait: Wait) -> str:
    """Such as "a socket to 10.0.0.5:5432". Empty if it is not known."""
    return _ENDS.get(wait.kind, ("", ""))[bool(wait.detail)].format(wait.detail)


def doing(wait: Wait) -> str:
    """Such as "waits for a lock". Empty if it is not known."""
    if wait.kind == "sleep":
        return "sleeps"
    return end_of(wait) and f"{'is in' if wait.kind in _RUNS else 'waits for'} {end_of(wait)}"
