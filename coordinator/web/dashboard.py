"""Takes over the profiling links of Ray's dashboard, which offers each of its requests to us first."""

from __future__ import annotations

import asyncio
import json
import time
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from coordinator.remote.calls import CoordinatorCalls
from coordinator.report import queries
from coordinator.request import parsing
from coordinator.request.errors import Unavailable
from coordinator.request.messages import Narrowing, ProfileExecutor, ProfileTask, Request
from coordinator.web.fields import query_fields
from coordinator.web.guard import public, require_get_may_sample
from coordinator.web.link import SITE
from coordinator.web.notices import go_to, is_browser
from rayflame_workers.ray_private import session

_INTERVAL = 0.01  # py-spy's default, so that counts keep their meaning
_LONGEST_WAITED_SECONDS = 20  # Ray cuts a reply at 30 s, and agents may have to start first
_CUT_SECONDS = 25.0
_REPLY_SECONDS = 28.0
_FORMATS = {"flamegraph": "html", "raw": "folded", "speedscope": "speedscope"}
_NAVIGATION_SCRIPT = Path(__file__).parent / "navigation.js"


@public
async def index(request: web.Request) -> web.Response:
    """Ray's own page, with one more entry in its navigation."""
    try:
        page = session.dashboard_index().read_text()
    except OSError:
        return web.Response(status=404)
    script = f"<script>{_NAVIGATION_SCRIPT.read_text()}</script></body>"
    return web.Response(
        text=page.replace("</body>", script), content_type="text/html", headers={"Cache-Control": "no-store"}
    )


@public
async def add_slash(request: web.Request) -> web.Response:
    return go_to("flame/")


async def profiling_enabled(request: web.Request) -> web.Response:
    if not request.app[SITE].get_starts_sampling:
        return web.Response(status=404)
    data = {"profilingEnabled": True, "profilingDefaults": session.profiling_defaults()}
    return web.json_response({"result": True, "msg": "", "data": data})


def _in_time(handler: Handler) -> Handler:
    """Past its limit, the dashboard would drop our reply and sample the worker itself, which pauses it."""

    async def answer(request: web.Request) -> web.StreamResponse:
        try:
            return await asyncio.wait_for(handler(request), _REPLY_SECONDS)
        except asyncio.TimeoutError:
            raise Unavailable(
                "No answer came within the dashboard's limit of 30 s. Ask again, or use the page at flame/."
            ) from None

    return answer


@_in_time
async def cpu_profile(request: web.Request) -> web.Response:
    cut_at = time.monotonic() + _CUT_SECONDS
    require_get_may_sample(request)
    fields, coordinator = _fields(request), request.app[SITE].coordinator
    seconds = parsing.parse_count("duration", fields.get("duration", fields.get("cpuDuration", 5)))
    asked = str(fields.get("format", fields.get("cpuFormat", "flamegraph"))).strip().lower()
    if asked not in _FORMATS:
        raise parsing.refuse("format", f"one of {', '.join(_FORMATS)}", asked)
    opens_page = asked == "flamegraph" and is_browser(request)
    if not opens_page and seconds > _LONGEST_WAITED_SECONDS:
        raise ValueError(
            f"duration must be at most {_LONGEST_WAITED_SECONDS} s for this format, since the dashboard cuts "
            "replies at 30 s. For longer, use flame/api/start and then flame/api/profiles/ID/export."
        )
    view = "full" if _flag(fields, "idle") else "on_cpu"
    target, narrowing = await _target(request, fields, min(seconds, 10**6) * round(1 / _INTERVAL))
    profile_id = await coordinator.call(CoordinatorCalls.begin, target, narrowing)
    if opens_page:
        return go_to("../flame/#" + urlencode({"profile": profile_id, "view": view}))
    headers = {}
    try:
        await asyncio.wait_for(coordinator.call(CoordinatorCalls.wait, profile_id), cut_at - time.monotonic())
    except asyncio.TimeoutError:
        whole = f"The round goes on, and flame/api/profiles/{profile_id}/export will have all of it."
        status = await coordinator.call(CoordinatorCalls.status, profile_id)
        if not status["samples"]:
            raise Unavailable(f"No sample arrived before the dashboard's limit of 30 s. {whole}") from None
        headers["X-Rayflame-Cut"] = f"This is the first {status['seconds']:.0f} s of {seconds} s. {whole}"
    is_page = asked == "flamegraph"
    body = await coordinator.call(
        CoordinatorCalls.query,
        profile_id,
        partial(queries.export, format=_FORMATS[asked], view="full" if is_page else view),
    )
    content_type = "text/html" if is_page else "text/plain"
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)


@_in_time
async def traceback(request: web.Request) -> web.Response:
    require_get_may_sample(request)
    target, narrowing = await _target(request, _fields(request), 1)
    # The page takes no native dump, so that one is plain text for browsers too.
    if is_browser(request) and not target.native:
        name = "task_id" if isinstance(target, ProfileTask) else "executor"
        return go_to("../flame/#" + urlencode({"dump": 1, name: getattr(target, name)}))
    dump = await request.app[SITE].coordinator.call(
        CoordinatorCalls.dump, target, partial(queries.dump), narrowing
    )
    return web.Response(text=json.loads(dump)["text"], headers={"X-Content-Type-Options": "nosniff"})


def _fields(request: web.Request) -> dict[str, Any]:
    return session.profiling_defaults() | query_fields(request)


def _flag(fields: dict[str, Any], name: str) -> bool:
    return parsing.parse_flag(name, fields.get(name, False))


async def _target(request: web.Request, fields: dict[str, Any], most: int) -> tuple[Request, Narrowing]:
    native = _flag(fields, "native")
    narrowing = Narrowing(children=_flag(fields, "subprocesses"))
    if "/task/" in request.path:
        if "attempt_number" in fields:
            attempt = parsing.parse_count("attempt_number", fields["attempt_number"], 0)
            narrowing = narrowing._replace(attempt=min(attempt, 2**31))
        return ProfileTask(
            parsing.parse_task_id(fields.get("task_id")), most, _INTERVAL, native=native
        ), narrowing
    pid = parsing.parse_count("pid", fields.get("pid"))
    node = parsing.parse_text("node_id", fields.get("node_id") or fields.get("ip")).lower()
    worker_id = await request.app[SITE].coordinator.call(CoordinatorCalls.find_process, pid, node)
    return ProfileExecutor(worker_id, most, _INTERVAL, native=native), narrowing


ROUTES: list[tuple[str, str, Handler]] = [
    ("GET", "/", index),
    ("GET", "/flame", add_slash),
    ("GET", "/api/profiling_enabled", profiling_enabled),
    ("GET", "/task/cpu_profile", cpu_profile),
    ("GET", "/worker/cpu_profile", cpu_profile),
    ("GET", "/task/traceback", traceback),
    ("GET", "/worker/traceback", traceback),
]
