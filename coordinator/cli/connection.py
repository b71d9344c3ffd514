"""Reaches the coordinator, through Ray or over HTTP, by what the address looks like."""

from __future__ import annotations

import json
import socket
from contextlib import suppress
from functools import partial
from typing import Any, Protocol
from urllib.parse import urlencode

import click
import ray
import requests
from yarl import URL

from coordinator.cli.demo.beside import running_demos
from coordinator.cli.http_client import NO_TOKEN, HttpClient
from coordinator.client.hook_env import open_driver
from coordinator.client.service import connect, decode
from coordinator.remote.calls import CoordinatorCalls
from coordinator.remote.settings import DEFAULT_PORT, is_loopback
from coordinator.report import queries
from coordinator.report.profile import Profile
from coordinator.request.errors import Unavailable
from coordinator.request.messages import Narrowing, request_from_fields
from coordinator.request.watching import Range, Target, WatchRequest
from rayflame_workers.ray_private import auth, own_job, session

Fields = dict[str, Any]

_DASHBOARD_PORT = 8265
_CONNECT_SECONDS = 5.0

address_option = click.option(
    "--address",
    envvar="RAY_ADDRESS",
    show_envvar=True,
    default="auto",
    help="The Ray cluster (auto, or HOST:6379), rayflame's HTTP address, or that of Ray's dashboard.",
)
sudo_option = click.option(
    "--sudo", is_flag=True, help="Open closed workers through passwordless sudo, for this request alone."
)


class Connection(Protocol):
    def targets(self) -> Any: ...
    def history(self) -> Any: ...
    def doctor(self) -> Any: ...
    def dump(self, fields: Fields) -> Any: ...
    def begin(self, fields: Fields) -> str: ...
    def status(self, profile_id: str) -> Any: ...
    def leave(self, profile_id: str) -> None: ...
    def fetch(self, profile_id: str) -> Profile: ...
    def link(self, profile: Profile) -> str: ...
    def watch(self, fields: Fields) -> Any: ...
    def unwatch(self) -> Any: ...
    def watch_status(self) -> Any: ...
    def look_back(self, fields: Fields, target: Target) -> str: ...
    def incidents(self, fields: Fields) -> Any: ...


def open_connection(address: str, sudo: bool = False) -> Connection:
    _prepare_for_demo(address)
    url = _http_address(address)
    if url is None:
        join_cluster(address)
    elif sudo:
        if not _join_behind_dashboard(HttpClient(url)):
            raise ValueError(
                "--sudo never goes over HTTP. Run it on a node of the cluster, with --address auto."
            )
    else:
        client = HttpClient(url)
        for base in (url, url / "flame/"):  # the second is where Ray's dashboard has us
            if "through_dashboard" in client.probe(base / "api/session"):
                return _OverHttp(client, base)
        if not _join_behind_dashboard(client):
            raise Unavailable(
                f"rayflame does not answer at {url}. Run `rayflame serve` on a node, and use its address."
            )
    open_driver(always=True)  # or the command's own process would be reported as closed
    return _ThroughRay(Narrowing(sudo=sudo))


def join_cluster(address: str) -> None:
    _prepare_for_demo(address)
    url = _http_address(address)
    if url is None and "://" not in address:
        _join(address)
    elif url is None or not _join_behind_dashboard(HttpClient(url)):
        raise ValueError(
            f"This needs the cluster's own address (auto, or HOST:6379) as --address, not {address}."
        )


def _prepare_for_demo(address: str) -> None:
    """If the address leads to this user's demo, takes on its token, and keeps to loopback as it does."""
    if not (demos := running_demos()):
        return
    with suppress(OSError, ValueError):
        is_auto = address.strip().lower() in ("auto", "")
        url = _http_address(address) or URL(
            f"//{session.gcs_address('auto') if is_auto else address.strip()}"
        )
        if url.port in demos and (is_auto or is_loopback(url.host or "")):
            session.keep_to_loopback()
            auth.use_token(demos[url.port])


def _join_behind_dashboard(client: HttpClient) -> bool:
    """People keep the dashboard's address in RAY_ADDRESS for `ray job`. False if this is no dashboard."""
    if client.url.port == DEFAULT_PORT:
        return False
    session_name = client.probe(client.url / "api/version").get("session_name")
    if not session_name:
        return False
    elsewhere = Unavailable(
        f"{client.url} is the dashboard of a cluster that this machine is no node of. Run this on a node, "
        f"or run `rayflame serve` on one and give its address (http://HOST:{DEFAULT_PORT}) as --address."
    )
    try:
        gcs_address = session.gcs_address("auto")
    except OSError:
        raise elsewhere from None
    if not answers(gcs_address):
        raise elsewhere
    _join(gcs_address)
    if session.name() != session_name:
        raise elsewhere
    return True


def answers(gcs_address: str) -> bool:
    try:
        gcs = URL(f"//{gcs_address}")
        socket.create_connection((gcs.host, gcs.port or 0), _CONNECT_SECONDS).close()
    except (OSError, ValueError):
        return False
    return True


