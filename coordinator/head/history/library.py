"""Every profile that can be shown: those in flight, the recent ones in memory, and the history."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cachetools import LRUCache

from coordinator.head.history.folder import PROFILE_ID, History, failed_status
from coordinator.head.rounds import heap
from coordinator.head.rounds.runner import Runner
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.plan import Plan
from coordinator.profile import file_format
from coordinator.profile.model import ProfileData
from coordinator.report.profile import Profile
from coordinator.report.queries import describe
from coordinator.request.errors import ProfilerError, TargetNotFound
from rayflame_workers.protocol import Problem

_RECENT_PROFILES = 16
_RECENT_SAMPLES = 4_000_000  # a sample is at most a row of 20 bytes, and most share one
_LARGE_SAMPLES = 500_000
_PAUSE_SECONDS = 0.5
_MOST_PAUSES = 10
_MOST_LOOKS = 8
_T = TypeVar("_T")


@dataclass
class Flight:
    runner: Runner
    result: asyncio.Task[Profile] = field(init=False)  # ends when the profile is stored
    is_awaited: bool = False


@dataclass
class _Recent:
    profile: Profile
    status: dict[str, Any]
    details: dict[str, Any] | None = None


def _weight(recent: _Recent) -> int:
    """Keeps a bounded number of small profiles, and one large one."""
    return int(min(max(recent.status["samples"], _RECENT_SAMPLES // _RECENT_PROFILES), _RECENT_SAMPLES))


class Library:
    def __init__(self, shop: Workshop, history: History) -> None:
        self.flights: dict[str, Flight] = {}
        self._shop = shop
        self._history = history
        self._recent: LRUCache[str, _Recent] = LRUCache(_RECENT_SAMPLES, _weight)
        self._failed: LRUCache[str, tuple[dict[str, Any], ProfilerError]] = LRUCache(_RECENT_PROFILES)
        self._reading = asyncio.Semaphore(2)  # bounds the memory that loads and queries take
        self._readers = 0

    def launch(self, plan: Plan) -> Flight:
        """Starts a round, or joins the equal one in flight."""
        round_, is_new = self._shop.book.request(plan)
        if is_new:
            flight = self.flights[round_.id] = Flight(Runner(self._shop, round_))
            flight.result = asyncio.create_task(self._fly(flight.runner))
            flight.result.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self.flights[round_.id]

    async def sample(self, plan: Plan) -> Profile:
        """As `launch`, and waits for the result."""
        return await asyncio.shield(self.launch(plan).result)

    async def dump(self, plan: Plan) -> Profile:
        """Looks again for as long as waits lead to more work, so that the answer is one snapshot."""
        subtasks = 0
        for _ in range(_MOST_LOOKS):
            flight = self.launch(plan)
            profile = await asyncio.shield(flight.result)
            trail = flight.runner.intake.trail
            before, subtasks = subtasks, sum(len(each.subtasks) for each in profile.vertices.values())
            if trail is None or trail.awaited() <= plan.awaited or subtasks <= before:
                return profile
            plan = plan._replace(awaited=plan.awaited | trail.awaited())
        message = f"The waits lead on past {_MOST_LOOKS} looks, and were not followed to their end."
        profile.problems.append(Problem("waits_cut", f"{message} Dump the whole job."))
        return profile

    async def keep(self, profile: Profile) -> None:
        """Takes in a profile that no round has made."""
        self._remember(profile.id, profile, await asyncio.to_thread(lambda: profile.samples))
        await asyncio.to_thread(self._store, profile)

    async def find_id(self, prefix: str) -> str:
        if PROFILE_ID.fullmatch(prefix):
            return prefix
        ids = {*self.flights, *self._recent, *self._failed, *await asyncio.to_thread(self._history.ids)}
        matches = sorted(each for each in ids if each.startswith(prefix))
        if len(matches) > 1:
            raise ValueError(f"id {prefix} is the beginning of {len(matches)} ids: {', '.join(matches[:3])}.")
        if not matches:
            raise TargetNotFound(f"There is no profile {prefix}.")
        return matches[0]

    async def status(self, profile_id: str) -> dict[str, Any]:
        return self._status_in_memory(profile_id) or await asyncio.to_thread(self._history.status, profile_id)

    async def statuses(self) -> list[dict[str, Any]]:
        # Noted first, since a round that is stored while the folder is read would be in neither list.
        in_flight = [key for key, each in self.flights.items() if not each.runner.round.plan.dump]
        found = {each["id"]: each for each in await asyncio.to_thread(self._history.statuses)}
        unsaved = [
            key
            for key, each in self._recent.items()
            if any(p.cause == "not_saved" for p in each.profile.problems)
        ]
        for key in [*in_flight, *unsaved, *self._failed]:
            if status := self._status_in_memory(key):
                found[key] = status
        return sorted(found.values(), key=lambda status: -status["started"])

    async def details(self, profile_id: str) -> dict[str, Any]:
        recent = await self._finished(profile_id)
        if recent.details is None:
            recent.details = await self.as_reader(lambda: recent.details or describe(recent.profile))
        return recent.details

    async def finished(self, profile_id: str) -> Profile:
        """Waits for a round in flight."""
        if flight := self.flights.get(profile_id):
            flight.is_awaited = True
            return await asyncio.shield(flight.result)
        return (await self._finished(profile_id)).profile

    async def read(self, profile_id: str, read: Callable[[ProfileData], _T]) -> _T:
        """Reads a profile as it stands, off the event loop."""
        if profile_id in self.flights and profile_id not in self._recent:
            runner = self.flights[profile_id].runner
            build = runner.peek()
            return await self.as_reader(lambda: read(build()))
        profile = (await self._finished(profile_id)).profile
        return await self.as_reader(lambda: read(profile))

    async def _finished(self, profile_id: str) -> _Recent:
        if profile_id in self._failed:
            raise self._failed[profile_id][1]
        if recent := self._recent.get(profile_id):
            return recent
        async with self._reading:
            profile = await asyncio.to_thread(self._history.load, profile_id)
            return self._remember(profile_id, profile, await asyncio.to_thread(lambda: profile.samples))

    def _remember(self, profile_id: str, profile: Profile, samples: int) -> _Recent:
        status = {**_status(profile, "done", samples), "id": profile_id}
        recent = self._recent[profile_id] = _Recent(profile, status)
        return recent

    def _status_in_memory(self, profile_id: str) -> dict[str, Any] | None:
        if recent := self._recent.get(profile_id):
            return recent.status
        if flight := self.flights.get(profile_id):
            runner, window = flight.runner, flight.runner.round.plan.window
            progress = {
                "seconds": self._shop.book.elapsed(runner.round),
                "window": window if window < math.inf else None,
                "requests": runner.round.waiters,
            }
            return _status(runner.data, "sampling", runner.intake.merger.samples) | progress
        return self._failed[profile_id][0] if profile_id in self._failed else None

    async def _fly(self, runner: Runner) -> Profile:
        round_ = runner.round
        try:
            try:
                profile = Profile._of(await runner.run())
            finally:
                self._shop.book.finish(round_)
            if not round_.plan.dump:
                recent = self._remember(round_.id, profile, runner.intake.merger.samples)
                await heap.trim_after(recent.status["samples"])
                if recent.status["samples"] > _LARGE_SAMPLES:
                    await self._let_readers_go_first(self.flights[round_.id])
                await asyncio.to_thread(self._store, profile)
                if any(problem.cause == "not_saved" for problem in profile.problems):
                    recent.details = None
            return profile
        except Exception as error:
            failure = (
                error if isinstance(error, ProfilerError) else ProfilerError(f"The round failed: {error!r}")
            )
            if runner.confirmed.is_set():
                self._failed[round_.id] = (
                    failed_status(round_.id, round_.plan.title, self._shop.epoch(), str(failure)),
                    failure,
                )
            raise failure from error
        finally:
            del self.flights[round_.id]

    async def _let_readers_go_first(self, flight: Flight) -> None:
        """Whoever polls for the result is about to ask for findings, which storing would slow."""
        for _ in range(_MOST_PAUSES):
            if flight.is_awaited:
                return
            await asyncio.sleep(_PAUSE_SECONDS)
            if not self._readers:
                return

    async def as_reader(self, read: Callable[[], _T]) -> _T:
        async with self._reading:
            self._readers += 1
            try:
                return await asyncio.to_thread(read)
            finally:
                self._readers -= 1

    def _store(self, profile: Profile) -> None:
        try:
            with self._shop.durations.timed("store"):
                self._history.store(profile.id, file_format.encode(profile))
        except OSError as error:
            message = f"The profile is not in the history at {self._history.folder}: {error.strerror}."
            profile.problems.append(Problem("not_saved", f"{message} Save or download it to keep it."))


def _status(profile: ProfileData, state: str, samples: int) -> dict[str, Any]:
    return {
        "id": profile.id,
        "title": profile.title,
        "state": state,
        "started": profile.started,
        "seconds": profile.seconds,
        "window": None,
        "interval": profile.interval,
        "samples": samples,
    }
