"""Finds a request's target, with patience for what Ray has not recorded yet."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from coordinator import targets
from coordinator.errors import ProfilerError, Unavailable
from coordinator.library import Library
from coordinator.messages import DEFAULT_INTERVAL, ProfileTask, Request
from coordinator.rounds import Plan
from coordinator.runner import Workshop
from coordinator.watch import SMALL_CLUSTER_NODES
from rayflame_workers.protocol import Selection
from rayflame_workers.ray_private.cluster import NoAnswer

_RETRY_SECONDS = 0.2
_LOOK_SECONDS = 4.0
_T = TypeVar("_T")


async def ask_ray(function: Callable[..., _T], *arguments: Any) -> _T:
    try:
        return await asyncio.to_thread(function, *arguments)
    except NoAnswer as error:
        raise Unavailable(str(error)) from None


async def patiently(
    function: Callable[..., _T], *arguments: Any, seconds: float = targets.EVENT_LAG_SECONDS
) -> _T:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(targets.NotFoundYet):
            return await ask_ray(function, *arguments)
        await asyncio.sleep(_RETRY_SECONDS)
    return await ask_ray(function, *arguments)


class Finder:
    def __init__(self, shop: Workshop, library: Library) -> None:
        self._shop = shop
        self._library = library
        self._finding: dict[Request, asyncio.Task[Plan]] = {}

    async def plan(self, request: Request) -> Plan:
        """Equal requests share one search, so that they arrive at their round together."""
        if request not in self._finding:
            task = self._finding[request] = asyncio.create_task(self._find(request))
            task.add_done_callback(lambda _: self._finding.pop(request))
        return await asyncio.shield(self._finding[request])

    async def _find(self, request: Request) -> Plan:
        cluster = self._shop.cluster
        with self._shop.durations.timed("find_targets"):
            with suppress(targets.NotFoundYet):
                return await ask_ray(targets.make_plan, cluster, request)
            if not isinstance(request, ProfileTask) or not isinstance(request.task_id, str):
                return await patiently(targets.make_plan, cluster, request)
            look = asyncio.create_task(self._look_at_threads())
            with suppress(targets.NotFoundYet):
                return await patiently(targets.make_plan, cluster, request)
            await asyncio.wait([look], timeout=_LOOK_SECONDS - targets.EVENT_LAG_SECONDS)
            return await ask_ray(targets.make_plan, cluster, request, look.result() if look.done() else ())

    async def _look_at_threads(self) -> list[targets.VertexKey]:
        """A training function, or a task with its events turned off, has its name nowhere else."""
        cluster = self._shop.cluster
        with suppress(ProfilerError):
            nodes = await ask_ray(cluster.nodes)
            is_small = sum(node.alive for node in nodes.values()) <= SMALL_CLUSTER_NODES
            if is_small or any(each.class_name == "RayTrainWorker" for each in await ask_ray(cluster.actors)):
                flight = self._library.launch(Plan("cluster", Selection(), DEFAULT_INTERVAL, 1, dump=True))
                profile = await asyncio.shield(flight.result)
                return [(each.job_id, each.name) for each in profile.vertices.values() if each.kind != "ray"]
        return []
