"""Finds who works on a `concurrent.futures.Future`. It does not know its pool, but the pool knows it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from rayflame_workers.attribution.waits.links import Link, among, place_of
from rayflame_workers.cpython import Code, ReadError, Stack, Thread, Value
from rayflame_workers.readers.insight import Insight, Inspectable

_POOL_THREAD = ("concurrent/futures/thread.py", "_worker")
_POOL_MANAGER = ("concurrent/futures/process.py", "run")
_BASE_DEPTH = 8
_MAX_ITEMS = 256


class Pools:
    def __init__(self, reader: Inspectable, insight: Insight) -> None:
        self._reader, self._insight = reader, insight
        self._found: dict[int, Link] = {}  # by the future's address
        self._search: Iterator[None] | None = None

    def forget(self) -> None:
        """Call it with each sample."""
        if self._search:
            self._found, self._search = {}, None

    def link(self, future: Value) -> Link:
        """The answer changes only with the future's state, so the pool's bytes are no part of its witness."""
        search = self._search = self._search or self._search_pools()
        if future.address not in self._found:
            with suppress(ReadError):
                self._insight.witnessed(lambda: any(future.address in self._found for _ in search))
        return self._found.get(future.address, Link(lasts=False))

    def of_executors(self, executors: Value) -> Link:
        """For a list or a dict of processes or threads."""
        members = executors.items(0, _MAX_ITEMS)
        children = among("child", (member["_popen"]["pid"].number() for member in members))
        return children if children.waits else among("thread", map(self.tid_of, members))

    def tid_of(self, thread: Value) -> int | None:
        ident = thread["_ident"].number()
        return next((each.tid for each in self._reader.threads if each.ident == ident), None)

    def _search_pools(self) -> Iterator[None]:
        """Pauses after each step, the cheap ones first."""
        queues: dict[int, tuple[Value, list[int]]] = {}
        workers = list(self._bases(_POOL_THREAD))
        for thread, frame in workers:
            with suppress(ReadError):
                self._found[frame["work_item"]["future"].address] = among("thread", [thread.tid])
            yield
        for _, frame in self._bases(_POOL_MANAGER):
            link = self.of_executors(frame["self"]["processes"])
            for item in frame["self"]["pending_work_items"].items(0, _MAX_ITEMS):
                self._found[item["future"].address] = link
                yield
        for thread, frame in workers:
            queue = frame["work_queue"]
            queues.setdefault(queue.address, (queue, []))[1].append(thread.tid)
        for queue, tids in queues.values():
            link = among("thread", tids)
            for item in queue.pending()[:_MAX_ITEMS]:
                self._found[item["future"].address] = link
                yield

    def _bases(self, place: tuple[str, str]) -> Iterator[tuple[Thread, Value]]:
        for thread in list(self._reader.threads):
            if code := _base_code(thread.stack, place):
                try:
                    frame = self._insight.base_frame(thread, code)
                except ReadError:
                    continue
                yield thread, frame


@lru_cache(maxsize=2**12)
def _base_code(stack: Stack, place: tuple[str, str]) -> Code | None:
    return next((code for code, _ in stack.frames[:_BASE_DEPTH] if place_of(code) == place), None)
