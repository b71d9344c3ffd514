"""Which threads an interpreter has, and who they are."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from .errors import Gone, ReadError, Unsupported
from .layout import THREAD_NEXT
from .memory import Memory, Witness
from .objects import Objects
from .runtime import Runtime
from .samples import Thread
from .snapshots import shapes_of

_MAX_THREADS = 1 << 14
_PTHREAD_BYTES = 1024


class Entry(NamedTuple):
    address: int  # of the thread state
    id: int
    ident: int
    tid: int
    is_main: bool


class Roster:
    def __init__(self, objects: Objects, runtime: Runtime) -> None:
        self._objects, self._memory, self._runtime = objects, objects.memory, runtime
        self._layout = runtime.layout
        self._shapes = shapes_of(runtime.layout)
        self._tasks = Path(f"/proc/{self._memory.pid}/task")
        self._settled_id = 0  # thread states up to this one have been dealt with
        self._newest_seen: Witness | None = None  # while no thread state is waiting for its thread
        self._active = 0
        self._outer_tids: dict[int, int] | None = {} if len(_tids(self._tasks.parent)) > 1 else None
        if self._layout.thread_tid is None:
            _pthread_tid_offset()

    def has_changed(self) -> bool:
        """False if there can be no `newcomers`. This is much cheaper than asking for them."""
        return not (self._newest_seen and self._newest_seen.holds(self._memory))

    def newcomers(self, known: Mapping[int, Thread]) -> list[Entry]:
        """Thread states whose id is not yet known and that have a thread of their own, oldest first."""
        self._newest_seen, newest = None, self._witness_newest()
        recent = [
            *takewhile(lambda found: self._shapes.state(found[1]).id > self._settled_id, self._listed())
        ]
        if not recent:
            self._newest_seen = newest
            return []
        main = self._memory.pointer(self._runtime.address + self._layout.runtime_main_thread)
        tids = {thread.tid for thread in known.values()}
        entries, waiting = [], []
        for address, data in reversed(recent):
            state = self._shapes.state(data)
            if state.id in known:
                continue
            # Until its thread starts, a state has no ids or those of its maker.
            tid = self._tid(state.ident, data) if state.ident else 0
            if tid and tid not in tids:
                tids.add(tid)
                entries.append(Entry(address, state.id, state.ident, tid, state.ident == main))
            else:
                waiting.append(state.id)
        self._settled_id = min(waiting) - 1 if waiting else state.id
        return list({entry.id: entry for entry in entries}.values())  # garbage can repeat an id

    def addresses(self) -> list[int]:
        return [address for address, _ in self._listed()]

    def reconsider(self, state_id: int) -> None:
        """Lets thread states from this one on come back as newcomers, if they are listed but not known."""
        self._settled_id = min(self._settled_id, state_id - 1)

    def is_listed(self, address: int) -> bool:
        before = self._memory.pointer(address)
        try:
            return address == (self._memory.pointer(before + THREAD_NEXT) if before else self._newest())
        except ReadError:
            return False

    def name(self, ident: int) -> str:
        """Empty for a thread that `threading` does not know."""
        objects = self._objects
        try:
            self._active = self._active or objects.module_value("threading", "_active")
            thread = self._active and objects.by_hash(self._active).get(ident)
            return objects.text(objects.attribute(thread, "_name")) if thread else ""
        except ReadError:
            return ""

    def _witness_newest(self) -> Witness | None:
        """A new thread state goes to the head of the list, with an id that no other has had."""
        if not (interpreter := self._objects.interpreter()):
            return None
        field = interpreter + self._layout.interpreter_threads
        head = self._memory.read(field, 8)
        if not any(head):
            return None
        id_field = int.from_bytes(head, "little") + self._layout.thread_context + 16
        return Witness.of(field, head).plus(Witness.of(id_field, self._memory.read(id_field, 8)))

    def _newest(self) -> int:
        interpreter = self._objects.interpreter()
        return interpreter and self._memory.pointer(interpreter + self._layout.interpreter_threads)

    def _listed(self) -> Iterator[tuple[int, bytes]]:
        """The address and the bytes of each thread state, newest first."""
        seen: set[int] = set()
        address, linked_from = self._newest(), 0
        while address:
            data = self._memory.read(address, self._shapes.state_size)
            before, after = memoryview(data)[:16].cast("Q")
            if (linked_from and before != linked_from) or address in seen or len(seen) > _MAX_THREADS:
                raise ReadError("the list of threads changed during the read")
            seen.add(address)
            yield address, data
            address, linked_from = after, address

    def _tid(self, ident: int, state: bytes) -> int:
        at = self._layout.thread_tid
        if at is not None and (tid := self._outer_tid(int.from_bytes(state[at : at + 8], "little"))):
            return tid
        # 3.10 does not note the id, and some later versions keep the parent's after a fork.
        try:
            inner = self._memory.read(ident + _pthread_tid_offset(), 4)
        except Gone:
            raise
        except ReadError:
            return 0
        return self._outer_tid(int.from_bytes(inner, "little"))

    def _outer_tid(self, tid: int) -> int:
        """Our number for the thread that the target calls `tid`, or 0 if there is none."""
        if self._outer_tids is None:
            return tid if os.path.exists(f"{self._tasks}/{tid}") else 0
        if not os.path.exists(f"{self._tasks}/{self._outer_tids.get(tid)}"):
            with suppress(OSError):
                self._outer_tids = {ids[-1]: ids[0] for ids in map(_tids, self._tasks.iterdir()) if ids}
        return self._outer_tids.get(tid, 0)


def _tids(folder: Path) -> list[int]:
    """A thread's id in each pid namespace, from ours to its own."""
    try:
        found = re.search(rb"^NSpid:(.*)$", (folder / "status").read_bytes(), re.MULTILINE)
    except OSError:
        return []
    return [int(tid) for tid in found[1].split()] if found else []


@cache
def _pthread_tid_offset() -> int:
    """Where the C library keeps a thread's id. An ident is the address of that thread's record."""
    with closing(Memory(os.getpid())) as memory:
        fields = memoryview(memory.read(threading.get_ident(), _PTHREAD_BYTES)).cast("I").tolist()
    if threading.get_native_id() not in fields:
        raise Unsupported("this C library keeps thread ids in an unknown place")
    return 4 * fields.index(threading.get_native_id())
