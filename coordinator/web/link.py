"""The web actor's end of the coordinator, and what the handlers share."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field

import ray
from aiohttp import web
from cachetools import LRUCache

from coordinator.remote import launch
from coordinator.remote.calls import Actor, CoordinatorCalls, Method, P, R
from coordinator.remote.metrics import Durations
from coordinator.remote.settings import Settings
from coordinator.request.errors import Unavailable
from coordinator.web.login import LoginCodes

_CALL_SECONDS = 120.0
_KEPT_DUMP_BYTES = 32 * 2**20


class CoordinatorLink:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.is_closed = False
        self._actor: Actor[CoordinatorCalls] | None = None
        self._starting = asyncio.Lock()

    async def call(
        self, method: Method[CoordinatorCalls, P, R], /, *arguments: P.args, **options: P.kwargs
    ) -> R:
        """A call that finds the coordinator dead is made once more, to a new one."""
        try:
            try:
                return await self._call(method, *arguments, **options)
            except ray.exceptions.RayActorError:
                return await self._call(method, *arguments, **options)
        except (ray.exceptions.RayError, asyncio.TimeoutError) as error:
            raise launch.unwrap(error) from None

    async def _call(
        self, method: Method[CoordinatorCalls, P, R], /, *arguments: P.args, **options: P.kwargs
    ) -> R:
        async with self._starting:
            if self.is_closed:
                raise Unavailable("The coordinator is shutting down.")
            actor = self._actor = self._actor or await asyncio.to_thread(
                launch.ensure_coordinator, self.settings
            )
        try:
            return await asyncio.wait_for(actor.send(method, *arguments, **options).arrive(), _CALL_SECONDS)
        except ray.exceptions.RayActorError:
            if self._actor is actor:
                self._actor = None
            raise


@dataclass
class Site:
    coordinator: CoordinatorLink
    durations: Durations
    codes: LoginCodes
    has_token: bool
    dashboard_url: str | None
    dumps: LRUCache[str, bytes] = field(default_factory=lambda: LRUCache(_KEPT_DUMP_BYTES, len))

    @property
    def get_starts_sampling(self) -> bool:
        """With a token, every request that reaches a handler is authenticated."""
        return self.has_token or self.coordinator.settings.allow_get


SITE = web.AppKey("site", Site)
DASHBOARD_PREFIX = "/dashboard"  # what Ray's proxy puts before each path
PAGE_PREFIX = f"{DASHBOARD_PREFIX}/flame"


def through_dashboard(request: web.Request) -> bool:
    return (request.path + "/").startswith(DASHBOARD_PREFIX + "/")
