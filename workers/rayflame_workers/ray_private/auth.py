"""Ray's token authentication."""

from __future__ import annotations

from ray._private.authentication import authentication_constants, authentication_utils
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

COOKIE: str = authentication_constants.AUTHENTICATION_TOKEN_COOKIE_NAME
COOKIE_SECONDS: int = authentication_constants.AUTHENTICATION_TOKEN_COOKIE_MAX_AGE


def token_is_required() -> bool:
    return bool(authentication_utils.is_token_auth_enabled())


def is_valid(token: str) -> bool:
    is_plausible = bool(token) and token.isascii() and token.isprintable()
    return is_plausible and bool(authentication_utils.validate_request_token(f"Bearer {token}"))


def own_token() -> str:
    """The token that this process has, from Ray's variables or its file. Empty if there is none."""
    headers = AuthenticationTokenLoader.instance().get_token_for_http_header()
    return next((str(header).removeprefix("Bearer ") for header in headers.values()), "")
