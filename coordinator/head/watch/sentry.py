"""Opens and ends incidents: each suspicion gets a closer look, and what holds up is kept and told."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable

from cachetools import TTLCache

from coordinator.head.history.library import Library
from coordinator.head.history.stretch import Stretch
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.watch.detector import Suspicion
from coordinator.head.watch.incidents import Incident, covering
from coordinator.head.watch.inquiry import BEFORE_SECONDS, confirm, evidence, look_closely
from coordinator.head.watch.judge import Judge
from coordinator.report.profile import Profile
from rayflame_workers.protocol import BATCH_SECONDS, SLOT_SECONDS

_AT_ONCE = 8  # closer looks
_DOUBT_SECONDS = (4.0, 300.0)  # after a suspicion that came to nothing, doubling from the first to the second
_KEPT_SECONDS = BEFORE_SECONDS + 15.0


class Sentry:
    def __init__(self, shop: Workshop, library: Library, report: Callable[[Incident, bool], None]) -> None:
        """`report` is given each incident that has changed, and whether people are to be told."""
        self.open: list[Incident] = []
        self.recent: deque[Stretch] = deque()
        self.inquiries: dict[str, asyncio.Task[None]] = {}  # by job
        self._shop = shop
        self._library = library
        self._report = report
        self._judge = Judge()
        # By job and kind: when to look again, and the pause that led there.
        self._doubts: TTLCache[tuple[str, str], tuple[float, float]] = TTLCache(
            10_000, 2 * _DOUBT_SECONDS[1], shop.clock
        )

    def add(self, stretch: Stretch) -> None:
        self.recent.append(stretch)
        while abs(stretch.end - self.recent[0].end) > _KEPT_SECONDS:
            self.recent.popleft()

    async def review(self, horizon: float) -> None:
        judge, shop = self._judge, self._shop
        for job_id in [key for key, task in self.inquiries.items() if task.done()]:
            self.inquiries.pop(job_id).result()
        if not self.recent:
            return
        with shop.durations.timed("watch_review"):
            await asyncio.to_thread(judge.review, list(self.recent), horizon)
        for incident in [each for each in self.open if judge.is_over(each)]:
            self.end(incident)
        for suspicion in judge.suspicions:
            job_id, kind = suspicion.job_id, suspicion.kind
            is_due = shop.clock() >= self._doubts.get((job_id, kind), (0.0, 0.0))[0]
            is_free = job_id not in self.inquiries and len(self.inquiries) < _AT_ONCE
            if is_due and is_free and not covering(self.open, kind, job_id):
                self.inquiries[job_id] = asyncio.create_task(self._inquire(suspicion))

    def end(self, incident: Incident) -> None:
        self.open.remove(incident)
        incident.ended = max(self._shop.epoch(), incident.started)
        self._report(incident, incident.kind != "worker_lost")

    async def _inquire(self, suspicion: Suspicion) -> None:
        shop, doubt = self._shop, (suspicion.job_id, suspicion.kind)
        close = await look_closely(shop, suspicion.job_id)
        found = await asyncio.to_thread(confirm, suspicion, close.profile) if close else suspicion
        if found is None or found.alarm is None or covering(self.open, found.kind, found.job_id):
            pause = min(2 * self._doubts.get(doubt, (0.0, _DOUBT_SECONDS[0] / 2))[1], _DOUBT_SECONDS[1])
            self._doubts[doubt] = shop.clock() + pause, pause
            return
        if close:
            await self._catch_up(close.stretch.start)
        data = await asyncio.to_thread(evidence, found, list(self.recent), close, shop.epoch())
        profile = Profile._of(data)
        await self._library.keep(profile)
        incident = Incident(
            found.kind, found.job_id, found.since, profile.alarms[0].message, profile.id, found.anchor
        )
        self._judge.detector.note_incident(found.job_id, found.anchor)
        if found.kind == "worker_lost" and (warning := covering(self.open, "memory", found.job_id)):
            self.open.remove(warning)  # the kill that it has warned of is news, but no new cause
            incident.id, incident.started = warning.id, warning.started
        self.open.append(incident)
        self._report(incident, True)

    async def _catch_up(self, moment: float) -> None:
        """The watch's own samples of the time before a closer look may still be on their way."""
        deadline = self._shop.clock() + BATCH_SECONDS
        while self._judge.detector.now < moment - SLOT_SECONDS and self._shop.clock() < deadline:
            await asyncio.sleep(0.1)
