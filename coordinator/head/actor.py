"""The coordinator actor: the calls that the Python API and the web actor make. The work is done elsewhere."""

from __future__ import annotations

import asyncio
import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import ray

from coordinator.head.doctor import examine
from coordinator.head.flink.route import FlinkRoute
from coordinator.head.history.database import Database
from coordinator.head.history.folder import History, default_folder
from coordinator.head.history.library import Flight, Library
from coordinator.head.history.store import Store
from coordinator.head.rounds import remarks
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets import lookup
from coordinator.head.targets.catalog import describe_targets
from coordinator.head.targets.finder import Finder, ask_ray
from coordinator.head.targets.plan import Plan
from coordinator.head.watch.keeper import Keeper
from coordinator.head.watch.watcher import Watcher
from coordinator.profile import file_format
from coordinator.remote import launch
from coordinator.remote.calls import CoordinatorCalls, Json, Query
from coordinator.remote.metrics import PublishedFigures, published_durations
from coordinator.remote.settings import Settings
from coordinator.request.errors import ProfilerError
from coordinator.request.limits import MAX_ROUNDS
from coordinator.request.messages import FlinkKey, Narrowing, ProfileCluster, Request
from coordinator.request.watching import Range, Target, WatchRequest
from rayflame_workers.ray_private import session
from rayflame_workers.ray_private.cluster import Cluster

_CHORE_SECONDS = 1.0
_REVIEW_SECONDS = 0.5
_NATIVE_DUMP_SECONDS = 2.0  # py-spy needs most of it to start
_DUMP_SECONDS = 0.05
_STORE_SHARE = 0.5  # of the history's size cap
_COLLECT_SECONDS = 60.0
_WHOLE = Narrowing()


class Head(CoordinatorCalls):
    """Reaches the cluster and the clock only through `shop`, so it also runs in a simulation."""

    def __init__(self, settings: Settings, shop: Workshop) -> None:
        self._settings = settings
        self._shop = shop
        folder = Path(settings.history) if settings.history else default_folder()
        max_bytes, max_seconds = settings.history_mb * 2**20, settings.history_days * 86400
        history = History(folder, max_bytes, max_seconds)
        history.prune()
        self._library = Library(shop, history)
        store = Store(Database(folder), shop.session, _STORE_SHARE * max_bytes, max_seconds)
        self._watcher = Watcher(shop, self._library, Keeper(store, history, shop.epoch))
        self._finder = Finder(shop.cluster, shop.durations, self._library.sample)
        self._flink = FlinkRoute(shop, self._library)
        self._chores = [asyncio.get_running_loop().create_task(self._review_agents())]

    async def hello(self) -> Settings:
        return self._settings

    async def begin(self, request: Request, narrowing: Narrowing = _WHOLE) -> str:
        flight = self._library.launch(await self._plan(request, narrowing))
        self._flink.follow(flight)
        return await _id_when(flight, flight.runner.confirmed)

    async def begin_recording(self, request: ProfileCluster) -> str:
        flight = self._library.launch((await self._plan(request, _WHOLE))._replace(max=None))
        return await _id_when(flight, flight.runner.opened)

    async def result(self, profile_id: str) -> bytes:
        profile = await self._library.finished(profile_id)
        return await asyncio.to_thread(file_format.encode, profile, 0)

    async def wait(self, profile_id: str) -> None:
        await self._library.finished(profile_id)

    async def dump(self, request: Request, query: Query, narrowing: Narrowing = _WHOLE) -> bytes:
        plan = await self._plan(request, narrowing)
        interval = _NATIVE_DUMP_SECONDS if plan.native else _DUMP_SECONDS
        profile = await self._library.dump(plan._replace(max=1, interval=interval, dump=True))
        return await asyncio.to_thread(query, profile)

    async def end(self, prefix: str, if_alone: bool = False) -> Json:
        profile_id = await self._library.find_id(prefix)
        if flight := self._library.flights.get(profile_id):
            round_ = flight.runner.round
            round_.waiters -= 1
            if not if_alone or round_.waiters <= 0:
                if round_.waiters > 0 and not self._shop.book.is_closed(round_):
                    flight.runner.intake.merger.note(remarks.STOPPED_FOR_ALL)
                flight.runner.stop()
                await asyncio.wait([flight.result])
        return await self._library.status(profile_id)

    async def status(self, prefix: str, details: bool = False) -> Json:
        profile_id = await self._library.find_id(prefix)
        status = await self._library.status(profile_id)
        return (
            status | await self._library.details(profile_id)
            if details and status["state"] == "done"
            else status
        )

    async def statuses(self) -> list[Json]:
        return await self._library.statuses()

    async def query(self, prefix: str, query: Query, baseline: str | None = None) -> bytes:
        library = self._library
        if baseline is not None:
            query = partial(query, baseline=await library.finished(await library.find_id(baseline)))
        with self._shop.durations.timed(f"build_{query.func.__name__}"):
            return await library.read(await library.find_id(prefix), query)

    async def watch(self, request: WatchRequest) -> Json:
        return await self._watcher.watch(request)

    async def unwatch(self) -> Json:
        return await self._watcher.unwatch()

    async def watch_status(self) -> Json:
        return await self._watcher.status()

    async def look_back(self, span: Range, target: Target = None) -> Json:
        return await self._library.status((await self._watcher.look_back(span, target)).id)

    async def timeline(self, span: Range, points: int) -> Json:
        return await self._watcher.timeline(span, points)

    async def incidents(self, span: Range | None = None) -> list[Json]:
        return await self._watcher.incidents(span)

    async def flink(self, key: FlinkKey, view: str, may_start: bool) -> bytes:
        return await self._flink.read(key, view, may_start)

    async def targets(self) -> Json:
        with self._shop.durations.timed("list_targets"):
            return await ask_ray(describe_targets, self._shop.cluster)

    async def doctor(self, sudo: bool = False) -> Json:
        return await examine(self._shop, sudo)

    async def find_process(self, pid: int, node: str) -> str:
        return await ask_ray(lookup.find_process, self._shop.cluster, pid, node)

    async def stats(self) -> Json:
        return {**self._levels(), **self._shop.book.counts, "operations": self._shop.durations.report()}

    async def shut_down(self) -> None:
        """Ends the pending rounds, which keep their samples, and refuses new ones."""
        for chore in self._chores:
            chore.cancel()
        self._shop.book.shut_down()
        flights = list(self._library.flights.values())
        for flight in flights:
            flight.runner.stop()
        await self._watcher.shut_down()
        if flights:
            await asyncio.wait([flight.result for flight in flights])
            await asyncio.sleep(0.5)  # the callers' answers are on their way
        self._shop.agents.review(idle_seconds=0.0)

    async def _plan(self, request: Request, narrowing: Narrowing) -> Plan:
        plan = await self._finder.plan(request)
        return plan._replace(selection=plan.selection._replace(**narrowing._asdict()))

    def _levels(self) -> dict[str, int]:
        book = self._shop.book
        return {
            "pending_requests": book.pending_count,
            "active_rounds": len(book.rounds),
            "agents": len(self._shop.agents),
        }

    async def _review_agents(self) -> None:
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            self._shop.agents.review()


