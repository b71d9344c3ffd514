"""The agents: one per node, started on demand and ended when idle, so that idle nodes can scale down."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from coordinator.request.limits import MAX_ROUNDS
from rayflame_workers import protocol
from rayflame_workers.agent import Agent
from rayflame_workers.ray_private.records import NodeRecord
from rayflame_workers.sampling.diagnosis import Diagnosis

IDLE_SECONDS = 10.0
_START_SECONDS = 60.0
_ANSWER_SECONDS = 5.0


class AgentFailed(Exception):
    """An agent did not start, died or raised."""


@cache
def _agent_class() -> Any:
    """Made once, since Ray exports each one to the cluster."""
    return ray.remote(Agent)


class AgentLink:
    """The coordinator's end of one agent."""

    def __init__(self, node: NodeRecord) -> None:
        self.users = 0
        self.last_used = time.monotonic()
        self.has_answered = False
        self._actor: Any = (
            _agent_class()
            .options(
                name=f"agent-{node.node_id[:8]}-{secrets.token_hex(4)}",
                namespace=protocol.NAMESPACE,
                num_cpus=0,
                max_concurrency=MAX_ROUNDS + 4,
                enable_task_events=False,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node.node_id, soft=False),
            )
            .remote(node)
        )

    async def ready(self, selection: protocol.Selection) -> None:
        await self._actor.ready.remote(selection)

    async def sample(self, request: bytes) -> AsyncIterator[bytes]:
        async for batch in self._actor.sample.remote(request):
            yield await batch

    async def diagnose(self) -> Diagnosis:
        diagnosis: Diagnosis = await self._actor.diagnose.remote()
        return diagnosis

    def finish(self, stream: str) -> None:
        _forget(self._actor.finish.remote(stream))

    def kill(self) -> None:
        ray.kill(self._actor)


def _forget(reference: Any) -> None:
    """Looks at the result, or Ray would print its error into the user's job."""
    reference.future().add_done_callback(lambda future: future.exception())


class AgentPool:
    link_type = AgentLink

    def __init__(self) -> None:
        self._links: dict[str, AgentLink] = {}

    def __len__(self) -> int:
        return len(self._links)

    @asynccontextmanager
    async def use(self, node: NodeRecord, selection: protocol.Selection) -> AsyncIterator[AgentLink]:
        """A ready agent. One that fails is dropped, so that the next use starts a new one."""
        # What sudo opens stays in an agent of its own, which serves no other request and ends with this one.
        key = secrets.token_hex() if selection.sudo else node.node_id
        link = await self._ready(key, node, selection)
        link.users += 1
        try:
            yield link
        except ray.exceptions.RayError as error:
            if not isinstance(error, ray.exceptions.RayTaskError):
                self.drop(key, link)
            raise AgentFailed(_last_line(error)) from None
        finally:
            link.users -= 1
            link.last_used = time.monotonic()
            if selection.sudo:
                self.drop(key, link)

    def drop(self, node_id: str, link: AgentLink) -> None:
        if self._links.get(node_id) is link:
            self._links.pop(node_id).kill()

    def drop_idle(self, idle_seconds: float = IDLE_SECONDS) -> None:
        for node_id, link in list(self._links.items()):
            if not link.users and time.monotonic() - link.last_used >= idle_seconds:
                self.drop(node_id, link)

    async def _ready(self, key: str, node: NodeRecord, selection: protocol.Selection) -> AgentLink:
        while True:
            if key not in self._links:
                self._links[key] = self.link_type(node)
            link = self._links[key]
            is_old = link.has_answered
            link.users += 1
            try:
                await asyncio.wait_for(link.ready(selection), _ANSWER_SECONDS if is_old else _START_SECONDS)
            except (ray.exceptions.RayError, asyncio.TimeoutError) as error:
                self.drop(key, link)
                if not is_old:  # an old one may have died or frozen while idle, which costs nobody anything
                    raise AgentFailed(_last_line(error) or "it did not start in time") from None
            else:
                link.has_answered = True
                return link
            finally:
                link.users -= 1
                link.last_used = time.monotonic()


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2].strip()[:500]
