"""The tree of calls seen in a process. It turns known frames into their `Stack` in a few look-ups."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from .codes import Codes, RemoteCode
from .memory import Witness
from .objects import Objects
from .samples import Code, Stack

MAX_DEPTH = 2048

# The cache is weighed in frames of finished stacks, which take some 30 bytes each.
_MAX_WEIGHT = 60_000
_CALL_WEIGHT = 20
_WITNESS_WEIGHT = 3


@dataclass(slots=True, eq=False)
class Call:
    caller: Call | None = None
    code: RemoteCode | None = None
    frame: tuple[Code, int] | None = None
    site: tuple[int, int] = (0, 0)  # the frame's code and instruction fields
    depth: int = 0
    resumable: bool = False
    in_generated_code: bool = False
    callees: dict[tuple[int, int], Call] = field(default_factory=dict)
    stack: Stack | None = None
    witnesses: dict[Call, Witness] = field(default_factory=dict)  # of the code up to some caller

    def upwards(self) -> Iterator[Call]:
        call: Call | None = self
        while call:
            yield call
            call = call.caller


class CallTree:
    def __init__(self, objects: Objects) -> None:
        self._memory = objects.memory
        self.codes = Codes(objects)
        self._clear()

    def _clear(self) -> None:
        self.root = Call()
        self.edges: set[tuple[tuple[int, int], int]] = set()  # (call site, code called from there)
        self._stacks: dict[tuple[tuple[tuple[Code, int], ...], bool, bool], Stack] = {}
        self._witnesses: dict[tuple[RemoteCode, ...], Witness] = {}
        self._weight = 0

    def trim(self) -> bool:
        """Starts again, with a new `root`, if the tree has grown too large."""
        if self._weight <= _MAX_WEIGHT:
            return False
        self._clear()
        return True

    def add(self, caller: Call, site: tuple[int, int], module_globals: int) -> Call:
        code = self.codes.at(site[0], module_globals)
        frame = self.codes.frame(code, site[1])
        depth = caller.depth + (frame is not None)
        in_generated_code = caller.in_generated_code or code.generated
        call = caller.callees[site] = Call(
            caller, code, frame, site, depth, code.resumable, in_generated_code
        )
        self.edges.add((caller.site, site[0]))
        self._weight += _CALL_WEIGHT
        return call

    def is_current(self, leaf: Call, trusted: Call) -> bool:
        """Whether the code of each call below `trusted` is still the one we know. Forgets calls of others."""
        if leaf is trusted:
            return True
        if leaf.caller is trusted and leaf.code:
            witness = leaf.code.witness
        else:
            witness = leaf.witnesses.get(trusted) or self._witness(leaf, trusted)
        if witness.holds(self._memory):
            return True
        for call in leaf.upwards():
            if call.code and call.caller and not self.codes.is_current(call.code):
                call.caller.callees.pop(call.site, None)
        return False

    def _witness(self, leaf: Call, trusted: Call) -> Witness:
        calls = takewhile(lambda call: call is not trusted, leaf.upwards())
        codes = tuple({call.code: None for call in calls if call.code})
        if codes not in self._witnesses:
            self._witnesses[codes] = Witness.join([code.witness for code in codes])
            self._weight += _WITNESS_WEIGHT * len(codes)
        witness = leaf.witnesses[trusted] = self._witnesses[codes]
        return witness

    def stack(self, leaf: Call) -> Stack:
        if leaf.stack is None:
            frames = [call.frame for call in leaf.upwards() if call.frame][::-1]
            leaf.stack = self.intern(tuple(frames[:MAX_DEPTH]), cut=len(frames) > MAX_DEPTH)
        return leaf.stack

    def intern(self, frames: tuple[tuple[Code, int], ...], cut: bool, repaired: bool = False) -> Stack:
        new = Stack(frames, cut, repaired)
        stack = self._stacks.setdefault((frames, cut, repaired), new)
        if stack is new:
            self._weight += len(frames)
        return stack
