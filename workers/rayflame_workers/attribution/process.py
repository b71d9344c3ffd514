"""One sampled process, with the best reader that works for it."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import NamedTuple

from rayflame_workers.attribution.tagger import Tagger
from rayflame_workers.attribution.waits import Waits
from rayflame_workers.cpython import (
    Denied,
    Gone,
    NotPython,
    ProcessReader,
    ReadError,
    Shape,
    Stack,
    Thread,
    Unsupported,
)
from rayflame_workers.protocol import NO_WAIT, Problem, Wait
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.core_layout import CoreLayout
from rayflame_workers.ray_private.records import WorkerRecord
from rayflame_workers.readers import inside
from rayflame_workers.readers.calls import Call
from rayflame_workers.readers.opaque import OpaqueReader
from rayflame_workers.readers.outside import open_outside
from rayflame_workers.readers.permission import Role, explain_denial
from rayflame_workers.readers.sudo import Sudo, SudoFailed

# The problems of a process that can be sampled all the same.
REMARKS = ("sampled_inside", "no_awaiting", "no_waits")
_ANY_SHAPE = Shape("", 0, 0)  # the hook asks a reference for its id
_REOPEN_SECONDS = 1.0
_SILENT_HOOK_SECONDS = 0.5
_SAMPLED_INSIDE = Problem("sampled_inside", f"The worker hook sampled from inside. {inside.LIMITS}")
_HOOK_REMEDY = "Start the job with `runtime_env=coordinator.runtime_env()` to sample it from inside."


class Abilities(NamedTuple):
    """What the agent's checks on itself found. Each fault is a sentence, or empty."""

    layout: CoreLayout | None = None
    reader_fault: str = ""
    layout_fault: str = ""
    reference: Shape | None = None  # of an `ObjectRef`
    waits_fault: str = ""
    sudo: Sudo | None = None  # only for a request with --sudo


class Coroutine(NamedTuple):
    stack: Stack
    call: Call | None
    wait: Wait = NO_WAIT


