"""The watch as callers see it: on or off, its past, and its incidents."""

from __future__ import annotations

import asyncio
import logging
import math
from contextlib import suppress
from typing import Any

from coordinator.head.history import timeline
from coordinator.head.history.database import StoreError
from coordinator.head.history.library import Library
from coordinator.head.history.look_back import clock_time, look_back
from coordinator.head.rounds.crew import READY_SECONDS
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.finder import ask_ray
from coordinator.head.targets.jobs import find_job
from coordinator.head.watch.incidents import Incident
from coordinator.head.watch.keeper import Keeper
from coordinator.head.watch.notify import Notifier
from coordinator.head.watch.patrol import Patrol
from coordinator.head.watch.sentry import Sentry
from coordinator.head.watch.shift import Shift
from coordinator.remote.orders import Orders, read_orders, write_orders
from coordinator.report.profile import Profile
from coordinator.request.errors import ProfilerError, TargetNotFound, Unavailable
from coordinator.request.watching import Range, Target, WatchRequest
from rayflame_workers.protocol import SLOT_SECONDS, Problem

Json = dict[str, Any]
_RETRY_SECONDS = 2.0
_CATCH_UP_SECONDS = 5.0
_MOST_NAMED = 5  # incidents, in a look back
_logger = logging.getLogger(__name__)


