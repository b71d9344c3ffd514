"""Reduces a stack to what its author would recognise: their own lines, and the call that leaves them.

C calls have no frame, so a sleep, a lock and a read look alike. What a thread waits for is known only
where a frame's name says so.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache

import numpy as np

from coordinator.profile.columns import Array
from coordinator.profile.stacks import Location, StackTable
from rayflame_workers.protocol import CYTHON_ENDINGS, Frame
from rayflame_workers.ray_private import names


class Wait(IntEnum):
    """What a frame's name says that it waits for. Higher is more surely the peers."""

    NOTHING = 0
    SOMETHING = 1
    INPUT = 2  # an idle consumer or server
    PEERS = 3


_PEER_WORDS = re.compile(
    r"barrier|rendezvous|all_?(reduce|gather|to_?all)|reduce_scatter|broadcast|synchroni[sz]e"
    r"|(^|_)sync($|_grad|_param|_weight)|wait\w*_(peer|other|all|every|rank)"
)
_WAIT_WORDS = re.compile(r"(^|_)a?wait")
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
_IMPORTLIB = "<frozen importlib"
_INPUT_CALLS = {
    ("queue.py", "get"),
    ("multiprocessing/queues.py", "get"),
    names.QUEUE_GET,
    ("asyncio/queues.py", "get"),
    ("socket.py", "accept"),
    ("socketserver.py", "serve_forever"),
}
# To the kernel these are locks, but nobody holds them. Each ends when another calls the method that is given.
_SIGNALS = {
    "Event.wait": "set",
    "Condition.wait": "notify",
    "Condition.wait_for": "notify",
    "Queue.join": "task_done",
}


@dataclass(frozen=True, eq=False)
class Place:
    """Equal places are one object, so they hash by identity."""

    table: StackTable
    path: tuple[Location, ...]  # the user's own frames, root first. Without any, just the leaf
    outside: tuple[int, ...]  # the frame that the innermost of them calls, then any that name a wait
    is_own: bool
    imports: bool  # a worker does that once, so it is start-up and not the work itself
    number: int  # in `Places.all`

    @property
    def frame(self) -> Frame:
        return self.table.frames[self.path[-1].frame]

    @property
    def line(self) -> int:
        return self.path[-1].line

    @property
    def call(self) -> str:
        """The function outside the user's code, or "" where there is none or it has no frame."""
        if not self.outside:
            return ""
        called = self.table.frames[self.outside[0]]
        if called.file == names.API_FILE and called.function in ("get", "wait", "put"):
            return f"ray.{called.function}"
        return called.function

    @property
    def called_file(self) -> str:
        """That of `call`."""
        return self.table.frames[self.outside[0]].file if self.outside else ""

    @property
    def position(self) -> str:
        return f"{self.frame.file}:{self.line}" if self.line else self.frame.file

    @property
    def phrase(self) -> str:
        """Such as "`ray.get` at train.py:41"."""
        name = f"`{self.call or self.frame.function}`"
        return f"{name} at {self.position}" if self.position else name

    @property
    def chain(self) -> str:
        """The way from the task's function down, such as "`load` > `Event.wait` at train.py:41"."""
        steps = [*dict.fromkeys(self.table.frames[at.frame].function for at in self.path[1:] or self.path)]
        steps = [f"`{name}`" for name in (*steps[:1], *steps[1:][-2:], self.call) if name]
        return " > ".join(steps) + f" at {self.position}" * bool(self.position)

    @cached_property
    def frames(self) -> frozenset[int]:
        return frozenset(at.frame for at in self.path)

    @cached_property
    def barrier_call(self) -> tuple[Location, ...]:
        """The path up to the line that calls a barrier of the user's own. Empty without one."""
        waits = [_wait_of(self.table.frames[at.frame]) for at in self.path]
        return self.path[: waits.index(Wait.PEERS, 1)] if Wait.PEERS in waits[1:] else ()

    @property
    def meets_peers(self) -> bool:
        """Whether a name says that it is in a collective or at a barrier."""
        frames = [
            self.table.frames[frame] for frame in (*(self.frames - {self.path[0].frame}), *self.outside)
        ]
        return any(_wait_of(frame) is Wait.PEERS and frame.file != names.API_FILE for frame in frames)

    @property
    def reduces(self) -> bool:
        """DDP's ranks meet inside `backward`."""
        return self.call.endswith(".backward")

    @property
    def is_report(self) -> bool:
        """Whether it calls Ray Train or Tune. In a rank that is `report`, which needs all ranks."""
        return self.called_file.startswith(names.RUNNER_PACKAGES)

    @property
    def signal(self) -> str:
        """The method that would end its wait, such as `set` for an event. Else empty."""
        return _SIGNALS.get(self.call, "")

    @property
    def holds_callers(self) -> bool:
        """Whether it looks like the method of an actor at which others meet."""
        return self.call.endswith(("Event.wait", "Condition.wait")) or _wait_of(self.frame) is Wait.PEERS

    def waits_for(self, unlike: Place | None = None) -> Wait:
        """Own frames that `unlike` has too say nothing, and neither does the name of the task itself."""
        shared = unlike.frames if unlike else {self.path[0].frame}
        waits = {_wait_of(self.table.frames[frame]) for frame in (*(self.frames - shared), *self.outside)}
        # Ray's queue waits through `ray.get`, and a barrier may be built on a queue.
        named = {_wait_of(self.table.frames[frame]) for frame in self.frames - shared}
        if Wait.INPUT in waits and Wait.PEERS not in named:
            return Wait.INPUT
        return max(waits, default=Wait.NOTHING)


