"""Reaches the coordinator, through Ray or over HTTP, by what the address looks like."""

from __future__ import annotations

import json
import logging
import socket
from functools import partial
from typing import Any, Protocol

import click
import ray
import requests
from yarl import URL

from coordinator.client.hook_env import open_driver
from coordinator.client.service import OVERHEAD_SECONDS, connect, decode
from coordinator.remote.calls import CoordinatorCalls
from coordinator.remote.settings import DEFAULT_PORT
from coordinator.report import queries
from coordinator.report.profile import Profile
from coordinator.request import errors
from coordinator.request.errors import Unavailable
from coordinator.request.messages import Narrowing, request_from_fields
from rayflame_workers.ray_private import auth, session

Fields = dict[str, Any]

_DASHBOARD_PORT = 8265
_CONNECT_SECONDS = 5.0
_ERRORS: dict[str, type[Exception]] = {
    **{kind.code: kind for kind in errors.ProfilerError.__subclasses__()},
    "bad_request": ValueError,
    "unauthorized": Unavailable,
}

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


def open_connection(address: str, sudo: bool = False) -> Connection:
    url = _http_address(address)
    if url and sudo:
        raise ValueError("--sudo never goes over HTTP. Run it on a node of the cluster, with --address auto.")
    if url:
        return _OverHttp(url)
    join_cluster(address)
    open_driver(always=True)  # or the command's own process would be reported as closed
    return _ThroughRay(Narrowing(sudo=sudo))


def join_cluster(address: str) -> None:
    if _http_address(address) or "://" in address:
        raise ValueError(
            f"This needs the cluster's own address (auto, or HOST:6379) as --address, not {address}."
        )
    # ray.init keeps trying a dead address for minutes.
    try:
        gcs_address = session.gcs_address(
            "auto" if address.strip().lower() in ("auto", "") else address.strip()
        )
        gcs = URL(f"//{gcs_address}")
        socket.create_connection((gcs.host, gcs.port or 0), _CONNECT_SECONDS).close()
    except (OSError, ValueError):
        hint = "Start one with `ray start --head`, or give --address."
        raise Unavailable(f"No Ray cluster answers at {address}. {hint}") from None
    try:
        ray.init(gcs_address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        raise Unavailable(
            f"Cannot join the Ray cluster at {gcs_address}: {' '.join(str(error).split())}"
        ) from None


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


class _OverHttp:
    def __init__(self, url: URL) -> None:
        self._session = requests.Session()
        for self._base in (url, url / "flame/"):  # the second is where Ray's dashboard has us
            response = self._send("GET", "api/session")
            if response.status_code == 401:  # not sooner: a cluster without a token refuses one
                self._session.headers["Authorization"] = f"Bearer {_token()}"
                response = self._send("GET", "api/session")
            if response.status_code in (401, 403):
                raise Unavailable(f"{url} refused the request: {_message(response)}")
            if response.ok and b"through_dashboard" in response.content:
                return
        raise Unavailable(
            f"rayflame does not answer at {url}. Run `rayflame serve` on the cluster, and use its address."
        )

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

    def _send(self, method: str, path: str, fields: Fields | None = None) -> requests.Response:
        try:
            timeout = (_CONNECT_SECONDS, OVERHEAD_SECONDS)
            return self._session.request(method, f"{self._base}{path}", json=fields, timeout=timeout)
        except requests.RequestException as error:
            raise Unavailable(f"Nothing answers at {self._base} ({type(error).__name__}).") from None

    def _ask(self, method: str, path: str, fields: Fields | None = None) -> requests.Response:
        response = self._send(method, path, fields)
        if not response.ok:
            raise _ERRORS.get(_error_fields(response).get("error", ""), errors.ProfilerError)(
                _message(response)
            )
        return response


def _error_fields(response: requests.Response) -> dict[str, str]:
    """Ray's dashboard, and any proxy on the way, refuse in plain text."""
    is_json = response.headers.get("Content-Type", "").startswith("application/json")
    return dict(response.json()) if is_json else {}


def _message(response: requests.Response) -> str:
    return _error_fields(response).get("message") or f"{response.status_code} {response.text[:200]}"


def _token() -> str:
    token = auth.own_token()
    if not token:
        places = "RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token"
        raise Unavailable(f"The cluster asks for its token. Put it in {places}.")
    return token
