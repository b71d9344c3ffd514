"""The watch's round, which has no end. It holds an agent on each node that has work, and on no other."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from coordinator.head.history.stretch import floor_to
from coordinator.head.rounds.crew import READY_SECONDS, Crew, Seat
from coordinator.head.rounds.intake import take_batch
from coordinator.head.rounds.nodes import Do, Gap, Instruction, State
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.finder import ask_ray
from coordinator.head.targets.plan import Plan
from coordinator.head.targets.whereabouts import Watch
from coordinator.head.watch.reel import Reel
from coordinator.request.errors import Unavailable
from rayflame_workers.protocol import SLOT_SECONDS, BatchUnpacker, SampleBatch, Selection

CPU_BUDGET = 0.2  # cores on each node
_POLL_SECONDS = 1.0
_RETRY_SECONDS = 30.0  # for a node that the round has given up on
# A new stream is told the time again, so a node whose clock drifts stays in step.
_STREAM_SECONDS = 300.0


class Patrol(Crew):
    def __init__(self, shop: Workshop, interval: float, job_id: str | None) -> None:
        plan = Plan("watch", Selection(job_id), interval, None, cpu_budget=CPU_BUDGET)
        super().__init__(shop, shop.book.request(plan)[0], plan.selection)
        self.reel = Reel(interval)
        self.opened = asyncio.Event()
        self._watch = Watch(shop.cluster, plan, shop.clock)
        self._origin = 0.0  # the window's start, in epoch seconds

    async def run(self) -> None:
        shop, nodes = self._shop, self.nodes
        try:
            await self._poll()
            self._spawn(self._keep_polling())
            await self._until(
                lambda: shop.book.is_closed(self.round) or not nodes.count(State.STARTING),
                shop.clock() + READY_SECONDS,
            )
            await asyncio.sleep(-shop.epoch() % SLOT_SECONDS)  # so that its slots are those of the store
            shop.book.open(self.round)
            self.reel.open(self._opened_at())
            self._do(nodes.open(shop.clock()))
            self.opened.set()
            await self._until(partial(shop.book.is_closed, self.round))
            self._do(nodes.close(early=True))
            await self._until(lambda: nodes.is_over)
        finally:
            self._let_go()
            shop.book.finish(self.round)

    def stop(self) -> None:
        self._shop.book.stop(self.round)
        self._wake.set()

    def _opened_at(self) -> float:
        """It follows the head's wall clock when that is set, or drifts from the one that times rounds."""
        opened = self._shop.epoch() - (self._shop.clock() - (self.round.opened or 0.0))
        if abs(opened - self._origin) > SLOT_SECONDS:
            self._origin = floor_to(opened + SLOT_SECONDS / 2, SLOT_SECONDS)
        return self._origin

    async def _keep_polling(self) -> None:
        clock, nodes = self._shop.clock, self.nodes
        retried = renewed = clock()
        pause = _POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            began = clock()
            if began - retried > _RETRY_SECONDS:
                retried = began
                for node_id in {*nodes.read, *nodes.gaps}:
                    nodes.forget(node_id)
                self.round.silent.clear()
            if began - renewed > _STREAM_SECONDS:
                renewed = began
                self._do(nodes.widen())
            await self._poll()
            pause = min(max(_POLL_SECONDS, 10 * (clock() - began)), 10.0)

    async def _poll(self) -> None:
        nodes, reel = self.nodes, self.reel
        with suppress(Unavailable):  # the agents go on without the GCS
            self.where = await ask_ray(self._watch.poll_for_work, nodes.delivering() | nodes.expected())
            reel.hosts, reel.jobs = self.where.nodes, await ask_ray(self._shop.cluster.jobs)
            self._do(nodes.want(self.where.wanted, self._shop.clock()))
            reel.keep_only(self.where.wanted, self._shop.epoch())

    def _do(self, instructions: Iterable[Instruction]) -> None:
        instructions, now = list(instructions), self._shop.epoch()
        for do, node_id in instructions:
            if do is Do.START:
                self.reel.miss(node_id, "late_agent", now)
            elif do is Do.SAMPLE:
                self.reel.listen(node_id, now)
            elif do is Do.RELEASE:
                self.reel.leave(node_id)
        super()._do(instructions)

    def _fail(self, node_id: str, gap: Gap) -> None:
        self.reel.miss(node_id, gap.cause, self._shop.epoch())
        super()._fail(node_id, gap)

    async def _take(self, seat: Seat, unpacker: BatchUnpacker, packed: bytes) -> bool:
        opened, arrived = self._opened_at(), self._shop.epoch()

        def merge(batch: SampleBatch, _: float) -> bool:
            self.reel.add(batch, opened, arrived)
            # A thread that a task has left behind in a free worker must not hold the node.
            works = (part.track.work for part in batch.tracks)
            return any(work.task_id or work.actor_id or work.kind == "driver" for work in works)

        receipt = await take_batch(self._shop, unpacker, packed, merge)
        if receipt is None:
            return False
        if receipt.final:
            seat.stream = ""
        self._do(self.nodes.batch(*receipt, self._shop.clock()))
        return receipt.final
