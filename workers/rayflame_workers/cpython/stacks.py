"""One `Stack` object for equal frames, across all processes, since a node's workers are much alike."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import count, islice

from .samples import Code, Stack

MAX_DEPTH = 2048

# The cache is weighed in frames, which take 16 bytes each.
_MAX_WEIGHT = 400_000
_STACK_WEIGHT = 24
_KEY_BYTES = 8
_MAX_KEY_BYTES = _KEY_BYTES * MAX_DEPTH
_serials = count()
_known: dict[tuple[bytes, bool, bool], Stack] = {}
_weight = 0


@lru_cache(maxsize=2**15)
def shared_frame(code: Code, line: int) -> tuple[tuple[Code, int], bytes]:
    """The frame, and a key that no other frame ever gets. Keys are much cheaper to compare."""
    return (code, line), next(_serials).to_bytes(_KEY_BYTES, "little")


def stack_of(
    keys: Iterable[bytes], frames: Iterable[tuple[Code, int] | None], repaired: bool = False
) -> Stack:
    """`frames` are used only if their keys are new. Cuts what lies deeper than `MAX_DEPTH`."""
    global _weight
    joined = b"".join(keys)
    key = joined[:_MAX_KEY_BYTES], len(joined) > _MAX_KEY_BYTES, repaired
    stack = _known.get(key)
    if stack is None:
        if _weight > _MAX_WEIGHT:
            _known.clear()
            _weight = 0
        shown = tuple(islice(filter(None, frames), MAX_DEPTH))
        stack = _known[key] = Stack(shown, *key[1:])
        _weight += len(shown) + _STACK_WEIGHT
    return stack
