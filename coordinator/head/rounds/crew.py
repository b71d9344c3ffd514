"""A round's agents: it tells the nodes' state machine what happens to them, and does what that says."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from coordinator.head.rounds.agents import AgentFailed, WatchedAgent
from coordinator.head.rounds.book import Round, batch_seconds
from coordinator.head.rounds.nodes import Do, Gap, Instruction, Nodes
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.whereabouts import Whereabouts
from rayflame_workers import protocol

READY_SECONDS = 15.0  # the longest wait for agents before the window opens without them
_TICK_SECONDS = 0.5


@dataclass
class Seat:
    """A node's hold on its agent."""

    task: asyncio.Task[None] = field(init=False)
    agent: WatchedAgent | None = None
    requests: asyncio.Queue[protocol.SampleRequest] = field(default_factory=asyncio.Queue)
    stream: str = ""  # the one in flight


class Crew(ABC):
    def __init__(self, shop: Workshop, round_: Round, selection: protocol.Selection) -> None:
        self.round = round_
        self.nodes = Nodes()
        self.where = Whereabouts({})
        self._shop = shop
        self._selection = selection
        self._seats: dict[str, Seat] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._fault: BaseException | None = None
        self._wake = asyncio.Event()

    @abstractmethod
    async def _take(self, seat: Seat, unpacker: protocol.BatchUnpacker, packed: bytes) -> bool:
        """Says whether the batch was its stream's last."""

    def _let_go(self) -> None:
        self._do([Instruction(Do.RELEASE, node_id) for node_id in self._seats])
        for task in self._tasks:
            task.cancel()

    async def _until(self, is_met: Callable[[], bool], deadline: float = float("inf")) -> None:
        shop = self._shop
        while True:
            self._wake.clear()
            self._tick()
            if self._fault:
                raise self._fault
            left = deadline - shop.clock()
            if is_met() or left <= 0:
                return
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._wake.wait(), min(left, _TICK_SECONDS))

    def _tick(self) -> None:
        shop = self._shop
        shop.book.expire()
        while self.round.expired_nodes:
            gap = Gap("no_answer", "it gave no answer in time")
            if shop.attention.is_behind:
                gap = Gap("coordinator_behind", "the coordinator could not take its batches in time")
            self._fail(self.round.expired_nodes.pop(), gap)
        self._do(self.nodes.tick(shop.clock()))

    def _fail(self, node_id: str, gap: Gap) -> None:
        self._do(self.nodes.fail(node_id, gap))

    def _do(self, instructions: Iterable[Instruction]) -> None:
        book = self._shop.book
        for do, node_id in instructions:
            if do is Do.START:
                seat = self._seats[node_id] = Seat()
                seat.task = self._spawn(self._occupy(seat, node_id))
                continue
            seat = self._seats[node_id]
            if do is Do.SAMPLE:
                request = book.dispatch(self.round, node_id, self.where.wanted.get(node_id, ()))
                seat.stream = request.stream
                seat.requests.put_nowait(request)
            elif seat.agent and seat.stream:
                seat.agent.link.finish(seat.stream)
            if do is Do.RELEASE:
                book.lose(self.round, node_id)
                self._seats.pop(node_id).task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and task.exception():
                self._fault = task.exception()
                self._wake.set()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)
        return task

    async def _occupy(self, seat: Seat, node_id: str) -> None:
        """Holds a node's agent and reads its streams, until it is cancelled or the agent fails."""
        shop = self._shop
        try:
            async with shop.agents.use(self.where.nodes[node_id], self._selection) as agent:
                seat.agent = agent
                self._do(self.nodes.agent_ready(node_id, shop.clock()))
                for streams in count():
                    request = (await seat.requests.get())._replace(resumes=streams > 0)
                    async with shop.intake:
                        await asyncio.sleep(0)  # a thousand requests in a row would hold up other calls
                    await agent.sample(
                        self._as_of_now(request), partial(self._take, seat, protocol.BatchUnpacker())
                    )
        except AgentFailed as error:
            self._fail(node_id, Gap(error.cause, str(error)))

    def _as_of_now(self, request: protocol.SampleRequest) -> protocol.SampleRequest:
        return request._replace(
            selection=self._selection,
            elapsed=self._shop.book.elapsed(self.round),
            batch_seconds=batch_seconds(self.nodes.held),
        )
