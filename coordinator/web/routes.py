"""The page and the API. docs/openapi.json describes these routes, and a test holds the two together."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from coordinator import report
from coordinator.remote.calls import CoordinatorCalls, Method, P, R
from coordinator.report import queries
from coordinator.report.exports import find_format
from coordinator.request import parsing
from coordinator.request.errors import TargetNotFound
from coordinator.request.limits import MAX_TIMELINE_POINTS
from coordinator.request.messages import FlinkKey, request_from_fields
from coordinator.request.watching import Range, WatchRequest, parse_target
from coordinator.web.fields import body_fields, options, profile_id
from coordinator.web.guard import Refusal, public, require_get_may_sample
from coordinator.web.link import SITE, through_dashboard
from rayflame_workers import __version__
from rayflame_workers.ray_private import auth

_STATIC = {path.name: path for path in (Path(report.__file__).parent / "static").iterdir()}
_CONTENT_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"}
_FLINK_TYPES = ("full", "on_cpu", "off_cpu")


async def _ask(
    request: web.Request, method: Method[CoordinatorCalls, P, R], /, *arguments: P.args, **named: P.kwargs
) -> R:
    return await request.app[SITE].coordinator.call(method, *arguments, **named)


async def _json(value: object, status: int = 200) -> web.Response:
    body = value if isinstance(value, bytes) else await asyncio.to_thread(queries.as_json, value)
    return web.Response(body=body, status=status, content_type="application/json")


@public
async def static_file(request: web.Request) -> web.Response:
    path = _STATIC.get(request.match_info.get("name", "index.html"))
    if path is None:
        raise web.HTTPNotFound
    return web.Response(body=path.read_bytes(), content_type=_CONTENT_TYPES[path.suffix], charset="utf-8")


@public
async def log_in(request: web.Request) -> web.Response:
    site, fields = request.app[SITE], await body_fields(request)
    if fields.keys() not in ({"code"}, {"token"}):
        raise ValueError("Give either code or token.")
    ((name, secret),) = fields.items()
    if not isinstance(secret, str):
        raise ValueError(f"{name} must be text.")
    response = web.json_response({})
    if not site.has_token:
        return response
    if name == "code" and not site.codes.redeem(secret.strip()):
        message = "This link has been used or has expired. `rayflame serve` prints a new one."
        raise Refusal(403, "unauthorized", message)
    token = auth.own_token() if name == "code" else secret.strip().removeprefix("Bearer ")
    if not auth.is_valid(token):
        raise Refusal(403, "unauthorized", "That is not this cluster's token.")
    # The dashboard's own cookie, so that one login serves both.
    response.set_cookie(
        auth.COOKIE,
        token,
        max_age=auth.COOKIE_SECONDS,
        httponly=True,
        samesite="Strict",
        secure=request.headers.get("Origin", "").startswith("https:"),  # behind a proxy that speaks TLS
    )
    return response


async def session(request: web.Request) -> web.Response:
    site = request.app[SITE]
    return web.json_response(
        {
            "version": __version__,
            "through_dashboard": through_dashboard(request),
            "get_starts_sampling": site.get_starts_sampling,
            "dashboard_url": "../" if through_dashboard(request) else site.dashboard_url,
        }
    )


async def targets(request: web.Request) -> web.Response:
    return await _json(await _ask(request, CoordinatorCalls.targets))


async def start_round(request: web.Request) -> web.Response:
    require_get_may_sample(request)
    round_id = await _ask(request, CoordinatorCalls.begin, request_from_fields(await body_fields(request)))
    return web.json_response({"id": round_id}, status=202)


async def end_round(request: web.Request) -> web.Response:
    if request.method != "DELETE":
        require_get_may_sample(request)
    return web.json_response(
        await _ask(request, CoordinatorCalls.end, profile_id(request), **options(request, "if_alone"))
    )


async def list_profiles(request: web.Request) -> web.Response:
    return await _json({"profiles": await _ask(request, CoordinatorCalls.statuses)})


async def profile_status(request: web.Request) -> web.Response:
    details = options(request, "details").get("details", True)
    status = await _ask(request, CoordinatorCalls.status, profile_id(request), details)
    return await _json(status) if "vertices" in status else web.json_response(status)


def _query(answer: Callable[..., bytes], *allowed: str, required: str | None = None) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        given = options(request, *allowed)
        if required and required not in given:
            raise ValueError(f"{required} is required.")
        baseline = given.pop("baseline", None)
        return await _json(
            await _ask(
                request, CoordinatorCalls.query, profile_id(request), partial(answer, **given), baseline
            )
        )

    return handler


async def export(request: web.Request) -> web.Response:
    given = options(request, "format", "view", "start", "end", "against", "fragment")
    chosen, name = find_format(given.pop("format", "rayflame")), profile_id(request)
    baseline = given.pop("against", None)
    query = partial(queries.export, format=chosen.name, **given)
    body = await _ask(request, CoordinatorCalls.query, name, query, baseline)
    headers = {"Content-Disposition": f'attachment; filename="{name}{chosen.extension}"'}
    return web.Response(body=body, content_type=chosen.content_type, headers=headers)


async def dump(request: web.Request) -> web.Response:
    require_get_may_sample(request)
    fields = await body_fields(request)
    if sampling := fields.keys() & {"max", "interval", "cpu_budget"}:
        raise ValueError(f"{min(sampling)} is not a field of a dump, which is one snapshot.")
    name = secrets.token_hex(8)
    query = partial(queries.dump, name=name)
    answer = await _ask(request, CoordinatorCalls.dump, request_from_fields(fields), query)
    with suppress(ValueError):  # it is larger than all the room there is
        request.app[SITE].dumps[name] = answer
    return await _json(answer)


async def earlier_dump(request: web.Request) -> web.Response:
    options(request)
    if answer := request.app[SITE].dumps.get(profile_id(request)):
        return await _json(answer)
    raise TargetNotFound(
        "This dump is no longer kept. Only the latest ones are, and only until rayflame is stopped."
    )


async def watch_status(request: web.Request) -> web.Response:
    options(request)
    return web.json_response(await _ask(request, CoordinatorCalls.watch_status))


async def watch(request: web.Request) -> web.Response:
    require_get_may_sample(request)
    fields = await body_fields(request)
    if "notify" in fields and request.method != "POST":
        raise ValueError(
            "notify is a secret, and addresses get logged. Set it with a POST, or with the command."
        )
    for name in fields.keys() - {"interval", "job_id", "notify"}:
        raise ValueError(f"{name[:20]!r} is not a field. The fields are interval, job_id, notify.")
    return web.json_response(await _ask(request, CoordinatorCalls.watch, WatchRequest(**fields)))


async def unwatch(request: web.Request) -> web.Response:
    if request.method != "DELETE":
        require_get_may_sample(request)
    options(request)
    return web.json_response(await _ask(request, CoordinatorCalls.unwatch))


async def look_back(request: web.Request) -> web.Response:
    given = options(request, "since", "until", "target")
    if "since" not in given:
        raise ValueError("since is required.")
    typed = given.get("target", "")
    ids = [each.strip() for each in typed.split(",")]
    target = parse_target(ids if len(ids) > 1 and all(map(parsing.is_id_prefix, ids)) else typed or None)
    span = Range.of(given["since"], given.get("until"))
    return web.json_response(await _ask(request, CoordinatorCalls.look_back, span, target))


async def timeline(request: web.Request) -> web.Response:
    given = options(request, "since", "until", "points")
    if (points := given.get("points", 300)) > MAX_TIMELINE_POINTS:
        raise parsing.refuse("points", f"at most {MAX_TIMELINE_POINTS:,}", points)
    span = Range.of(given.get("since", "1h"), given.get("until"))
    return await _json(await _ask(request, CoordinatorCalls.timeline, span, points))


async def incidents(request: web.Request) -> web.Response:
    given = options(request, "since", "until")
    span = Range.of(given.get("since", "36500d"), given.get("until")) if given else None
    return await _json({"incidents": await _ask(request, CoordinatorCalls.incidents, span)})


async def doctor(request: web.Request) -> web.Response:
    return await _json(await _ask(request, CoordinatorCalls.doctor))


async def stats(request: web.Request) -> web.Response:
    figures = await _ask(request, CoordinatorCalls.stats)
    figures["operations"].update(request.app[SITE].durations.report())
    return web.json_response(figures)


async def flink_flamegraph(request: web.Request) -> web.Response:
    given = options(request, "type", "subtaskindex")
    view = given.get("type", "full").lower()
    if view not in _FLINK_TYPES:
        raise parsing.refuse("type", f"one of {', '.join(_FLINK_TYPES)}", given["type"])
    try:
        index = (
            parsing.parse_count("subtaskindex", given["subtaskindex"], 0) if "subtaskindex" in given else None
        )
    except ValueError as error:
        raise TargetNotFound(str(error)) from None
    job_id = parsing.parse_job(request.match_info["job_id"])
    vertex = parsing.parse_text("vertex", request.match_info["vertex"]).removesuffix(f"@{job_id}")
    may_start = request.app[SITE].get_starts_sampling
    return await _json(
        await _ask(request, CoordinatorCalls.flink, FlinkKey(job_id, vertex, index), view, may_start)
    )


ROUTES: list[tuple[str, str, Handler]] = [
    ("GET", "/", static_file),
    ("GET", "/static/{name}", static_file),
    ("POST", "/api/login", log_in),
    ("GET", "/api/session", session),
    ("GET", "/api/targets", targets),
    ("POST", "/api/profiles", start_round),
    ("GET", "/api/profiles", list_profiles),
    ("GET", "/api/profiles/{id}", profile_status),
    ("DELETE", "/api/profiles/{id}", end_round),
    (
        "GET",
        "/api/profiles/{id}/flame",
        _query(queries.tree, "vertex", "subtask", "view", "ray_frames", "min_share"),
    ),
    ("GET", "/api/profiles/{id}/functions", _query(queries.functions, "vertex", "subtask", "view")),
    ("GET", "/api/profiles/{id}/spread", _query(queries.spread, "frame", "vertex", "view", required="frame")),
    (
        "GET",
        "/api/profiles/{id}/diff",
        _query(queries.diff, "baseline", "vertex", "subtask", "view", "min_share"),
    ),
    ("GET", "/api/profiles/{id}/data", _query(queries.data, "pruned")),
    ("GET", "/api/profiles/{id}/pairing", _query(queries.pairing, "baseline", required="baseline")),
    ("GET", "/api/profiles/{id}/export", export),
    ("GET", "/api/dump", dump),
    ("POST", "/api/dump", dump),
    ("GET", "/api/dumps/{id}", earlier_dump),
    ("GET", "/api/watch", watch_status),
    ("POST", "/api/watch", watch),
    ("DELETE", "/api/watch", unwatch),
    ("GET", "/api/look_back", look_back),
    ("GET", "/api/timeline", timeline),
    ("GET", "/api/incidents", incidents),
    ("POST", "/api/doctor", doctor),
    ("GET", "/api/stats", stats),
    ("GET", "/jobs/{job_id:[^/]+}/vertices/{vertex}/flamegraph", flink_flamegraph),
]
# Ray's dashboard lets browsers send nothing but GET.
GET_FORMS: list[tuple[str, str, Handler]] = [
    ("GET", "/api/start", start_round),
    ("GET", "/api/profiles/{id}/stop", end_round),
    ("GET", "/api/watch/start", watch),
    ("GET", "/api/watch/stop", unwatch),
]
