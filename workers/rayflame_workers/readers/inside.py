"""Reads a process's threads through its worker hook, where reading from outside is impossible.

The hook needs the GIL to answer, which can take any time. So a read never waits: it takes the answer to
the last question and asks the next. Run states are noted when a question is asked, because the hook
disturbs them while it answers, and are reported with that question's answer.
"""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from rayflame_workers import hook
from rayflame_workers.cpython import Code, Gone, ReadError, RunState, Stack, Thread, ThreadClock
from rayflame_workers.readers.calls import Call
from rayflame_workers.readers.told import Told

LIMITS = (
    "The inside sampler sees nothing while C code holds the GIL, over-counts calls that release it, and "
    "cannot see who holds the GIL, suspended coroutines, child processes or which call an async actor runs. "
    "It names the tasks, children and threads that are waited for, but not sockets, locks or the collector."
)

_CACHED_STACKS = 4096
_CHUNK_BYTES = 1 << 16


class _Watched:
    """A thread, and what the scheduler said of it when the open question was asked."""

    def __init__(self, pid: int, thread: Thread) -> None:
        self.thread = thread
        self.clock = ThreadClock(pid, thread.tid)
        self._noted = replace(thread)
        self.clock.update(self._noted)

    def note_state(self) -> None:
        with suppress(ReadError):
            if self.clock.update_times(self._noted) or self._noted.state is not RunState.SLEEPING:
                self.clock.update(self._noted)
            else:
                self.clock.rest()

    def publish_state(self) -> bool:
        """Whether it has changed."""
        thread, noted = self.thread, self._noted
        before = thread.state, thread.cpu_ns, thread.queued_ns
        thread.state, thread.cpu_ns, thread.queued_ns = after = noted.state, noted.cpu_ns, noted.queued_ns
        return before != after


class InsideReader:
    """Has the surface of `cpython.ProcessReader`. For use by one thread at a time."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.cpu_ns = self.failed_reads = self.repaired_reads = 0
        self._socket = _connect(pid)
        self._received = bytearray()
        self._asked = False
        self.asked_at = 0.0  # when the latest question was, on the monotonic clock
        self._watched: dict[int, _Watched] = {}
        self._changed: dict[Thread, None] = {}
        self.inspector = Told()
        self._stack = lru_cache(_CACHED_STACKS)(Stack)

    @property
    def threads(self) -> Collection[Thread]:
        return [watched.thread for watched in self._watched.values()]

    def read(self) -> list[Thread]:
        """Returns the threads that are new, have run, have changed or have ended. Never waits."""
        if not self._asked:
            self._ask()
        if not self._receive():
            self.failed_reads += 1
            raise ReadError(f"the hook in process {self.pid} has not answered yet; it needs the GIL to do so")
        self._apply_answer()
        self._ask()
        changed = list(self._changed)
        self._changed.clear()
        return changed

    def close(self) -> None:
        self._socket.close()
        for watched in self._watched.values():
            watched.clock.close()

    def _ask(self) -> None:
        for watched in self._watched.values():
            watched.note_state()
        self._asked, self.asked_at = True, time.monotonic()
        with suppress(OSError):  # an exit shows when the answer is due
            self._socket.send(b"?")

    def _receive(self) -> bool:
        """Whether the whole answer is there."""
        received, header = self._received, hook.LENGTH
        while len(received) < header.size or len(received) < header.size + header.unpack_from(received)[0]:
            try:
                chunk = self._socket.recv(_CHUNK_BYTES)
            except BlockingIOError:
                return False
            except OSError:
                chunk = b""
            if not chunk:
                raise Gone(f"process {self.pid} has exited or started another program")
            received += chunk
        return True

    def _apply_answer(self) -> None:
        answer, self._asked = self._received[hook.LENGTH.size :], False
        self._received.clear()
        try:
            self.cpu_ns, raw_codes, threads, ended = json.loads(answer)
            codes = [Code(*code) for code in raw_codes]
            for ident in ended:
                self._drop(ident)
            for fields in threads:
                self._update(codes, *fields)
        except (ValueError, TypeError, LookupError) as error:
            self.failed_reads += 1
            raise ReadError(f"the hook in process {self.pid} may be of another release: {error}") from None
        for watched in self._watched.values():
            if watched.publish_state():
                self._changed[watched.thread] = None

    def _update(
        self,
        codes: list[Code],
        ident: int,
        tid: int,
        is_main: bool,
        name: str,
        call: Any,
        cut: bool,
        frames: Any,
        values: Any = None,
    ) -> None:
        stack = self._stack(
            tuple(zip([codes[index] for index in frames[::2]], frames[1::2], strict=True)), cut
        )
        if ident in self._watched and self._watched[ident].thread.tid != tid:  # idents are reused
            self._drop(ident)
        if ident not in self._watched:
            self._watched[ident] = _Watched(self.pid, Thread(ident, tid, is_main, stack))
        thread = self._watched[ident].thread
        thread.stack, thread.name, thread.tag = stack, name, Call(*call) if call else None
        self.inspector.values[thread] = values or {}
        self._changed[thread] = None

    def _drop(self, ident: int) -> None:
        watched = self._watched.pop(ident)
        watched.clock.close()
        watched.thread.alive = False
        self.inspector.values.pop(watched.thread, None)
        self._changed[watched.thread] = None


def _connect(pid: int) -> socket.socket:
    connection = None
    try:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        connection.connect(hook.address(pid))
        if hook.ABSTRACT_SOCKETS and hook.peer(connection) != (pid, os.geteuid()):
            raise PermissionError("its socket belongs to another process or user")
    except OSError as error:
        if connection:
            connection.close()
        raise ReadError(f"process {pid} has no worker hook that can be reached: {error}") from None
    return connection