def _join(address: str) -> None:
    try:
        gcs_address = session.gcs_address(
            "auto" if address.strip().lower() in ("auto", "") else address.strip()
        )
    except (OSError, ValueError):
        gcs_address = ""
    if not (gcs_address and answers(gcs_address)):  # ray.init keeps trying a dead address for minutes
        hint = "Start one with `ray start --head`, or give --address."
        raise Unavailable(f"No Ray cluster answers at {address}. {hint}")
    if auth.token_is_required() and not auth.own_token():
        raise Unavailable(f"{NO_TOKEN} If the cluster has none, set RAY_AUTH_MODE=disabled.")
    try:
        own_job.join(gcs_address)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        # Before 2.61, Ray gives no reason when its token is refused.
        reason = (
            " ".join(str(error).split()) or "if it has a token, check RAY_AUTH_TOKEN or ~/.ray/auth_token."
        )
        raise Unavailable(f"Cannot join the Ray cluster at {gcs_address}: {reason}") from None


def _http_address(address: str) -> URL | None:
    text = address.strip()
    is_http = text.lower().startswith(("http://", "https://"))
    if not is_http and not text.rstrip("/").endswith((f":{DEFAULT_PORT}", f":{_DASHBOARD_PORT}")):
        return None
    url = URL(text if is_http else f"http://{text}")
    return url.with_path(url.path.rstrip("/") + "/")  # without a pasted link's fragment


class _ThroughRay:
    def __init__(self, narrowing: Narrowing) -> None:
        self._narrowing = narrowing
        self._service = connect()
        self._ask = self._service._ask

    def targets(self) -> Any:
        return self._ask(CoordinatorCalls.targets)

    def history(self) -> Any:
        return self._ask(CoordinatorCalls.statuses)

    def doctor(self) -> Any:
        return self._ask(CoordinatorCalls.doctor, self._narrowing.sudo)

    def dump(self, fields: Fields) -> Any:
        return json.loads(
            self._ask(
                CoordinatorCalls.dump, request_from_fields(fields), partial(queries.dump), self._narrowing
            )
        )

    def begin(self, fields: Fields) -> str:
        return self._ask(CoordinatorCalls.begin, request_from_fields(fields), self._narrowing)

    def status(self, profile_id: str) -> Any:
        return self._ask(CoordinatorCalls.status, profile_id)

    def leave(self, profile_id: str) -> None:
        self._ask(CoordinatorCalls.end, profile_id, if_alone=True)

    def fetch(self, profile_id: str) -> Profile:
        return decode(
            self._ask(CoordinatorCalls.query, profile_id, partial(queries.export, format="rayflame"))
        )

    def link(self, profile: Profile) -> str:
        return self._service.link(profile)

    def watch(self, fields: Fields) -> Any:
        return self._ask(CoordinatorCalls.watch, WatchRequest(**fields))

    def unwatch(self) -> Any:
        return self._ask(CoordinatorCalls.unwatch)

    def watch_status(self) -> Any:
        return self._ask(CoordinatorCalls.watch_status)

    def look_back(self, fields: Fields, target: Target) -> str:
        return str(self._ask(CoordinatorCalls.look_back, Range.of(**fields), target)["id"])

    def incidents(self, fields: Fields) -> Any:
        return self._ask(CoordinatorCalls.incidents, Range.of(**fields) if fields else None)


class _OverHttp:
    def __init__(self, client: HttpClient, base: URL) -> None:
        self._client = client
        self._base = base

    def targets(self) -> Any:
        return self._ask("GET", "api/targets").json()

    def history(self) -> Any:
        return self._ask("GET", "api/profiles").json()["profiles"]

    def doctor(self) -> Any:
        return self._ask("POST", "api/doctor").json()

    def dump(self, fields: Fields) -> Any:
        return self._ask("POST", "api/dump", fields).json()

    def begin(self, fields: Fields) -> str:
        return str(self._ask("POST", "api/profiles", fields).json()["id"])

    def status(self, profile_id: str) -> Any:
        return self._ask("GET", f"api/profiles/{profile_id}?details=false").json()

    def leave(self, profile_id: str) -> None:
        self._ask("DELETE", f"api/profiles/{profile_id}?if_alone=true")

    def fetch(self, profile_id: str) -> Profile:
        return decode(self._ask("GET", f"api/profiles/{profile_id}/export").content)

    def link(self, profile: Profile) -> str:
        return f"{self._base}#profile={profile.id}"

    def watch(self, fields: Fields) -> Any:
        return self._ask("POST", "api/watch", fields).json()

    def unwatch(self) -> Any:
        return self._ask("DELETE", "api/watch").json()

    def watch_status(self) -> Any:
        return self._ask("GET", "api/watch").json()

    def look_back(self, fields: Fields, target: Target) -> str:
        query = urlencode(
            fields | {"target": ",".join(target) if isinstance(target, tuple) else target or ""}
        )
        return str(self._ask("GET", f"api/look_back?{query}").json()["id"])

    def incidents(self, fields: Fields) -> Any:
        return self._ask("GET", f"api/incidents?{urlencode(fields)}").json()["incidents"]

    def _ask(self, method: str, path: str, fields: Fields | None = None) -> requests.Response:
        return self._client.ask(method, f"{self._base}{path}", fields)
