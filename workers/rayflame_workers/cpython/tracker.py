"""Keeps one `Thread` up to date with its stack and its tag."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from .clock import ThreadClock
from .errors import Gone, ReadError
from .roster import Entry
from .samples import TAG_CHANGED, UNREADABLE, RunState, Thread
from .values import NOTHING
from .walker import Walker

Tagger = Callable[[Thread], Hashable]

_ATTEMPTS, _ATTEMPTS_AT_REST = 12, 2


class Replaced(Exception):
    """The thread state's memory now holds something else."""


class Tracker:
    def __init__(self, pid: int, entry: Entry, walker: Walker) -> None:
        self.address, self.id = entry.address, entry.id
        self.thread = Thread(entry.ident, entry.tid, entry.is_main, UNREADABLE, address=entry.address)
        self.clock = ThreadClock(pid, entry.tid)
        self.walker = walker
        self.walked_at_switch = -1
        self.idle_reads = 0
        self.name_attempts = 0
        self.base_frame = NOTHING

    def walk(self, tagger: Tagger | None) -> None:
        thread, walker = self.thread, self.walker
        for _ in range(_ATTEMPTS if thread.state is RunState.RUNNING else _ATTEMPTS_AT_REST):
            try:
                state = walker.read_state()
                if state.id != self.id or state.ident != thread.ident:
                    raise Replaced
                thread.context = state.context
                before = self.tag(tagger)
                walker.capture(state)
                tag = self._tag_after(tagger, before)
                thread.stack = walker.resolve()
            except Gone:
                raise
            except ReadError:
                continue
            thread.tag = tag if walker.is_one_step or not tagger else TAG_CHANGED
            return
        thread.stack, thread.tag = UNREADABLE, self.tag(tagger)  # its time still belongs to its task

    def tag(self, tagger: Tagger | None) -> Hashable:
        try:
            return tagger(self.thread) if tagger else None
        except ReadError:
            return TAG_CHANGED

    def _tag_after(self, tagger: Tagger | None, before: Hashable) -> Hashable:
        thread = self.thread
        earlier, context = thread.context, self.walker.snapshot.state.context
        thread.context = context
        tag = again = self.tag(tagger)
        if tag != before and context != earlier:
            # An event loop took its next step before the snapshot, which has the context that goes with
            # its frames. If the earlier context still gives the earlier answer, nothing else has changed.
            thread.context = earlier
            again = self.tag(tagger)
            thread.context = context
        return tag if again == before else TAG_CHANGED
