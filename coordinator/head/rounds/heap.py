"""Hands free memory back to the system."""

from __future__ import annotations

import ctypes

# glibc keeps the gaps that thousands of batches leave behind, and a profile's long columns fit in none.
_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


def trim() -> None:
    if _TRIM:
        _TRIM(0)
