"""One `Stack` object for equal frames, across all processes, since a node's workers are much alike."""

from __future__ import annotations

from .samples import Code, Stack

MAX_DEPTH = 2048

# The cache is weighed in frames, which take 8 bytes each.
_MAX_WEIGHT = 500_000
_STACK_WEIGHT = 32


class _Stacks:
    def __init__(self) -> None:
        self._known: dict[tuple[tuple[tuple[Code, int], ...], bool, bool], Stack] = {}
        self._weight = 0

    def of(self, frames: tuple[tuple[Code, int], ...], repaired: bool = False) -> Stack:
        """Cuts what lies deeper than `MAX_DEPTH`."""
        key = frames[:MAX_DEPTH], len(frames) > MAX_DEPTH, repaired
        stack = self._known.get(key)
        if stack is None:
            if self._weight > _MAX_WEIGHT:
                self._known, self._weight = {}, 0
            stack = self._known[key] = Stack(*key)
            self._weight += len(stack.frames) + _STACK_WEIGHT
        return stack


stack_of = _Stacks().of
