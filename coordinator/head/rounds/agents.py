"""The agents: one per node, started on demand and ended when idle, so that idle nodes can scale down.

Only the pool replaces an agent, and only for the agent's own fault: it has died, or it owes answers and has
given none to any round for as long as a lease lasts. A round that misses its batches gives up its own stream.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from coordinator.head.rounds.attention import Attention
from coordinator.head.rounds.book import LEASE_SECONDS
from coordinator.request.limits import MAX_ROUNDS
from rayflame_workers import protocol
from rayflame_workers.agent import Agent
from rayflame_workers.ray_private.records import NodeRecord
from rayflame_workers.sampling.diagnosis import Diagnosis

IDLE_SECONDS = 10.0
_START_SECONDS = 60.0
_LOOK_SECONDS = 0.5


class AgentFailed(Exception):
    """An agent did not start, died or raised."""

    cause = "agent_lost"


class AgentSilent(AgentFailed):
    """An agent was ended for its silence."""

    cause = "no_answer"


class AgentRefused(AgentFailed):
    """The node takes no new actor."""

    cause = "refused"


@cache
def _agent_class() -> Any:
    """Made once, since Ray exports each one to the cluster."""
    return ray.remote(Agent)


class AgentLink:
    """The calls to one agent's actor."""

    def __init__(self, node: NodeRecord) -> None:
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
            del batch  # or Ray keeps it until the next one comes, for every node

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


class WatchedAgent:
    """An agent, and for how long it has owed an answer."""

    def __init__(self, link: AgentLink, attention: Attention) -> None:
        self.link = link
        self.users = 0
        self.last_used = 0.0
        self.has_answered = False
        self.was_silent = False
        self._attention = attention
        self._calls = self._streams = 0
        self._owed_since: float | None = None  # stays set when a caller gives up

    @property
    def is_silent(self) -> bool:
        if self._owed_since is None or self._attention.is_behind:
            return False
        return self._attention() - self._owed_since > (LEASE_SECONDS if self.has_answered else _START_SECONDS)

    async def ready(self, selection: protocol.Selection) -> None:
        self._calls += 1
        self._owe()
        try:
            await self.link.ready(selection)
        finally:
            self._calls -= 1
        self.has_answered = True
        if not self._streams:  # an answer to this does not show that the agent still samples
            self._hear()

    async def sample(self, request: protocol.SampleRequest, take: Callable[[bytes], Awaitable[bool]]) -> None:
        """Gives each batch to `take`, until that says that it was the last."""
        self._streams += 1
        self._owe()
        try:
            async for packed in self.link.sample(protocol.pack_value(request)):
                self._hear()
                if await take(packed):
                    break
                del packed
            else:
                raise AgentFailed("its stream ended before its last batch")
        finally:
            self._streams -= 1
        self._hear()

    async def diagnose(self) -> Diagnosis:
        return await self.link.diagnose()

    def _owe(self) -> None:
        if self._owed_since is None:
            self._owed_since = self._attention()

    def _hear(self) -> None:
        self._owed_since = self._attention() if self._calls or self._streams else None


class AgentPool:
    def __init__(
        self,
        clock: Callable[[], float],
        attention: Attention,
        connect: Callable[[NodeRecord], AgentLink] = AgentLink,
    ) -> None:
        self._clock = clock
        self._attention = attention
        self._connect = connect
        self._agents: dict[str, WatchedAgent] = {}

    def __len__(self) -> int:
        return len(self._agents)

    @asynccontextmanager
    async def use(self, node: NodeRecord, selection: protocol.Selection) -> AsyncIterator[WatchedAgent]:
        """A ready agent. One that has died is dropped, so that the next use starts a new one."""
        # What sudo opens stays in an agent of its own, which serves no other request and ends with this one.
        key = secrets.token_hex() if selection.sudo else node.node_id
        while True:
            if key not in self._agents:
                self._agents[key] = WatchedAgent(self._connect(node), self._attention)
            agent = self._agents[key]
            may_replace = agent.has_answered  # it may have died or frozen while idle, which costs nothing
            agent.users += 1
            try:
                await self._ready(agent, selection)
                may_replace = False
                yield agent
                return
            except (ray.exceptions.RayError, AgentSilent) as error:
                has_raised = isinstance(error, ray.exceptions.RayTaskError)
                if may_replace or not (has_raised and agent.has_answered):
                    self._drop(key, agent)
                if not may_replace:
                    raise _failure(agent, error) from None
            finally:
                agent.users -= 1
                agent.last_used = self._clock()
                if selection.sudo:
                    self._drop(key, agent)

    def review(self, idle_seconds: float = IDLE_SECONDS) -> None:
        """Ends the agents that are silent or idle. Call it every half second or so."""
        for key, agent in list(self._agents.items()):
            agent.was_silent = agent.is_silent
            if agent.was_silent or (not agent.users and self._clock() - agent.last_used >= idle_seconds):
                self._drop(key, agent)

    def _drop(self, key: str, agent: WatchedAgent) -> None:
        if self._agents.get(key) is agent:
            self._agents.pop(key).link.kill()

    async def _ready(self, agent: WatchedAgent, selection: protocol.Selection) -> None:
        call = asyncio.create_task(agent.ready(selection))
        try:
            # Ray may never fail a call to a node that is cut off.
            while not (await asyncio.wait([call], timeout=_LOOK_SECONDS))[0]:
                if agent.was_silent:
                    raise AgentSilent
            call.result()
        finally:
            call.cancel()


def _failure(agent: WatchedAgent, error: Exception) -> AgentFailed:
    if agent.was_silent:
        return AgentSilent("it gave no answer in time" if agent.has_answered else "it did not start in time")
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return AgentFailed("Ray killed it because the node was running out of memory")
    kind = AgentRefused if isinstance(error, ray.exceptions.ActorUnschedulableError) else AgentFailed
    return kind(str(error).strip().rpartition("\n")[2].strip()[:500])