class Places:
    """The place of each stack of a table."""

    def __init__(self, table: StackTable) -> None:
        self._table = table
        self._waiting = {index for index, frame in enumerate(table.frames) if _wait_of(frame)}
        importers = {index for index, frame in enumerate(table.frames) if frame.file.startswith(_IMPORTLIB)}
        self._importing = {index for index, at in enumerate(table.locations) if at.frame in importers}
        # Older files have Cython's coroutines as the user's.
        self._are_users = [f.kind == "user" and not f.file.endswith(CYTHON_ENDINGS) for f in table.frames]
        # Before 3.12 these have frames, but their author sees one function.
        self._are_comprehensions = [frame.function.endswith(_COMPREHENSIONS) for frame in table.frames]
        known: dict[tuple[tuple[Location, ...], tuple[int, ...], bool, bool], int] = {}
        numbers = [known.setdefault(self._reduce(stack), len(known)) for stack in range(len(table.stacks))]
        self.all = [Place(table, *fields, number) for fields, number in known.items()]
        self.numbers = np.array(numbers, np.int64)  # by stack: the index into `all`
        self.are_own = self.by_stack(lambda place: place.is_own)

    def __getitem__(self, stack: int) -> Place:
        return self.all[int(self.numbers[stack])]

    def by_stack(self, ask: Callable[[Place], object], dtype: type = bool) -> Array:
        """The answer for each stack, from asking each place once."""
        return np.array([ask(place) for place in self.all], dtype)[self.numbers]

    def named(self, amounts: Array) -> Counter[Place]:
        """From an amount for each place."""
        used = np.flatnonzero(amounts)
        return Counter(
            dict(zip(map(self.all.__getitem__, used.tolist()), amounts[used].tolist(), strict=True))
        )

    def _reduce(self, stack: int) -> tuple[tuple[Location, ...], tuple[int, ...], bool, bool]:
        shown = self._table.shown(stack)
        depths = self._own_depths(stack, shown)
        named = [depth for depth in depths if not self._are_comprehensions[shown[depth].frame]] or depths
        path = tuple(map(shown.__getitem__, named)) or shown[-1:]
        below = [at.frame for at in shown[depths[-1] + 1 :]] if depths else []
        called = [frame for frame in below if not self._is_decorator(frame)][:1] or below[:1]
        outside = (*called, *(frame for frame in below if frame in self._waiting and frame not in called))
        return path, outside, bool(depths), not self._importing.isdisjoint(self._table.stacks[stack])

    def _is_decorator(self, frame: int) -> bool:
        """The caller wrote the name of the function inside it."""
        return "<locals>" in self._table.frames[frame].function

    def _own_depths(self, stack: int, shown: tuple[Location, ...]) -> list[int]:
        if depths := [depth for depth, at in enumerate(shown) if self._are_users[at.frame]]:
            return depths
        frames = [self._table.frames[at.frame] for at in shown]
        # Many users install their code, which makes it a library at the root of the stack. A module
        # there, or a library below one of Ray's chores, is Ray's own business.
        if frames[0].kind != "library" or frames[0].function == "<module>":
            return []
        package = frames[0].file.partition("/")[0]
        if package in names.SERVE_LIBRARIES or package.endswith(CYTHON_ENDINGS):
            return []
        if any(frame.file.startswith(names.HOUSEKEEPING) for frame, _ in self._table.trace(stack, True)):
            return []
        return [
            depth
            for depth, frame in enumerate(frames)
            if frame.kind == "library" and frame.file.partition("/")[0] == package
        ]


@lru_cache(maxsize=2**16)
def _wait_of(frame: Frame) -> Wait:
    name = frame.function.rpartition(".")[2].lower()
    if (frame.file, name) in _INPUT_CALLS:
        return Wait.INPUT
    if frame.file == names.API_FILE and name in ("get", "wait"):
        return Wait.PEERS
    if _PEER_WORDS.search(name) or "barrier." in frame.function.lower():
        return Wait.PEERS
    return Wait.SOMETHING if _WAIT_WORDS.search(name) else Wait.NOTHING
