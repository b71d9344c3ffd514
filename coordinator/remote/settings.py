"""How the service is set up. The first start decides, and each actor keeps a copy to restart the other."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from yarl import URL

from coordinator.request import parsing
from coordinator.request.errors import ProfilerError
from rayflame_workers import __version__

DEFAULT_PORT = 8266


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    history: str | None = None  # None: the default folder on the head
    history_mb: float = 1024.0
    history_days: float = 30.0
    allow_get: bool = False
    allow_insecure: bool = False
    allow_hosts: tuple[str, ...] = ()
    version: str = __version__
    url: str = ""  # known once the port is bound

    def check_against(self, asked: dict[str, Any]) -> None:
        if self.version != __version__:
            raise ProfilerError(
                f"The running coordinator is rayflame {self.version}, and this is {__version__}. "
                "Call coordinator.stop() or `rayflame stop`, and start it again."
            )
        for name in (each.name for each in fields(self) if each.name in asked):
            if asked[name] != getattr(self, name) and (name, asked[name]) != ("port", 0):
                raise ProfilerError(
                    f"A coordinator already runs at {self.url} with {name}={getattr(self, name)!r}, not "
                    f"{asked[name]!r}. Leave out {name}, or call coordinator.stop() or `rayflame stop` first."
                )


def parse_names(field: str, value: object) -> tuple[str, ...]:
    """Host names as people have them: one or many, with commas, or as pasted addresses."""
    expected = "host names, such as flame.example.com"
    names = set()
    for item in value if isinstance(value, Iterable) and not isinstance(value, str) else [value]:
        for text in parsing.parse_text(field, item, expected).replace(",", " ").split():
            try:
                name = (URL(text if "://" in text else f"//{text}").raw_host or "").rstrip(".")
            except ValueError:
                name = ""
            if not re.fullmatch(r"[\w.:-]+", name):
                raise parsing.refuse(field, expected, text)
            names.add(name)
    return tuple(sorted(names))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
