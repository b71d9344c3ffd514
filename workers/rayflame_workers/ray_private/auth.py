"""Ray's token authentication."""

from __future__ import annotations

from ray._private.authentication import authentication_constants, authentication_utils
from ray._private.authentication.http_token_authentication import get_auth_headers_if_auth_enabled

COOKIE: str = authentication_constants.AUTHENTICATION_TOKEN_COOKIE_NAME
COOKIE_SECONDS: int = authentication_constants.AUTHENTICATION_TOKEN_COOKIE_MAX_AGE


def token_is_required() -> bool:
    return bool(authentication_utils.is_token_auth_enabled())


def is_valid(token: str) -> bool:
    is_plausible = bool(token) and token.isascii() and token.isprintable()
    return is_plausible and bool(authentication_utils.validate_request_token(f"Bearer {token}"))


def own_token() -> str:
    """The token that this process uses."""
    (header,) = get_auth_headers_if_auth_enabled({}).values()
    return str(header).removeprefix("Bearer ")
