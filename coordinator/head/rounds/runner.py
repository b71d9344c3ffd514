"""The I/O of one round: it tells the nodes' state machine what happens, and does what that says."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from coordinator.head.rounds.agents import AgentFailed, WatchedAgent
from coordinator.head.rounds.book import Round, batch_seconds
from coordinator.head.rounds.conclusion import Conclusion
from coordinator.head.rounds.intake import Intake
from coordinator.head.rounds.nodes import Do, Gap, Instruction, Nodes, State
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.finder import ask_ray
from coordinator.head.targets.whereabouts import Watch, Whereabouts
from coordinator.profile.model import ProfileData
from coordinator.request.errors import Unavailable
from rayflame_workers import protocol

READY_SECONDS = 15.0  # the longest wait for agents before the window opens without them
_POLL_SECONDS = 0.2
_TICK_SECONDS = 0.5
_FIRST_BATCH_SECONDS = 0.3  # shows early what the target waits for
_READ_AHEAD_SECONDS = 6.0  # before the window closes


@dataclass
class _Seat:
    """A node's hold on its agent."""

    task: asyncio.Task[None] = field(init=False)
    agent: WatchedAgent | None = None
    requests: asyncio.Queue[protocol.SampleRequest] = field(default_factory=asyncio.Queue)
    stream: str = ""  # the one in flight


class Runner:
    def __init__(self, shop: Workshop, round_: Round) -> None:
        self.round = round_
        self.confirmed = asyncio.Event()  # the target exists
        self.opened = asyncio.Event()
        self.data = ProfileData(round_.id, round_.plan.title, shop.epoch(), 0.0, round_.plan.interval)
        self.intake = Intake(shop, round_.plan, self.data)
        self.nodes = Nodes()
        self.where = Whereabouts({})
        self._shop = shop
        self._watch = Watch(shop.cluster, round_.plan, shop.clock)
        self._conclusion = Conclusion(shop, round_, self.intake, self._watch)
        self._selection = self.intake.selection
        self._seats: dict[str, _Seat] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._fault: BaseException | None = None
        self._wake = asyncio.Event()
        self._look_now = asyncio.Event()
        self._stopped = False

    async def run(self) -> ProfileData:
        shop, book, nodes = self._shop, self._shop.book, self.nodes
        try:
            with shop.durations.timed("fan_out"):
                await self._poll()
                self._spawn(self._keep_watching())
                await self._until(self._is_ready, shop.clock() + READY_SECONDS)
                book.open(self.round)
                self.data.started = shop.epoch()
                self.opened.set()
                self._conclusion.window_opens()
                self._do(nodes.open(shop.clock()))
            with shop.durations.timed("await_replies"):
                await self._until(partial(book.is_closed, self.round), self.round.closes)
                self.data.seconds = book.elapsed(self.round)
                self._conclusion.window_closes()
                self._do(nodes.close(early=self._stopped))
                await self._until(lambda: nodes.is_over and self.confirmed.is_set())
            self._let_go()
            with shop.durations.timed("conclude"):
                return await self._conclusion.draw(nodes.gaps, self.where.nodes)
        finally:
            self._let_go()
            self._conclusion.cancel()

    def stop(self) -> None:
        self._stopped = True
        self._shop.book.stop(self.round)
        self._wake.set()

    def peek(self) -> Callable[[], ProfileData]:
        """A function that builds the profile as it stands now, in any thread."""
        self.data.seconds = self._shop.book.elapsed(self.round)
        return partial(self._conclusion.interim, self.intake.merger.snapshot())

    def _let_go(self) -> None:
        self._do([Instruction(Do.RELEASE, node_id) for node_id in self._seats])
        for task in self._tasks:
            task.cancel()

    def _is_ready(self) -> bool:
        is_found = self.confirmed.is_set() or self.nodes.held
        return self._stopped or bool(is_found and not self.nodes.count(State.STARTING))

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
            self._do(self.nodes.fail(self.round.expired_nodes.pop(), gap))
        self._do(self.nodes.tick(shop.clock()))
        if self.round.closes - shop.clock() < _READ_AHEAD_SECONDS and not shop.book.is_closed(self.round):
            self._conclusion.read_ahead()

    def _do(self, instructions: Iterable[Instruction]) -> None:
        book = self._shop.book
        for do, node_id in instructions:
            if do is Do.START:
                seat = self._seats[node_id] = _Seat()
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
        if self.nodes.is_over or (not self.opened.is_set() and self._is_ready()):
            self._wake.set()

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

    async def _keep_watching(self) -> None:
        pause, clock = _POLL_SECONDS, self._shop.clock
        while True:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._look_now.wait(), pause)
            self._look_now.clear()
            if self.confirmed.is_set() and self._shop.book.is_closed(self.round):
                return
            began = clock()
            try:
                await self._poll()
            except Unavailable:  # the agents go on without the GCS, and so can a round with a known target
                if not self.confirmed.is_set():
                    raise
            took, slowest = clock() - began, 1.0 + len(self.where.nodes) / 500
            pause = slowest if self.where.is_settled else min(max(_POLL_SECONDS, 10 * took), slowest)
            pause = max(pause, 2 * took)

    async def _poll(self) -> None:
        self.where = where = await ask_ray(self._watch.poll, self.intake.sightings(self.nodes))
        if where.confirmed:
            self.confirmed.set()
        if where.ended:
            self.stop()
        if not self._shop.book.is_closed(self.round):
            self._do(self.nodes.want(where.wanted, self._shop.clock()))
        self._wake.set()

    async def _occupy(self, seat: _Seat, node_id: str) -> None:
        """Holds a node's agent and reads its streams, until it is cancelled or the agent fails."""
        shop = self._shop
        try:
            async with shop.agents.use(self.where.nodes[node_id], self._selection) as agent:
                seat.agent = agent
                self._do(self.nodes.agent_ready(node_id, shop.clock()))
                while True:
                    request = await seat.requests.get()
                    async with shop.intake:
                        await asyncio.sleep(0)  # a thousand requests in a row would hold up other calls
                    await agent.sample(
                        self._as_of_now(request), partial(self._take, seat, protocol.BatchUnpacker())
                    )
        except AgentFailed as error:
            self._do(self.nodes.fail(node_id, Gap(error.cause, str(error))))

    def _as_of_now(self, request: protocol.SampleRequest) -> protocol.SampleRequest:
        return request._replace(
            selection=self._selection,
            elapsed=self._shop.book.elapsed(self.round),
            batch_seconds=batch_seconds(self.nodes.held),
            first_batch=_FIRST_BATCH_SECONDS if self.intake.may_widen(self.nodes.held) else None,
        )

    async def _take(self, seat: _Seat, unpacker: protocol.BatchUnpacker, packed: bytes) -> bool:
        """Says whether the batch was its stream's last."""
        receipt = await self.intake.take(unpacker, packed)
        if receipt is None:
            return False
        if receipt.final:
            seat.stream = ""
        self._do(self.nodes.batch(*receipt, self._shop.clock()))
        if self.intake.selection != self._selection and not self._shop.book.is_closed(self.round):
            self._selection = self.intake.selection
            self._do(self.nodes.widen())
            self._look_now.set()
        return receipt.final
