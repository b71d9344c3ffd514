"""The page and a profile in one file, which works from disk and makes no request."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from html import escape
from pathlib import Path

from coordinator.profile.model import ProfileData
from coordinator.report.viewer_data import viewer_data, viewer_pairing

_STATIC = Path(__file__).parents[1] / "static"
_POLICY = "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; img-src data:"
_NOTEBOOK_HEIGHT_PIXELS = 820


def render(profile: ProfileData, baseline: ProfileData | None = None, fragment: str = "") -> bytes:
    """With a `baseline`, the file has the differential graph. `fragment` is the address it opens on."""
    page = re.sub(
        r'<link rel="stylesheet" href="static/([\w.]+)">',
        lambda link: f"<style>\n{_read(link[1])}</style>",
        _read("index.html"),
    )
    parts = [
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f'<script type="importmap">{_import_map()}</script>',
        '<script type="module">import "rayflame/main.js";</script>',
        f'<meta name="opening" content="{escape(fragment)}">',
        _embedded("profile", viewer_data(profile)),
    ]
    if baseline is not None:
        parts.append(_embedded("baseline", viewer_data(baseline)))
        parts.append(_embedded("pairing", viewer_pairing(profile, baseline)))
    return page.replace('<script type="module" src="static/main.js"></script>', "\n".join(parts)).encode()


def render_view(profile: ProfileData, view: str) -> bytes:
    return render(profile, fragment=f"view={view}")


def notebook_html(profile: ProfileData) -> str:
    """The same viewer in a frame that cannot reach the notebook around it."""
    return (
        f'<iframe sandbox="allow-scripts" title="Profile: {escape(profile.title)}" '
        f'style="width:100%;height:{_NOTEBOOK_HEIGHT_PIXELS}px;border:0" '
        f'srcdoc="{escape(render(profile).decode())}"></iframe>'
    )


def _read(name: str) -> str:
    return (_STATIC / name).read_text(encoding="utf-8")


def _import_map() -> str:
    """Every module as a data URL. Those have no folder, so relative imports become mapped names."""
    imports = {}
    for path in sorted(_STATIC.glob("*.js")):
        source = _read(path.name).replace(' from "./', ' from "rayflame/')
        imports[f"rayflame/{path.name}"] = (
            f"data:text/javascript;base64,{b64encode(source.encode()).decode()}"
        )
    return json.dumps({"imports": imports})


def _embedded(name: str, data: bytes) -> str:
    # Without "<", no name in the profile can end the element.
    text = data.decode().replace("<", "\\u003c")
    return f'<script type="application/json" id="embedded-{name}">{text}</script>'
