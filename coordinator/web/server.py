"""The web actor, which owns the port."""

from __future__ import annotations

import asyncio
import errno
import logging
import socket
from contextlib import suppress
from dataclasses import replace

import ray
from aiohttp import web
from yarl import URL

from coordinator.remote.calls import CoordinatorCalls, WebCalls
from coordinator.remote.metrics import published_durations
from coordinator.remote.orders import read_orders
from coordinator.remote.settings import Settings, is_loopback
from coordinator.request.errors import ProfilerError
from coordinator.request.limits import MAX_BODY_BYTES
from coordinator.web import dashboard, routes
from coordinator.web.guard import guard
from coordinator.web.link import DASHBOARD_PREFIX, PAGE_PREFIX, SITE, CoordinatorLink, Site
from coordinator.web.login import LoginCodes
from rayflame_workers.ray_private import auth, session
from rayflame_workers.ray_private.cluster import Cluster, NoAnswer

_REVIVE_SECONDS = 1.0


def make_app(site: Site) -> web.Application:
    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY_BYTES)
    app[SITE] = site
    tables = {
        "": routes.ROUTES,
        PAGE_PREFIX: routes.ROUTES + routes.GET_FORMS,
        DASHBOARD_PREFIX: dashboard.ROUTES,
    }
    for prefix, table in tables.items():
        for method, path, handler in table:
            app.router.add_route(method, prefix + path, handler)
    return app


class WebServer(WebCalls):
    def __init__(self, settings: Settings, any_port: bool) -> None:
        # aiohttp logs a malformed request with its bytes, which may hold the token.
        logging.getLogger("aiohttp.server").disabled = True
        self._codes = LoginCodes()
        self._link = CoordinatorLink(settings)
        self._runner: web.AppRunner | None = None
        self._listening = asyncio.get_running_loop().create_task(self._listen(settings, any_port))

    async def hello(self) -> Settings | ProfilerError:
        return await self._listening

    async def login_code(self) -> str | None:
        # A code is traded for this process's token, which under Kubernetes is the pod's and no user's.
        return self._codes.issue() if auth.token_is_required() and not auth.tokens_are_personal() else None

    async def shut_down(self) -> None:
        await self._listening
        self._link.is_closed = True
        if self._runner:
            await self._runner.cleanup()

    async def _listen(self, settings: Settings, any_port: bool) -> Settings | ProfilerError:
        # Decided here, since the caller's idea of the cluster's mode comes from its own shell.
        if not (is_loopback(settings.host) or auth.token_is_required() or settings.allow_insecure):
            return ProfilerError(
                f"This cluster has no token, so anyone who reaches {settings.host} could sample it. "
                "Turn on Ray's token authentication, or pass allow_insecure=True (--allow-insecure)."
            )
        try:
            listener = _bind(settings.host, settings.port, any_port)
        except (OSError, UnicodeError) as error:
            remedy = "Choose another port, or port=0 for a free one."
            return ProfilerError(
                f"Cannot listen at {settings.host}:{settings.port} on the head node: {error}. {remedy}"
            )
        port = listener.getsockname()[1]
        host = ray.util.get_node_ip_address() if settings.host in ("0.0.0.0", "::") else settings.host
        url = str(URL.build(scheme="http", host=host, port=port, path="/"))
        self._link.settings = replace(settings, port=port, url=url)
        site = Site(
            self._link, published_durations(), self._codes, auth.token_is_required(), session.dashboard_url()
        )
        self._runner = web.AppRunner(make_app(site), access_log=None, shutdown_timeout=1.0)
        await self._runner.setup()
        await web.SockSite(self._runner, listener).start()
        self._reviving = asyncio.create_task(self._revive_for_the_watch())
        return self._link.settings

    async def _revive_for_the_watch(self) -> None:
        """Otherwise a coordinator that was killed would stay down until someone asked for it."""
        cluster = Cluster(ray.get_runtime_context().gcs_address)
        while not self._link.is_closed:
            with suppress(ProfilerError, NoAnswer):
                if await asyncio.to_thread(read_orders, cluster):
                    await self._link.call(CoordinatorCalls.hello)
            await asyncio.sleep(_REVIVE_SECONDS)


def _bind(host: str, port: int, any_port: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if any_port and error.errno == errno.EADDRINUSE:
            return socket.create_server((host, 0), family=family)
        raise
