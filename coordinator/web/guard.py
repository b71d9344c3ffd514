"""What every request passes through: who may ask, and how failures become JSON."""

from __future__ import annotations

import ipaddress
import logging
import re
import socket
import time

from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from coordinator.remote.settings import is_loopback
from coordinator.request.errors import Busy, ProfilerError, TargetNotFound, UnreadableProfile
from coordinator.request.limits import MAX_BODY_BYTES
from coordinator.web import notices
from coordinator.web.link import PAGE_PREFIX, SITE, through_dashboard
from rayflame_workers.ray_private import auth

_STATUSES = {TargetNotFound: 404, UnreadableProfile: 422, Busy: 429}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_DATA_PATH = re.compile("/api/|/flamegraph$")
_logger = logging.getLogger(__name__)


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


def public(handler: Handler) -> Handler:
    """Marks a handler that answers without the token."""
    handler.is_public = True  # type: ignore[attr-defined]
    return handler


def require_get_may_sample(request: web.Request) -> None:
    if request.method != "POST" and not request.app[SITE].get_starts_sampling:
        message = (
            "This cluster has no token, so a GET may not start or end sampling. Use POST on rayflame's own"
        )
        raise Refusal(403, "get_is_off", f"{message} port, or start it with allow_get=True (--allow-get).")


@web.middleware
async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    resource = request.match_info.route.resource
    is_ours = not through_dashboard(request) or (request.path + "/").startswith(PAGE_PREFIX + "/")
    if resource is None and not is_ours:
        return web.Response(status=404)  # the dashboard serves it itself, and waits for this answer
    began = time.perf_counter()
    try:
        _check_origin(request)
        if not getattr(request.match_info.handler, "is_public", False):
            _check_token(request)
        response = await handler(request)
    except Exception as error:
        response = _error_response(error, request)
    if is_ours:
        response.headers.update(
            {key: value for key, value in _HEADERS.items() if key not in response.headers}
        )
    route = f"{request.method} {resource.canonical.removeprefix(PAGE_PREFIX)}" if resource else "unknown"
    request.app[SITE].durations.add(f"route {route}", time.perf_counter() - began, response.status >= 400)
    return response


def _error_response(error: Exception, request: web.Request) -> web.Response:
    status, code, message = 503, "internal_error", f"The server failed: {error!r}"
    if isinstance(error, Refusal):
        status, code, message = error.status, error.code, str(error)
    elif isinstance(error, ProfilerError):
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 503)
        code, message = error.code, str(error)
    elif isinstance(error, ValueError):
        status, code, message = 400, "bad_request", str(error)
    elif isinstance(error, web.HTTPRequestEntityTooLarge):
        status, code, message = 413, "too_large", f"The body must be at most {MAX_BODY_BYTES:,} bytes."
    elif isinstance(error, web.HTTPException):
        status, code = error.status, error.reason.lower().replace(" ", "_")
        message = f"{request.method} {request.path[:200]}: {error.reason}."
    else:
        _logger.exception("%s %s failed", request.method, request.path)
    if status == 404 and through_dashboard(request):
        status = 410  # Ray's proxy would swallow a 404
    if notices.is_browser(request) and not _DATA_PATH.search(request.path):
        is_rays_link = through_dashboard(request) and not request.path.startswith(PAGE_PREFIX)
        return notices.failure(status, message, "../flame/" if is_rays_link else None)
    return web.json_response({"error": code, "message": message}, status=status)


def _check_token(request: web.Request) -> None:
    if not request.app[SITE].has_token:
        return
    header = request.headers.get("Authorization") or request.headers.get("X-Ray-Authorization") or ""
    scheme, _, token = header.strip().partition(" ")
    token = token.strip() if scheme.lower() == "bearer" else request.cookies.get(auth.COOKIE, "")
    if not token:
        raise Refusal(401, "unauthorized", "Send Ray's token as `Authorization: Bearer TOKEN`, or log in.")
    if not auth.is_valid(token):
        raise Refusal(403, "unauthorized", "That is not this cluster's token.")


def _check_origin(request: web.Request) -> None:
    """Keeps other web pages out, also those that point their own name at this address."""
    settings = request.app[SITE].coordinator.settings
    host = _parse(f"//{request.headers.get('Host', '')}")
    if host is None:
        raise Refusal(403, "foreign_host", "The Host header does not name this server. Use its address.")
    if _name(host) not in settings.allow_hosts and not _is_own_name(_name(host), settings.host):
        message = f"This server does not answer to the name {_name(host)}. Use its address."
        raise Refusal(403, "foreign_host", f"{message} {_how_to_allow(host)}")
    is_page = getattr(request.match_info.handler, "is_public", False) and request.method in ("GET", "HEAD")
    if is_page:
        return
    site = request.headers.get("Sec-Fetch-Site")
    is_foreign = site in ("cross-site", "same-site")
    message = "Requests from other web pages are refused."
    if "Origin" in request.headers and not (through_dashboard(request) and site == "same-origin"):
        origin = _parse(request.headers["Origin"])
        if origin is None:
            is_foreign = True
        # A proxy may have put its own idea of us into `Host`.
        elif _name(origin) not in settings.allow_hosts and _place(origin) != _place(host):
            message += "" if is_foreign else f" {_how_to_allow(origin)}"
            is_foreign = True
    if is_foreign:
        raise Refusal(403, "foreign_origin", message)


def _how_to_allow(url: URL) -> str:
    return (
        "If that name is your proxy's or service's, run `rayflame stop`, and then "
        f"`rayflame serve --allow-host NAME` (allow_hosts in Python) with the name {_name(url)}."
    )


def _name(url: URL) -> str:
    return (url.raw_host or "").rstrip(".")[:253]


def _place(url: URL) -> tuple[str, int | None]:
    return _name(url), url.explicit_port


def _parse(text: str) -> URL | None:
    try:
        url = URL(text)
        return url if url.host and url.explicit_port != 0 else None
    except (ValueError, UnicodeError):
        return None


def _is_own_name(name: str, bound: str) -> bool:
    if is_loopback(name) or name == bound:
        return True
    if is_loopback(bound):
        return False
    try:
        ipaddress.ip_address(name)  # nobody can point an address elsewhere
    except ValueError:
        # Nor a name without dots or inside a Kubernetes cluster, which are not in the public DNS.
        return (
            "." not in name
            or name == socket.gethostname().lower()
            or name.endswith((".svc", ".cluster.local"))
        )
    return True
