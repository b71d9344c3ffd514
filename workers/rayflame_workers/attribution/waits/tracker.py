"""Keeps the waits of one process up to date.

A wrong edge is worse than none. So a thread's wait is read only while the thread sleeps, and counts only
if it has not had a core since before its stack was read. A wait that was read is kept with the bytes that
it came from, and is used again for as long as those are unchanged.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rayflame_workers.attribution.waits.frames import Site, Tools, site_of
from rayflame_workers.attribution.waits.futures import Futures
from rayflame_workers.attribution.waits.graphs import Graphs
from rayflame_workers.attribution.waits.links import EDGES, Link, conclude
from rayflame_workers.attribution.waits.pools import Pools
from rayflame_workers.attribution.waits.references import References
from rayflame_workers.cpython import ReadError, RunState, Shape, Stack, Thread, Value, Witness
from rayflame_workers.protocol import NO_WAIT, Wait
from rayflame_workers.ray_private import waiting
from rayflame_workers.readers.insight import Inspectable

_GC, _CHANNEL = Wait("gc"), Wait("channel")
_ASLEEP = (RunState.SLEEPING, RunState.DISK_WAIT, RunState.STOPPED, RunState.UNKNOWN)
_REVIEW_SECONDS = 0.1  # for a wait that can change while its thread stands still
_ALWAYS_FOLLOWED = 8
_REFERENCES_PER_CHILD = 8  # what it costs to follow an asyncio task
_MAX_DEPTH = 8
_MAX_TASKS = 4096


class _Reading(NamedTuple):
    link: Link
    witness: Witness
    stack: Stack | None = None


class Waits:
    def __init__(self, reader: Inspectable, reference: Shape) -> None:
        self._insight = reader.inspector
        references, pools = References(reference), Pools(reader, reader.inspector)
        self._tools = Tools(references, pools, Futures(references, pools))
        self.graphs = Graphs(reader.inspector)
        self._current: dict[Thread, Wait] = {}
        self._readings: dict[Thread, _Reading] = {}
        self._unsettled: set[Thread] = set()
        self._review_due = 0.0
        self._tasks: dict[int, _Reading] = {}  # by address
        self._parents: dict[int, int] = {}

    def note(self, changed: Iterable[Thread]) -> list[Thread]:
        """Call it with each sample. Returns further threads, whose waits may have changed."""
        due: list[Thread] = []
        if self._unsettled and time.monotonic() >= self._review_due:
            self._review_due = time.monotonic() + _REVIEW_SECONDS
            due, self._unsettled = list(self._unsettled), set()
        self._tools.pools.forget()
        for thread in (*changed, *due):
            self._current.pop(thread, None)
            if not thread.alive:
                self._readings.pop(thread, None)
        return due

    def of_thread(self, thread: Thread) -> Wait:
        """As of the latest sample. It is read when first asked for, so that idle threads cost nothing."""
        wait = self._current.get(thread)
        if wait is None:
            try:
                wait = self._read_thread(thread)
            except ReadError:
                wait = NO_WAIT
                self._unsettled.add(thread)
            self._current[thread] = wait
        return wait

    def of_task(self, address: int, stack: Stack) -> Wait:
        """For an asyncio task that has just been seen suspended with this stack."""
        try:
            wait = self._follow_task(self._insight.value(address), 0, stack)
        except ReadError:
            return NO_WAIT
        if wait.kind not in EDGES or _is_a_call(stack):
            return wait
        any_one, timed = self._inherited(address)
        return wait._replace(any_one=wait.any_one or any_one, timed=wait.timed or timed)

    def _read_thread(self, thread: Thread) -> Wait:
        if thread.is_collecting:
            return _GC
        site = site_of(thread.stack)
        if site.on_channel:
            return _CHANNEL
        if thread.state is RunState.GIL_WAIT:
            return NO_WAIT
        if site.rule and not thread.holds_gil and (wait := self._edge(thread, site)).kind:
            return wait
        if site.is_plumbing:
            return NO_WAIT
        if thread.state in _ASLEEP:
            block = self._insight.block(thread)
            if self._insight.has_run(thread):
                return NO_WAIT
            if block:
                if block.is_early:
                    self._unsettled.add(thread)
                return Wait(
                    block.kind, block.detail, ids=(block.pid,) if block.pid else (), timed=block.timed
                )
            if thread.state is RunState.DISK_WAIT:
                return Wait("disk")
        function = self._insight.c_function(thread)
        return Wait("c_call", function) if function else NO_WAIT

    def _edge(self, thread: Thread, site: Site) -> Wait:
        insight, known = self._insight, self._readings.get(thread)
        if known and not (known.stack is thread.stack and insight.holds(known.witness)):
            del self._readings[thread]
            known = None
        if thread.state in _ASLEEP and not (known and known.link.lasts):
            code, rule = site.code, site.rule
            assert code and rule
            link, witness = insight.witnessed(lambda: rule(insight.frame(thread, code), self._tools))
            if not insight.has_run(thread):
                known = self._readings[thread] = _Reading(link, witness, thread.stack)
        if known is None:
            return NO_WAIT
        wait = self._conclude(known.link, 0, 0)
        if known.link.children or not known.link.lasts or len(wait.ids) > 1:
            self._unsettled.add(thread)
        return wait

    def _follow_task(self, task: Value, depth: int, stack: Stack | None = None) -> Wait:
        insight, known = self._insight, self._tasks.get(task.address)
        if not (known and known.link.lasts and insight.holds(known.witness)):
            if len(self._tasks) >= _MAX_TASKS:
                self._tasks, self._parents = {}, {}
            known = self._tasks[task.address] = self._read(lambda: self._tools.futures.of_task(task))
        if stack and stack is not known.stack:
            self._tasks[task.address] = known._replace(stack=stack)
        return self._conclude(known.link, task.address, depth)

    def _read(self, read: Callable[[], Link]) -> _Reading:
        reading = _Reading(*self._insight.witnessed(read))
        if not self._insight.holds(reading.witness):
            raise ReadError("the task moved on during the read")
        return reading

    def _conclude(self, link: Link, parent: int, depth: int) -> Wait:
        children = link.children if depth < _MAX_DEPTH else ()
        cost = _REFERENCES_PER_CHILD * len(children)
        if (len(children) > _ALWAYS_FOLLOWED or depth > 2) and not self._tools.references.can_afford(cost):
            children = children[: _ALWAYS_FOLLOWED if depth < 2 else 1]
        waits = []
        for child in children:
            self._parents[child.address] = parent
            try:
                waits.append(self._follow_task(child, depth + 1))
            except ReadError:
                waits.append(NO_WAIT)
        return conclude(link, waits, len(link.children) - len(children))

    def _inherited(self, task: int) -> tuple[bool, bool]:
        """Whether the call waits for this task as one of many, and whether it can give up on it."""
        any_one = timed = False
        for _ in range(_MAX_DEPTH):
            child, task = task, self._parents.get(task, 0)
            known = self._tasks.get(task)
            if not (known and self._insight.holds(known.witness)):
                break
            if all(each.address != child for each in known.link.children):
                break
            any_one, timed = any_one or known.link.any_one, timed or known.link.timed
            if known.stack and _is_a_call(known.stack):
                return any_one, timed
        return any_one, True  # it is not known to hold the call up


def _is_a_call(stack: Stack) -> bool:
    """The task that Ray made for a call, unlike those that the call has started."""
    return bool(stack.frames) and stack.frames[0][0].module == waiting.CORE_MODULE
