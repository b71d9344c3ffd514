"""The formats in which a profile can be saved. docs/exports.md says what each one holds."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from coordinator.profile import file_format
from coordinator.profile.atomic import write_atomically
from coordinator.profile.model import ProfileData
from coordinator.profile.select import parse_view
from coordinator.report.exports import chrome, folded, html, pprof, speedscope


class Format(NamedTuple):
    name: str
    extension: str  # with its dot
    content_type: str
    render: Callable[[ProfileData], bytes]
    render_view: Callable[[ProfileData, str], bytes] | None = None

    def in_view(self, view: object) -> Callable[[ProfileData], bytes]:
        """Refuses at once a view that the format cannot hold."""
        name, render_view = parse_view(view), self.render_view
        if name == "full":
            return self.render
        if render_view is None:
            able = ", ".join(each.name for each in FORMATS.values() if each.render_view)
            raise ValueError(f"The format {self.name} cannot hold the view {name} alone. These can: {able}.")
        return lambda profile: render_view(profile, name)


FORMATS = {
    each.name: each
    for each in (
        Format("rayflame", ".rayflame", "application/octet-stream", file_format.encode),
        Format("html", ".html", "text/html", html.render, html.render_view),
        Format("folded", ".folded", "text/plain", folded.render, folded.render),
        Format("speedscope", ".speedscope.json", "application/json", speedscope.render, speedscope.render),
        Format("pprof", ".pb.gz", "application/octet-stream", pprof.render, pprof.render),
        Format("chrome", ".trace.json", "application/json", chrome.render),
    )
}

# What other tools call these formats. Each word serves as a name and as an extension.
_OTHER_WORDS = {
    "html": ("htm",),
    "folded": ("collapsed", "txt"),
    "pprof": ("pprof.gz",),
    "chrome": ("chrome.json", "chrometrace", "perfetto", "perfetto.json", "trace"),
}
_BY_WORD = {
    word: each
    for each in FORMATS.values()
    for word in (each.name, each.extension[1:], *_OTHER_WORDS.get(each.name, ()))
}


def find_format(name: object) -> Format:
    found = _BY_WORD.get(name.strip().lower().removeprefix(".")) if isinstance(name, str) else None
    if found is None:
        raise ValueError(f"format must be one of {', '.join(FORMATS)}, not {name!r}.")
    return found


def save(
    profile: ProfileData, path: str | os.PathLike[str], format: str | None = None, view: str = "full"
) -> None:
    """Without a `format`, the extension of `path` decides."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise ValueError(f"path must be a file name, not {path!r}.")
    target = Path(path).expanduser()
    write_atomically(target, choose_format(target, format).in_view(view)(profile))


def choose_format(path: Path, name: str | None) -> Format:
    return _format_of(path.name) if name is None else find_format(name)


def _format_of(file_name: str) -> Format:
    dotted = "." + file_name.strip().lower()  # so that `trace.json` counts too
    for word, found in _BY_WORD.items():
        if dotted.endswith(f".{word}"):
            return found
    choices = ", ".join(f"{each.name} ({each.extension})" for each in FORMATS.values())
    raise ValueError(
        f"The name {file_name!r} does not tell the format. Give a format, or use its extension: {choices}."
    )
