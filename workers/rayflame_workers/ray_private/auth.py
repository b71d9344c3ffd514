"""Ray's token authentication."""

from __future__ import annotations

import os
from pathlib import Path

from ray import _raylet
from ray._private.authentication import authentication_constants, authentication_utils
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

COOKIE: str = authentication_constants.AUTHENTICATION_TOKEN_COOKIE_NAME
COOKIE_SECONDS: int = authentication_constants.AUTHENTICATION_TOKEN_COOKIE_MAX_AGE
_MODE = "RAY_AUTH_MODE"


def token_is_required() -> bool:
    return bool(authentication_utils.is_token_auth_enabled())


def is_valid(token: str) -> bool:
    is_plausible = bool(token) and token.isascii() and token.isprintable()
    return is_plausible and bool(authentication_utils.validate_request_token(f"Bearer {token}"))


def tokens_are_personal() -> bool:
    """Kubernetes token mode: each user has a token, and a node's own is that of its pod's service account."""
    is_on = getattr(_raylet, "is_k8s_token_auth_enabled", None)  # a mode of its own in older releases
    return bool(is_on()) if is_on else os.environ.get(_MODE, "").lower() == "k8s"


def own_token() -> str:
    """The token that this process has, from Ray's variables or its file. Empty if there is none."""
    if tokens_are_personal():
        headers = AuthenticationTokenLoader.instance().get_token_for_http_header()
        return next((str(header).removeprefix("Bearer ") for header in headers.values()), "")
    # Ray's loader finds nothing in some modes, and ends the process in others.
    try:
        path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
        return os.environ.get("RAY_AUTH_TOKEN", "").strip() or path.read_text().strip()
    except (OSError, ValueError):
        return ""


def use_token(token: str) -> None:
    """For this process, in place of whatever it would have found."""
    if token:
        os.environ.update({"RAY_AUTH_TOKEN": token, _MODE: "token"})
        Config.initialize("")


def use_token_if_present() -> None:
    """Before 2.61 Ray sends no token unless the mode is set, and a cluster that needs none accepts any."""
    if _MODE not in os.environ and not token_is_required() and own_token():
        os.environ[_MODE] = "token"
        Config.initialize("")
