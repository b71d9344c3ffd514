"""One unbroken run of the watch with one setting: its round, and the loops around that."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from coordinator.head.history.stretch import Stretch
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.finder import ask_ray
from coordinator.head.watch.keeper import Keeper
from coordinator.head.watch.lookouts import LossLookout, PendingLookout
from coordinator.head.watch.patrol import Patrol
from coordinator.head.watch.sentry import Sentry
from coordinator.request.errors import Unavailable
from rayflame_workers.protocol import Problem

_SEAL_SECONDS = 0.5
_REVIEW_SECONDS = 0.25
_LOOK_SECONDS = 2.0
_LONGEST_PAUSE_SECONDS = 60.0
_logger = logging.getLogger(__name__)


class Shift:
    def __init__(self, shop: Workshop, patrol: Patrol, keeper: Keeper, sentry: Sentry) -> None:
        self.patrol = patrol
        self.problem: Problem | None = None
        self._shop = shop
        self._keeper = keeper
        self._sentry = sentry
        self._losses = LossLookout(shop.cluster)
        self._pending = PendingLookout(shop.cluster, patrol.round.plan.selection.job_id)
        self._reviewed = 0.0
        self._unread: list[Stretch] = []  # since the last look for losses

    async def run(self) -> None:
        """Until its round is stopped. On a large cluster each loop slows down, to leave time to others."""
        loops = [
            asyncio.create_task(self._repeat(*each))
            for each in (
                (self._seal, _SEAL_SECONDS, 0),
                (self._review, _REVIEW_SECONDS, 2),
                (self._look_for_losses, _LOOK_SECONDS, 20),
                (self._look_at_pending, _LOOK_SECONDS, 20),
            )
        ]
        try:
            await self.patrol.run()
        finally:
            for loop in loops:
                loop.cancel()
            self.seal()

    def seal(self) -> None:
        if stretch := self.patrol.reel.seal(self._shop.epoch()):
            self._keeper.add(stretch)
            self._sentry.add(stretch)
            self._unread.append(stretch)

    async def _repeat(
        self, step: Callable[[], Awaitable[None]], seconds: float, times_as_long: float
    ) -> None:
        clock = self._shop.clock
        await self.patrol.opened.wait()
        while True:
            began = clock()
            try:
                with suppress(Unavailable):  # Ray will be asked again
                    await step()
            except Exception as error:  # a job that breaks the analysis must not cost the samples
                _logger.exception("A step of the watch failed")
                message = f"A step of the watch failed ({error!r}), so an incident may have been missed."
                self.problem = Problem("watch_failed", f"{message} The coordinator's log has more.")
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS / 6)
            await asyncio.sleep(min(max(seconds, times_as_long * (clock() - began)), _LONGEST_PAUSE_SECONDS))

    async def _seal(self) -> None:
        self.seal()

    async def _review(self) -> None:
        if (horizon := self.patrol.reel.horizon or 0.0) != self._reviewed:
            self._reviewed = horizon
            await self._sentry.review(horizon)

    async def _look_for_losses(self) -> None:
        unread, self._unread = self._unread, []
        for loss in await ask_ray(self._losses.poll, unread, self._shop.epoch()):
            self.patrol.reel.lose(loss)

    async def _look_at_pending(self) -> None:
        self.patrol.reel.pending = await ask_ray(self._pending.poll, self._shop.epoch())
