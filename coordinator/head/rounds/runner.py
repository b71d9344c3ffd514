"""One request's round: it follows the target, opens and closes the window, and has the profile drawn."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from coordinator.head.rounds.book import Round
from coordinator.head.rounds.conclusion import Conclusion
from coordinator.head.rounds.crew import READY_SECONDS, Crew, Seat
from coordinator.head.rounds.intake import Intake
from coordinator.head.rounds.nodes import Instruction, State
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.finder import ask_ray
from coordinator.head.targets.whereabouts import Watch
from coordinator.profile.model import ProfileData
from coordinator.request.errors import Unavailable
from rayflame_workers import protocol

_POLL_SECONDS = 0.2
_FIRST_BATCH_SECONDS = 0.3  # shows early what the target waits for
_READ_AHEAD_SECONDS = 6.0  # before the window closes


class Runner(Crew):
    def __init__(self, shop: Workshop, round_: Round) -> None:
        self.confirmed = asyncio.Event()  # the target exists
        self.opened = asyncio.Event()
        self.data = ProfileData(round_.id, round_.plan.title, shop.epoch(), 0.0, round_.plan.interval)
        self.intake = Intake(shop, round_.plan, self.data)
        super().__init__(shop, round_, self.intake.selection)
        self._watch = Watch(shop.cluster, round_.plan, shop.clock)
        self._conclusion = Conclusion(shop, round_, self.intake, self._watch)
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

    def _is_ready(self) -> bool:
        is_found = self.confirmed.is_set() or self.nodes.held
        return self._stopped or bool(is_found and not self.nodes.count(State.STARTING))

    def _tick(self) -> None:
        super()._tick()
        shop = self._shop
        if self.round.closes - shop.clock() < _READ_AHEAD_SECONDS and not shop.book.is_closed(self.round):
            self._conclusion.read_ahead()

    def _do(self, instructions: Iterable[Instruction]) -> None:
        super()._do(instructions)
        if self.nodes.is_over or (not self.opened.is_set() and self._is_ready()):
            self._wake.set()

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

    def _as_of_now(self, request: protocol.SampleRequest) -> protocol.SampleRequest:
        first_batch = _FIRST_BATCH_SECONDS if self.intake.may_widen(self.nodes.held) else None
        return super()._as_of_now(request)._replace(first_batch=first_batch)

    async def _take(self, seat: Seat, unpacker: protocol.BatchUnpacker, packed: bytes) -> bool:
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
