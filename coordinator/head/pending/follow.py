"""Looks at pending work beside a round: as its window opens, now and then, and near its end."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from coordinator.head.pending.look import Look, read_names, take_look
from coordinator.head.pending.reasons import explain
from coordinator.head.targets.plan import Plan
from coordinator.profile.pending import Pending
from rayflame_workers.protocol import Problem
from rayflame_workers.ray_private.cluster import Cluster, NoAnswer
from rayflame_workers.ray_private.records import job_of

_LEAST_GAP_SECONDS = 1.0  # between two looks that are compared; Ray's records move once a second
_PERIOD_SECONDS = 30.0
_EARLY_SECONDS = 1.0  # the last look begins so long before the planned end, so that nobody waits for it


class _Timed(NamedTuple):
    look: Look
    ended: float


async def follow_pending(
    cluster: Cluster, plan: Plan, closed: asyncio.Event
) -> tuple[list[Pending], list[Problem]]:
    """Start it with the window, and set `closed` at the window's end."""
    selection = plan.selection
    job_id = selection.job_id or (job_of(selection.actor_id) if selection.actor_id else None)
    try:
        before, last = await _last_looks(cluster, job_id, plan.window, closed)
        return await asyncio.to_thread(
            lambda: explain(last, read_names(cluster, last), before, time.time())
        ), []
    except NoAnswer as error:
        return [], [Problem("no_records", f"{error}. What is pending is not known.")]


async def _last_looks(
    cluster: Cluster, job_id: str | None, window: float, closed: asyncio.Event
) -> tuple[Look | None, Look]:
    clock = asyncio.get_running_loop().time

    async def take() -> _Timed:
        return _Timed(await asyncio.to_thread(take_look, cluster, job_id), clock())

    due = clock() + max(window - _EARLY_SECONDS, window / 2)
    earlier: deque[_Timed] = deque(maxlen=2)
    while True:
        with suppress(NoAnswer):  # a later look may do better
            earlier.append(await take())
        left = due - clock()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(closed.wait(), min(left, _PERIOD_SECONDS))
        if closed.is_set() or left <= _PERIOD_SECONDS:
            break
    is_fresh = earlier and clock() - earlier[-1].ended < _LEAST_GAP_SECONDS
    last = earlier.pop() if is_fresh else await take()
    before = earlier[0].look if earlier else None
    # Work that seems blocked, and has been seen only once, is worth a moment's wait.
    blocked = await asyncio.to_thread(last.look.blocked)
    if any(each.ask in blocked and not (before and each in before.queues) for each in last.look.queues):
        await asyncio.sleep(last.ended + _LEAST_GAP_SECONDS - clock())
        return last.look, (await take()).look
    return before, last.look