class Coordinator(Head):
    """The head, with the care of its own process."""

    def __init__(self, settings: Settings) -> None:
        # Merging and reading run in other threads, and must not keep the event loop from the GIL for long.
        sys.setswitchinterval(0.0005)
        # A full collection of a large profile stalls all calls, so it waits until no round is in flight.
        gc.freeze()
        gc.set_threshold(10_000, 2, 1000)
        loop = asyncio.get_running_loop()
        # Each round may be waiting for Ray in a thread or two, which must leave some for other calls.
        loop.set_default_executor(ThreadPoolExecutor(3 * MAX_ROUNDS))
        super().__init__(settings, self._make_workshop())
        self._figures = PublishedFigures()
        self._chores.append(loop.create_task(self._do_chores()))

    def __repr__(self) -> str:
        return f"rayflame at {self._settings.url}"  # Ray's actor list shows this

    def _make_workshop(self) -> Workshop:
        cluster = Cluster(ray.get_runtime_context().gcs_address)
        return Workshop(cluster, published_durations(), session=session.name())

    async def _do_chores(self) -> None:
        shop, collected_after, collected_at = self._shop, 0, self._shop.clock()
        while True:
            await asyncio.sleep(_CHORE_SECONDS)
            is_due = self._watcher.is_on and shop.clock() - collected_at > _COLLECT_SECONDS
            if not self._library.flights and (is_due or shop.book.counts["rounds"] > collected_after):
                collected_after, collected_at = shop.book.counts["rounds"], shop.clock()
                gc.collect()
            self._figures.update(self._levels(), shop.book.counts)
            self._figures.update_incidents((each.kind, each.job_id) for each in self._watcher.open_incidents)
            with suppress(ProfilerError, ray.exceptions.RayError):
                if not await asyncio.to_thread(launch.find, launch.WEB):
                    await asyncio.to_thread(launch.ensure_web, self._settings)


async def _id_when(flight: Flight, event: asyncio.Event) -> str:
    waiting = asyncio.create_task(event.wait())
    await asyncio.wait([waiting, flight.result], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
    if flight.result.done():
        flight.result.result()  # raises if the target was not found
    return flight.runner.round.id
