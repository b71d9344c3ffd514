"""Drives one round: brings agents to where the target runs, and merges what they send."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from coordinator.head.rounds.agents import AgentFailed, AgentLink
from coordinator.head.rounds.book import Round, batch_seconds
from coordinator.head.rounds.conclusion import Aftermath, conclude
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.whereabouts import Watch, Whereabouts
from coordinator.profile.merge import Merger
from coordinator.profile.model import ProfileData
from coordinator.request.errors import Unavailable
from rayflame_workers import protocol
from rayflame_workers.ray_private.cluster import NoAnswer
from rayflame_workers.ray_private.records import NodeRecord

READY_SECONDS = 15.0  # the longest wait for agents before the window opens without them
_UNWANTED_SECONDS = 20.0  # then a node leaves a long round, so that it can scale down
_POLL_SECONDS = 0.2
_LATE_SECONDS = 0.5
_TRIES_PER_NODE = 3
_T = TypeVar("_T")


class Runner:
    def __init__(self, shop: Workshop, round_: Round) -> None:
        self.round = round_
        self.samples = 0
        self.confirmed = asyncio.Event()  # the target exists
        self.opened = asyncio.Event()
        self.data = ProfileData(round_.id, round_.plan.title, time.time(), 0.0, round_.plan.interval)
        self._shop = shop
        self._merger = Merger(self.data)
        self._watch = Watch(shop.cluster, round_.plan, time.monotonic)
        self._aftermath = Aftermath()
        self._where = Whereabouts({})
        self._wake = asyncio.Event()
        self._followers: dict[str, asyncio.Task[None]] = {}
        self._links: dict[str, AgentLink] = {}  # of the nodes whose agent is ready
        self._wanted_at: dict[str, float] = {}
        self._delivering: set[str] = set()
        self._tries: Counter[str] = Counter()
        self._told_to_finish: set[str] = set()
        self._merges: set[asyncio.Future[None]] = set()
        self._stopped = False

    async def run(self) -> ProfileData:
        shop, book = self._shop, self._shop.book
        watching = None
        try:
            with shop.durations.timed("fan_out"):
                await self._poll()
                watching = asyncio.create_task(self._keep_watching())
                await self._until(self._is_ready, watching, READY_SECONDS)
                book.open(self.round)
                self.data.started = time.time()
                self.opened.set()
                await asyncio.sleep(0)  # the ready nodes send their requests
            with shop.durations.timed("await_replies"):
                await self._until(lambda: book.is_complete(self.round) and self.confirmed.is_set(), watching)
                self.data.seconds = book.elapsed(self.round)
                for node_id in self._followers.keys() - self._aftermath.dispatched - self._links.keys():
                    if not self._stopped:
                        self._aftermath.failures[node_id] = (
                            "late_agent",
                            "it had not started when the window closed",
                        )
                await asyncio.gather(*self._merges)
        finally:
            self._stopped = True
            self._finish_streams()
            for task in filter(None, [watching, *self._followers.values()]):
                task.cancel()
            for node_id in list(self.round.streams):
                book.lose(self.round, node_id)
        self._aftermath.silent = self.round.silent
        with shop.durations.timed("conclude"):
            return await conclude(shop, self.round.plan, self._merger, self._watch, self._aftermath)

    def stop(self) -> None:
        self._stopped = True
        self._shop.book.stop(self.round)
        self._wake.set()

    async def peek(self, read: Callable[[ProfileData], _T]) -> _T:
        """Reads the profile as it stands."""
        self.data.seconds = self._shop.book.elapsed(self.round)
        numbering, is_whole = self._shop.numbering, self.round.plan.covers_whole_vertices

        def look() -> _T:
            profile = self._merger.snapshot().profile()
            for vertex in profile.vertices.values():
                numbering.number(vertex, numbering.absent(vertex) if is_whole else ())
                vertex.subtasks.sort(key=lambda subtask: subtask.index)
            return read(profile)

        return await asyncio.to_thread(look)

    def _is_ready(self) -> bool:
        if self._stopped or self._where.ended:
            return True
        return self._followers.keys() <= self._links.keys()

    async def _until(
        self, is_met: Callable[[], bool], watching: asyncio.Task[None], seconds: float = 1e9
    ) -> None:
        deadline = time.monotonic() + seconds
        while True:
            self._wake.clear()
            met = is_met()
            self._drop_silent_agents()
            self._finish_streams()
            if watching.done():
                watching.result()
            if met or time.monotonic() >= deadline:
                return
            until_closed = self.round.closes - time.monotonic()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(
                    self._wake.wait(), until_closed if 0 < until_closed < _LATE_SECONDS else _LATE_SECONDS
                )

    async def _keep_watching(self) -> None:
        pause = _POLL_SECONDS
        while True:
            await asyncio.sleep(pause)
            began = time.monotonic()
            try:
                await self._poll()
            except Unavailable:  # the agents go on without the GCS, and so can a round with a known target
                if not self.confirmed.is_set():
                    raise
            slowest = 1.0 + len(self._where.nodes) / 500
            pause = min(max(_POLL_SECONDS, 10 * (time.monotonic() - began)), slowest)
            if self._where.is_settled:
                pause = slowest

    async def _poll(self) -> None:
        try:
            self._where = where = await asyncio.to_thread(self._watch.poll, set(self._delivering))
        except NoAnswer as error:
            raise Unavailable(str(error)) from None
        if where.confirmed:
            self.confirmed.set()
        if where.ended:
            self.stop()
        self._wanted_at.update(dict.fromkeys(where.wanted, time.monotonic()))
        if not self._shop.book.is_closed(self.round):
            for node_id in where.wanted.keys() - self._followers.keys():
                if self._tries[node_id] < _TRIES_PER_NODE:
                    self._followers[node_id] = asyncio.create_task(self._follow(where.nodes[node_id]))
        self._wake.set()

    async def _follow(self, node: NodeRecord) -> None:
        """One stream of one node, from the start of its agent to its last batch."""
        book, node_id = self._shop.book, node.node_id
        try:
            waited_from = book.elapsed(self.round)
            async with self._shop.agents.use(node, self.round.plan.selection) as link:
                self._links[node_id], ready_at = link, book.elapsed(self.round)
                self._wake.set()
                await self.opened.wait()
                if self._stopped or (book.is_closed(self.round) and ready_at > _LATE_SECONDS):
                    return
                request = book.dispatch(self.round, node_id, self._where.wanted.get(node_id, ()))
                self._aftermath.dispatched.add(node_id)
                if ready_at - waited_from > _LATE_SECONDS and node_id not in self._aftermath.failures:
                    reason = f"it was starting from {waited_from:.1f} s to {ready_at:.1f} s of the window"
                    self._aftermath.failures[node_id] = ("late_agent", reason)
                async with self._shop.intake:
                    await asyncio.sleep(0)  # a thousand requests in a row would hold up other calls
                request = request._replace(
                    elapsed=book.elapsed(self.round), batch_seconds=batch_seconds(len(self._followers))
                )
                unpacker = protocol.BatchUnpacker()
                async for packed in link.sample(protocol.pack_value(request)):
                    await self._receive(unpacker, packed)
        except AgentFailed as error:
            self._tries[node_id] += 1
            self._aftermath.failures[node_id] = ("agent_lost", str(error))
        finally:
            book.lose(self.round, node_id)
            self._delivering.discard(node_id)
            self._links.pop(node_id, None)
            del self._followers[node_id]
            if not (self.opened.is_set() and self.round.streams):
                self._wake.set()

    async def _receive(self, unpacker: protocol.BatchUnpacker, packed: bytes) -> None:
        shop, arrived = self._shop, time.monotonic()
        async with shop.intake:
            if time.monotonic() - arrived > _LATE_SECONDS:
                shop.book.note_backlog()
            batch = unpacker.unpack(packed)
            if not shop.book.accept(batch):
                return
            (self._delivering.add if batch.tracks else self._delivering.discard)(batch.node_id)
            merge = asyncio.ensure_future(shop.in_merge_thread(self._merge, batch))
            self._merges.add(merge)
            merge.add_done_callback(self._merged)
            if not self.round.streams:
                self._wake.set()
            await asyncio.wait([merge])

    def _merge(self, batch: protocol.SampleBatch) -> None:
        with self._shop.durations.timed("merge"):
            self._merger.add(batch)
        self.samples = self._merger.samples

    def _merged(self, merge: asyncio.Future[None]) -> None:
        if merge.cancelled() or merge.exception() is None:  # one that failed stays, to fail the round
            self._merges.discard(merge)

    def _finish_streams(self) -> None:
        now = time.monotonic()
        for node_id, stream in self.round.streams.items():
            is_unwanted = (
                now - self._wanted_at[node_id] > _UNWANTED_SECONDS and node_id not in self._delivering
            )
            if (self._stopped or is_unwanted) and stream.name not in self._told_to_finish:
                self._told_to_finish.add(stream.name)
                self._links[node_id].finish(stream.name)

    def _drop_silent_agents(self) -> None:
        while self.round.expired_nodes:
            node_id = self.round.expired_nodes.pop()
            self._tries[node_id] += 1
            self._aftermath.failures[node_id] = ("no_answer", "it gave no answer in time")
            if node_id in self._links:
                self._shop.agents.drop(node_id, self._links[node_id])
                self._followers[node_id].cancel()
