"""Reads a request's query string or JSON body."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web

from coordinator.profile.select import parse_view
from coordinator.request import parsing

_PROFILE_ID_DIGITS = 16

_READERS: dict[str, Callable[[str, Any], Any]] = {
    "vertex": parsing.parse_text,
    "frame": parsing.parse_text,
    "format": parsing.parse_text,
    "type": parsing.parse_text,
    "subtask": partial(parsing.parse_count, least=0),
    "subtaskindex": parsing.parse_text,
    "view": lambda _, value: parse_view(value),
    "ray_frames": parsing.parse_flag,
    "if_alone": parsing.parse_flag,
    "details": parsing.parse_flag,
    "min_share": parsing.parse_share,
    "against": partial(parsing.parse_id, longest=_PROFILE_ID_DIGITS),
    "pruned": parsing.parse_flag,
    "start": partial(parsing.parse_seconds, may_be_zero=True),
    "end": parsing.parse_seconds,
    "fragment": lambda _, value: value.removeprefix("#"),
    "since": parsing.parse_text,
    "until": parsing.parse_text,
    "target": parsing.parse_text,
    "points": parsing.parse_count,
    "baseline": partial(parsing.parse_id, longest=_PROFILE_ID_DIGITS),
}


def profile_id(request: web.Request) -> str:
    return parsing.parse_id("id", request.match_info["id"], _PROFILE_ID_DIGITS)


def query_fields(request: web.Request) -> dict[str, str]:
    """An empty value counts as left out, as a form sends it."""
    for name in request.query:
        if len(set(request.query.getall(name))) > 1:
            raise ValueError(f"{name[:100]} is given more than once.")
    return {name: value for name, value in request.query.items() if value.strip()}


def options(request: web.Request, *allowed: str) -> dict[str, Any]:
    fields = query_fields(request)
    for name in fields:
        if name not in allowed:
            raise ValueError(f"{name[:100]!r} is not a field. The fields are {', '.join(allowed) or 'none'}.")
    return {name: _READERS[name](name, value) for name, value in fields.items()}


async def body_fields(request: web.Request) -> dict[str, Any]:
    """The JSON object of a POST, or the query of its GET form."""
    if request.method != "POST":
        return dict(query_fields(request))
    options(request)
    try:
        fields = json.loads((await request.read()).strip() or b"{}")
    except (ValueError, RecursionError, web.RequestPayloadError) as error:
        raise ValueError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(fields, dict):
        raise ValueError('The body must be a JSON object, such as {"task_id": "shard"}.')
    return fields