class Process:
    def __init__(
        self, pid: int, executor: WorkerRecord, parent: Process | None, abilities: Abilities
    ) -> None:
        self.pid = pid
        self.executor = executor
        self.root: Process = parent or self  # the executor's own process
        self.reader: ProcessReader | inside.InsideReader | OpaqueReader | None = None
        self.problem: Problem | None = None
        self.watchers: list[set[Thread]] = []  # each receives the threads that changed
        self.call: Call | None = None  # of the main thread
        self.call_seen_after: float | None = None  # epoch seconds of the last read that did not show it
        self.is_async = False
        self.training_function = ""
        self._abilities = abilities
        self._tagger: Tagger | None = None
        self._waits: Waits | None = None
        self._last_read: float | None = None
        self._open_at = 0.0
        self._if_hook_is_silent: Problem | None = None

    def read(self) -> bool:
        """Takes one sample, and says whether that worked."""
        reader = self.reader or self.open()
        if reader is None:
            return False
        try:
            changed = reader.read()
        except (Gone, Denied):
            self.close()
            return False
        except ReadError:
            if (
                isinstance(reader, inside.InsideReader)
                and time.monotonic() - reader.asked_at > _SILENT_HOOK_SECONDS
            ):
                self.problem = self._if_hook_is_silent
            return False
        if isinstance(reader, inside.InsideReader):
            self.problem = _SAMPLED_INSIDE
        now = time.time()
        for thread in changed:
            if (
                self._waits
                and isinstance(thread.tag, Call)
                and thread.tag.function.endswith(names.GRAPH_CALL)
            ):
                thread.tag = self._waits.graphs.rename(thread, thread.tag)
            if thread.is_main:
                call = thread.tag if isinstance(thread.tag, Call) else None
                if call != self.call:
                    self.call, self.call_seen_after = call, self._last_read
            elif self._learn_from_name(thread.name):
                return self.read()
        self._last_read = now
        if self._waits:
            changed = [*changed, *self._waits.note(changed)]
        for watcher in self.watchers:
            watcher.update(changed)
        return True

    def wait_of(self, thread: Thread) -> Wait:
        return self._waits.of_thread(thread) if self._waits else NO_WAIT

    def _learn_from_name(self, name: str) -> bool:
        """Says whether the process must be read anew."""
        if training := names.TRAINING_THREAD.fullmatch(name):
            self.training_function = training[1]
        if self.is_async or self.root is not self or not name.startswith(names.LOOP_THREAD):
            return False
        self.is_async = True
        if self._tagger:  # it has tagged the threads by the wrong route
            self.close()
            self._open_at = 0.0
        return self.reader is None

    def task_handles(self) -> list[int] | None:
        """Of an async actor's asyncio tasks. None if they changed while they were listed."""
        if not (self.is_async and self._tagger and isinstance(self.reader, ProcessReader)):
            return []
        try:
            return self.reader.task_handles()
        except Unsupported as error:
            self.problem = Problem("no_awaiting", f"Suspended coroutines cannot be read: {error}.")
            return []
        except ReadError:
            return None

    def suspended(self, handle: int) -> Coroutine | None:
        """None for a task that runs, has ended, or moves during the read."""
        if self._tagger and isinstance(self.reader, ProcessReader):
            with suppress(ReadError):
                if task := self.reader.suspended(handle):
                    call = self._tagger.context_call(task.context) if task.context else None
                    wait = self._waits.of_task(task.address, task.stack) if self._waits else NO_WAIT
                    return Coroutine(task.stack, call, wait)
        return None

    def open(self) -> ProcessReader | inside.InsideReader | OpaqueReader | None:
        if self.reader or time.monotonic() < self._open_at:
            return self.reader
        self._open_at = time.monotonic() + _REOPEN_SECONDS
        self.problem = None
        try:
            self._open_outside()
        except NotPython:
            with suppress(ReadError):
                self.reader = OpaqueReader(self.pid)
        except Denied as error:
            role: Role = "driver" if self.executor.is_driver else "worker"
            failure = str(error) if isinstance(error, SudoFailed) else ""
            message = explain_denial(self.pid, False, role if self.root is self else "child", failure)
            self._open_inside(Problem("denied", message))
        except Unsupported as error:
            message = f"Process {self.pid} cannot be read from outside: {error}. {_HOOK_REMEDY}"
            self._open_inside(Problem("unsupported", message))
        except ReadError:
            pass  # it is starting or ending
        return self.reader

    def _open_outside(self) -> None:
        layout, reader_fault, layout_fault, reference, waits_fault, sudo = self._abilities
        if reader_fault:
            raise Unsupported(reader_fault)
        self.reader = reader = open_outside(self.pid, self.root is not self, sudo)
        self._waits = Waits(reader, reference) if reference else None
        if waits_fault:
            self.problem = Problem("no_waits", f"What threads wait for cannot be read: {waits_fault}.")
        if self.root is not self or self.executor.is_driver:
            return
        if layout:
            reader.tagger = self._tagger = Tagger(reader, layout)
            self._tagger.is_async = self.is_async
            return
        message = f"Samples cannot be tied to tasks with this build of Ray: {layout_fault}. {_HOOK_REMEDY}"
        self._open_inside(Problem("no_attribution", message))
        if self.reader is not reader:
            reader.close()

    def _open_inside(self, otherwise: Problem) -> None:
        try:
            self.reader = inside.InsideReader(self.pid)
        except ReadError:
            self.problem = otherwise
            return
        self.problem, self._waits = _SAMPLED_INSIDE, Waits(self.reader, _ANY_SHAPE)
        message = (
            f"Samples of process {self.pid} are missing: it is sampled from inside, and its hook gave no "
            f"answer for over {_SILENT_HOOK_SECONDS} s, as happens while C code holds the GIL."
        )
        remedy = f" {explain_denial(self.pid, hooked=True)}" if otherwise.cause == "denied" else ""
        self._if_hook_is_silent = Problem(otherwise.cause, message + remedy)

    def close(self) -> None:
        if self.reader:
            for thread in self.reader.threads:
                thread.alive = False
            for watcher in self.watchers:
                watcher.update(self.reader.threads)
            self.reader.close()
        self.reader = self._tagger = self._waits = self.call = self._last_read = None
