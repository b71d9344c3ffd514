"""The caller's end of the coordinator."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from coordinator.client.hook_env import open_driver
from coordinator.profile import file_format
from coordinator.remote import launch
from coordinator.remote.calls import Actor, CoordinatorCalls, Method, P, R, WebCalls
from coordinator.remote.settings import Settings, parse_names
from coordinator.report.profile import Profile
from coordinator.request import parsing
from coordinator.request.errors import ProfilerError, Unavailable
from coordinator.request.messages import Request

# Beyond the window: finding the target, starting agents, last batches and outcomes, each of them bounded.
OVERHEAD_SECONDS = 60.0


class Service:
    """A running coordinator. `start` returns one."""

    def __init__(self, settings: Settings, actor: Actor[CoordinatorCalls]) -> None:
        self._settings = settings
        self._actor = actor

    def __repr__(self) -> str:
        return f"<rayflame at {self.url}>"

    @property
    def url(self) -> str:
        """The base of the page and of the routes."""
        return self._settings.url

    def link(self, profile: Profile | None = None) -> str:
        """An address of the page that logs its first visitor in, if the cluster has one token for all."""
        return self._link(profile.id if profile else None)

    def _link(self, profile_id: str | None) -> str:
        fields = [f"profile={profile_id}"] if profile_id else []
        launch.ensure_web(self._settings)
        web = launch.find(launch.WEB)
        if code := web and launch.get(web.send(WebCalls.login_code), OVERHEAD_SECONDS):
            fields.insert(0, f"code={code}")
        return self.url + ("#" if fields else "") + "&".join(fields)

    def submit(self, request: Request) -> Profile:
        """Blocks until the round has ended."""
        if not isinstance(request, Request):
            raise parsing.refuse("request", "a ProfileTask, a ProfileExecutor or a ProfileCluster", request)
        self._revive()
        profile_id = self._ask(CoordinatorCalls.begin, request)
        try:
            return self._result(profile_id, request.max * request.interval)
        except KeyboardInterrupt:
            self._actor.send(CoordinatorCalls.end, profile_id, if_alone=True)
            raise

    def _revive(self) -> None:
        require_connection()
        self._actor = launch.ensure_coordinator(self._settings)

    def _ask(self, method: Method[CoordinatorCalls, P, R], /, *arguments: P.args, **options: P.kwargs) -> R:
        return launch.get(self._actor.send(method, *arguments, **options), OVERHEAD_SECONDS)

    def _call(self, name: str, *arguments: object) -> Any:
        """As `_ask`, for scripts that have the method's name as text."""
        return self._ask(getattr(CoordinatorCalls, name), *arguments)

    def _result(self, profile_id: str, wait: float = 0.0) -> Profile:
        reply = self._actor.send(CoordinatorCalls.result, profile_id)
        return decode(launch.get(reply, wait + OVERHEAD_SECONDS))


def decode(encoded: bytes) -> Profile:
    return Profile._of(file_format.read(io.BytesIO(encoded), "The profile"))


def require_connection() -> None:
    if not ray.is_initialized():
        raise Unavailable("rayflame needs a connection to Ray: call ray.init() first.")
    if ray.util.client.ray.is_connected():
        raise Unavailable(
            "rayflame does not work over ray://; from outside the cluster, use its HTTP address."
        )


def start(
    host: str | None = None,
    port: int | None = None,
    *,
    history: str | os.PathLike[str] | None = None,
    history_mb: float | None = None,
    history_days: float | None = None,
    allow_get: bool | None = None,
    allow_insecure: bool | None = None,
    allow_hosts: str | Iterable[str] | None = None,
) -> Service:
    """Starts the coordinator on the head node, by default at 127.0.0.1:8266, or returns the running one.

    What is left out takes its default at the first start, and accepts what runs at any later one.
    """
    readers: dict[str, tuple[object, Any]] = {
        "host": (host, _parse_host),
        "port": (port, _parse_port),
        "history": (history, _parse_folder),
        "history_mb": (history_mb, parsing.parse_number),
        "history_days": (history_days, parsing.parse_number),
        "allow_get": (allow_get, parsing.parse_flag),
        "allow_insecure": (allow_insecure, parsing.parse_flag),
        "allow_hosts": (allow_hosts, parse_names),
    }
    return _connect({name: read(name, value) for name, (value, read) in readers.items() if value is not None})


def connect(packages: launch.Packages | None = None) -> Service:
    """An implicit start, which takes a free port if the default one is busy."""
    return _connect({}, any_port=True, packages=packages)


def stop() -> None:
    """Ends the coordinator. Returns once its name and its port are free. Saved profiles stay."""
    require_connection()
    launch.stop_all()


def _connect(
    asked: dict[str, Any], any_port: bool = False, packages: launch.Packages | None = None
) -> Service:
    require_connection()
    settings = launch.running_settings()
    if settings is None:
        if "history" not in asked and os.environ.get("RAYFLAME_HISTORY"):
            fresh = Settings(
                **asked, history=_parse_folder("RAYFLAME_HISTORY", os.environ["RAYFLAME_HISTORY"])
            )
        else:
            fresh = Settings(**asked)
        settings = launch.start(fresh, any_port, packages)
    try:
        settings.check_against(asked)
    except ProfilerError as error:
        if "_rayflame_bootstrap" not in sys.modules:
            raise
        # `rayflame run` was first, and the script would not have failed without it.
        warnings.warn(f"{error} Under `rayflame run`, it is used as it is.", RuntimeWarning, stacklevel=3)
    service = Service(settings, launch.ensure_coordinator(settings))
    with suppress(ProfilerError):  # a port that was taken meanwhile must not cost the caller a profile
        if not launch.find(launch.WEB):
            launch.ensure_web(settings)
    open_driver()
    return service


def _parse_host(field: str, value: object) -> str:
    return parsing.parse_text(field, value, "a host name or an address").lower().strip("[]")


def _parse_port(field: str, value: object) -> int:
    port = parsing.parse_count(field, value, least=0)
    if port > 65535:
        raise parsing.refuse(field, "at most 65535", value)
    return port


def _parse_folder(field: str, value: object) -> str:
    text = parsing.parse_text(
        field, os.fspath(value) if isinstance(value, os.PathLike) else value, "a folder"
    )
    return str(Path(text).expanduser().absolute())
