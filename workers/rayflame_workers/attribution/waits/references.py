"""Reads the tasks behind Ray's references, at a bounded cost."""

from __future__ import annotations

import time

from rayflame_workers.attribution.waits.links import Link, to
from rayflame_workers.cpython import MAX_ITEMS, Shape, Value
from rayflame_workers.protocol import Wait
from rayflame_workers.ray_private import waiting

_REFERENCES_PER_SECOND = 10_000  # in each process. This also bounds what is sent
_BURST_SECONDS = 1.0
_ALWAYS_READ = 32


class References:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._paid_until = 0.0

    def can_afford(self, count: int) -> bool:
        """Whether so many may be read now. Any number may, but a large one uses up the coming seconds."""
        now = time.monotonic()
        if self._paid_until > now + _BURST_SECONDS:
            return False
        self._paid_until = max(self._paid_until, now) + count / _REFERENCES_PER_SECOND
        return True

    def of_one(self, reference: Value) -> Link:
        task = waiting.task_of(reference.payload(self._shape))
        return to(Wait("tasks", tasks=(task,))) if task else Link()

    def of_list(self, listed: Value, any_one: bool, timed: bool) -> Link:
        count = listed.count()
        is_cut = count > _ALWAYS_READ and not self.can_afford(min(count, MAX_ITEMS))
        size = min(count, _ALWAYS_READ if is_cut else MAX_ITEMS)
        # Tasks mostly end in the order given, so the first ends a wait for any, and the last a wait for all.
        start = 0 if any_one else count - size
        ids = listed.payloads(self._shape, start, start + size)
        unread = count - len(ids)
        if not all(ids):
            generators = [
                item for item, each in zip(listed.items(start, start + size), ids, strict=False) if not each
            ]
            ids += [each[waiting.GENERATOR_REFERENCE].payload(self._shape) for each in generators]
        tasks = tuple(sorted(set(map(waiting.task_of, ids)) - {""}))
        wait = Wait("tasks", "", tasks, (), any_one, timed, min(unread, 2**31))
        return Link((wait,) if tasks else (), lasts=not is_cut)
