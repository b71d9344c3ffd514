"""Finds a request's target, with patience for what Ray has not recorded yet."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from coordinator.head.targets import lookup
from coordinator.head.targets.plan import Plan
from coordinator.head.targets.whereabouts import SMALL_CLUSTER_NODES
from coordinator.profile.model import ProfileData
from coordinator.remote.metrics import Durations
from coordinator.request.errors import Unavailable
from coordinator.request.messages import DEFAULT_INTERVAL, ProfileTask, Request
from rayflame_workers.protocol import NAMESPACE, Selection
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.cluster import Cluster, NoAnswer

_RETRY_SECONDS = 0.2
_T = TypeVar("_T")


async def ask_ray(function: Callable[..., _T], *arguments: Any) -> _T:
    try:
        return await asyncio.to_thread(function, *arguments)
    except NoAnswer as error:
        raise Unavailable(str(error)) from None


async def patiently(
    function: Callable[..., _T], *arguments: Any, seconds: float = lookup.EVENT_LAG_SECONDS
) -> _T:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(lookup.NotFoundYet):
            return await ask_ray(function, *arguments)
        await asyncio.sleep(_RETRY_SECONDS)
    return await ask_ray(function, *arguments)


class Finder:
    def __init__(
        self, cluster: Cluster, durations: Durations, sample: Callable[[Plan], Awaitable[ProfileData]]
    ) -> None:
        self._cluster = cluster
        self._durations = durations
        self._sample = sample
        self._finding: dict[Request, asyncio.Task[Plan]] = {}

    async def plan(self, request: Request) -> Plan:
        """Equal requests share one search, so that they arrive at their round together."""
        if request not in self._finding:
            task = self._finding[request] = asyncio.create_task(self._find(request))
            task.add_done_callback(lambda _: self._finding.pop(request))
        return await asyncio.shield(self._finding[request])

    async def _find(self, request: Request) -> Plan:
        cluster = self._cluster
        with self._durations.timed("find_targets"):
            with suppress(lookup.NotFoundYet):
                return await ask_ray(lookup.make_plan, cluster, request)
            may_be_vertex = isinstance(request, ProfileTask) and isinstance(request.task_id, str)
            seen: list[lookup.VertexKey] = []
            # Two kinds of work have their names only in their threads, and those are slow to look at.
            if may_be_vertex and await ask_ray(_has_train_workers, cluster):
                seen = await self._look_at_threads()
            try:
                return await patiently(lookup.make_plan, cluster, request, seen)
            except lookup.NotFoundYet as error:
                if seen or not may_be_vertex:
                    raise
                if not (isinstance(error, lookup.NotListed) or await ask_ray(_has_unrecorded_tasks, cluster)):
                    raise
            return await ask_ray(lookup.make_plan, cluster, request, await self._look_at_threads())

    async def _look_at_threads(self) -> list[lookup.VertexKey]:
        profile = await self._sample(Plan("cluster", Selection(), DEFAULT_INTERVAL, 1, dump=True))
        return [(each.job_id, each.name) for each in profile.vertices.values() if each.kind != "ray"]


def _has_train_workers(cluster: Cluster) -> bool:
    return any(actor.class_name == names.TRAIN_WORKER for actor in cluster.actors())


def _has_unrecorded_tasks(cluster: Cluster) -> bool:
    """Whether a worker runs a task with its events turned off. Only small clusters are searched."""
    nodes = [node for node in cluster.nodes().values() if node.alive]
    if len(nodes) > SMALL_CLUSTER_NODES:
        return False
    own = {actor.actor_id for actor in cluster.actors() if actor.namespace == NAMESPACE}
    workers = [worker for found in cluster.executors(nodes).values() for worker in found or ()]
    busy = [worker for worker in workers if worker.busy and worker.actor_id not in own]
    return any(
        not cluster.attempts(task_id) for worker in busy for task_id in cluster.running_tasks(worker)[:1]
    )
