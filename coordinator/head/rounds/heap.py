"""Hands free memory back to the system."""

from __future__ import annotations

import asyncio
import ctypes
import sys

LARGE_SAMPLES = 1_000_000
# glibc keeps the gaps that thousands of batches leave behind, and a profile's long columns fit in none.
_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


async def trim_after(samples: int) -> None:
    """It is worth its time only when so many samples have been moved."""
    if _TRIM and samples > LARGE_SAMPLES:
        await asyncio.to_thread(_TRIM, 0)
