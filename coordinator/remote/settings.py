"""How the service is set up. The first start decides, and each actor keeps a copy to restart the other."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass, fields
from typing import Any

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


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
