"""Single-use codes, which stand in for the token in a printed link."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable

from cachetools import TTLCache

CODE_SECONDS = 3600.0


class LoginCodes:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._codes: TTLCache[str, bool] = TTLCache(1024, CODE_SECONDS, timer=clock)

    def issue(self) -> str:
        code = secrets.token_hex(16)
        self._codes[code] = True
        return code

    def redeem(self, code: str) -> bool:
        return self._codes.pop(code, False)