class Watcher:
    def __init__(self, shop: Workshop, library: Library, keeper: Keeper) -> None:
        self.notifier = Notifier(shop.clock)
        self._shop = shop
        self._library = library
        self._keeper = keeper
        self._sentry = Sentry(shop, library, self._report)
        self._orders: Orders | None = None
        self._shift: Shift | None = None
        self._fault: Problem | None = None
        self._duty: asyncio.Task[None] | None = None
        self._chores: list[asyncio.Task[None]] = []
        self._changing = asyncio.Lock()
        self._resuming = asyncio.create_task(self._resume())

    @property
    def is_on(self) -> bool:
        return self._orders is not None

    @property
    def open_incidents(self) -> list[Incident]:
        return self._sentry.open

    async def watch(self, request: WatchRequest) -> Json:
        cluster = self._shop.cluster
        job_id = request.job_id and find_job(request.job_id, await ask_ray(cluster.jobs))
        await self._resumed()
        async with self._changing:
            before = self._orders
            notify = request.notify if request.notify is not None else before.notify if before else ""
            orders = Orders(request.interval, job_id, before.since if before else self._shop.epoch(), notify)
            await ask_ray(write_orders, cluster, orders)
            if before and (before.interval, before.job_id) != (orders.interval, orders.job_id):
                await self._end_duty()
            self._obey(orders)
            deadline = self._shop.clock() + READY_SECONDS
            while not (self._shift and self._shift.patrol.opened.is_set()) and self._shop.clock() < deadline:
                await asyncio.sleep(0.05)
        return await self.status()

    async def unwatch(self) -> Json:
        await self._resumed()
        async with self._changing:
            await ask_ray(write_orders, self._shop.cluster, None)
            await self._stand_down()
        return await self.status()

    async def shut_down(self) -> None:
        """The watch ends for good, as it does not when the coordinator is killed."""
        self._resuming.cancel()
        async with self._changing:
            with suppress(Unavailable):
                await ask_ray(write_orders, self._shop.cluster, None)
            await self._stand_down()

    async def status(self) -> Json:
        await self._resumed()
        orders, store, oldest = self._orders, self._keeper.store, None
        problems = [*self._keeper.problems(), self.notifier.problem, self._fault]
        try:
            oldest = (await asyncio.to_thread(store.extent))[0]
        except StoreError as error:
            problems += [] if self._keeper.problems() else [Problem("not_saved", str(error))]
        if self._shift:
            problems += [self._shift.problem, *self._shift.patrol.reel.standing_problems()]
        return {
            "watching": orders is not None,
            **{name: getattr(orders, name, None) for name in ("interval", "job_id", "since")},
            "notifies": bool(orders and orders.notify),
            "stored_bytes": store.database.size,
            "oldest": oldest,
            "problems": [each._asdict() for each in problems if each],
        }

    async def look_back(self, span: Range, target: Target) -> Profile:
        since, until = span.at(self._shop.epoch())
        # A range that ends "now" takes what has arrived. One that names its end gets all up to that.
        await self._catch_up(until if span.until > 0 else since + 1.0)
        store, numbering, until = self._keeper.store, self._shop.numbering, self._heard_until(since, until)
        try:
            with self._shop.durations.timed("look_back"):
                data = await self._library.as_reader(
                    lambda: look_back(store, since, until, target, numbering)
                )
        except TargetNotFound as error:
            raise TargetNotFound(
                " ".join([str(error), *(p.message for p in self._keeper.problems())])
            ) from None
        profile = Profile._of(data)
        jobs = {vertex.job_id for vertex in profile.vertices.values()}
        incidents = await self._keeper.incidents(profile.started, profile.started + profile.seconds)
        profile.problems += [_as_problem(each) for each in incidents if each.job_id in jobs][:_MOST_NAMED]
        profile.problems += self._keeper.problems()
        await self._library.keep(profile)
        return profile

    async def incidents(self, span: Range | None = None) -> list[Json]:
        since, until = span.at(self._shop.epoch()) if span else (0.0, math.inf)
        return [each.as_json() for each in await self._keeper.incidents(since, until)]

    async def timeline(self, span: Range, points: int) -> Json:
        since, until = span.at(self._shop.epoch())
        await self._catch_up(0.0)
        store, until = self._keeper.store, self._heard_until(since, until)
        drawn = await asyncio.to_thread(
            lambda: timeline.draw(store.outlines(since, until), since, until, points)
        )
        return drawn | {"incidents": await self.incidents(span), "watch": await self.status()}

    def _heard_until(self, since: float, until: float) -> float:
        """What comes later is on its way, and no gap."""
        horizon = self._shift and self._shift.patrol.reel.horizon
        return min(until, max(horizon, since + SLOT_SECONDS)) if horizon else until

    async def _resumed(self) -> None:
        await asyncio.wait([self._resuming], timeout=_CATCH_UP_SECONDS)

    async def _catch_up(self, moment: float) -> None:
        """Has what was sampled up to then stored."""
        await self._resumed()
        deadline = self._shop.clock() + _CATCH_UP_SECONDS
        while shift := self._shift:
            shift.seal()
            if (shift.patrol.reel.horizon or math.inf) >= moment or self._shop.clock() > deadline:
                break
            await asyncio.sleep(0.25)
        await asyncio.shield(self._keeper.flush())

    async def _resume(self) -> None:
        while True:
            try:
                orders = await ask_ray(read_orders, self._shop.cluster)
                break
            except Unavailable:
                await asyncio.sleep(_RETRY_SECONDS)
        async with self._changing:
            with suppress(StoreError):
                if orders:
                    known = await self._keeper.incidents(self._shop.epoch(), math.inf)
                    self._sentry.open += [each for each in known if each.ended is None]
                else:
                    await asyncio.to_thread(self._keeper.prune)
            if orders and not self._orders:
                self._obey(orders)

    def _obey(self, orders: Orders) -> None:
        self._orders = orders
        if self.notifier.url != orders.notify:
            self.notifier.url, self.notifier.problem = orders.notify, None
        self._duty = self._duty or asyncio.create_task(self._serve(orders))
        chores = (self._keeper.keep_writing, self._keeper.keep_tidy, self.notifier.run)
        self._chores = self._chores or [asyncio.create_task(chore()) for chore in chores]

    async def _serve(self, orders: Orders) -> None:
        while True:
            try:
                patrol = Patrol(self._shop, orders.interval, orders.job_id)
                self._shift = Shift(self._shop, patrol, self._keeper, self._sentry)
                await self._shift.run()
                return
            except Exception as error:
                if not isinstance(error, ProfilerError):  # as for too many rounds
                    _logger.exception("The watch's round failed")
                self._fault = Problem(
                    "watch_failed", f"The watch's round failed, and is begun again: {error!r}"
                )
            finally:
                self._shift = None
            await asyncio.sleep(_RETRY_SECONDS)

    async def _end_duty(self) -> None:
        duty, self._duty = self._duty, None
        if duty and self._shift:
            self._shift.patrol.stop()
            await asyncio.wait([duty], timeout=READY_SECONDS)
        if duty:
            duty.cancel()
            await asyncio.wait([duty])

    async def _stand_down(self) -> None:
        await self._end_duty()
        sentry, self._orders, self._fault = self._sentry, None, None
        self.notifier.url, self.notifier.problem = "", None
        for task in (tasks := [*self._chores, *sentry.inquiries.values()]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for incident in list(sentry.open):
            sentry.end(incident)
        self._sentry, self._chores = Sentry(self._shop, self._library, self._report), []
        await asyncio.shield(self._keeper.flush())

    def _report(self, incident: Incident, is_news: bool) -> None:
        self._keeper.note(incident)
        if is_news:
            self.notifier.tell(incident)


def _as_problem(incident: Incident) -> Problem:
    message = f"At {clock_time(incident.started, '%T')} UTC, {incident.kind}: {incident.message}"
    return Problem("incident", f"{message} Its own profile is {incident.profile_id}.")
