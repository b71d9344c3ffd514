"""Small pages for a person who has followed a link, where a script would get JSON or a redirect."""

from __future__ import annotations

import html

from aiohttp import web

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'",
}


def is_browser(request: web.Request) -> bool:
    return "text/html" in request.headers.get("Accept", "")


def go_to(address: str) -> web.Response:
    """Ray's proxy would follow a redirect itself, and the browser would never hear of it."""
    quoted = html.escape(address)
    return _page(f'<meta http-equiv="refresh" content="0;url={quoted}"><a href="{quoted}">rayflame</a>', 200)


def failure(status: int, message: str, home: str | None) -> web.Response:
    """`home` is the address of the page, if that is likely to open."""
    onward = f'<p><a href="{home}">See what runs now, and the earlier profiles</a></p>' if home else ""
    return _page(
        '<meta name="viewport" content="width=device-width"><title>rayflame</title>'
        '<html lang="en" style="color-scheme:light dark;font:15px/1.5 system-ui,sans-serif">'
        '<main style="max-width:36em;margin:15vh auto;padding:1em"><h1>rayflame cannot show this</h1>'
        f'<p role="alert">{html.escape(message)}</p>{onward}</main>',
        status,
    )


def _page(markup: str, status: int) -> web.Response:
    text = f"<!doctype html>{markup}"
    return web.Response(text=text, status=status, content_type="text/html", headers=_HEADERS)
