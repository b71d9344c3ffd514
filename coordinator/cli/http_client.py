"""Requests to rayflame's routes or Ray's dashboard: the token, and refusals as our own errors."""

from __future__ import annotations

from typing import Any

import requests
from yarl import URL

from coordinator.client.service import OVERHEAD_SECONDS
from coordinator.request import errors
from coordinator.request.errors import Unavailable
from rayflame_workers.ray_private import auth

NO_TOKEN = (
    "The cluster's token is needed. Put it in RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or ~/.ray/auth_token."
)

_CONNECT_SECONDS = 5.0
_ERRORS: dict[str, type[Exception]] = {
    **{kind.code: kind for kind in errors.ProfilerError.__subclasses__()},
    "bad_request": ValueError,
    "unauthorized": Unavailable,
}


class HttpClient:
    def __init__(self, url: URL) -> None:
        self.url = url
        self._session = requests.Session()

    def probe(self, url: URL) -> dict[str, Any]:
        """The JSON object at `url`, or an empty one if there is none."""
        response = self._send("GET", str(url))
        if response.status_code == 401:  # not sooner: a cluster without a token refuses one
            if not (token := auth.own_token()):
                raise Unavailable(NO_TOKEN)
            self._session.headers["Authorization"] = f"Bearer {token}"
            response = self._send("GET", str(url))
        if response.status_code in (401, 403):
            raise Unavailable(f"{self.url} refused the request: {_message(response)}")
        return _fields(response) if response.ok else {}

    def ask(self, method: str, url: str, fields: dict[str, Any] | None = None) -> requests.Response:
        response = self._send(method, url, fields)
        if not response.ok:
            raise _ERRORS.get(_fields(response).get("error", ""), errors.ProfilerError)(_message(response))
        return response

    def _send(self, method: str, url: str, fields: dict[str, Any] | None = None) -> requests.Response:
        try:
            return self._session.request(
                method, url, json=fields, timeout=(_CONNECT_SECONDS, OVERHEAD_SECONDS)
            )
        except requests.RequestException as error:
            hint = "On a node of the cluster, `--address auto` needs no HTTP."
            raise Unavailable(f"Nothing answers at {self.url} ({type(error).__name__}). {hint}") from None


def _fields(response: requests.Response) -> dict[str, Any]:
    """Ray's dashboard, and any proxy on the way, may answer in plain text."""
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        return {}


def _message(response: requests.Response) -> str:
    return _fields(response).get("message") or f"{response.status_code} {response.text[:200]}"
