"""One step of a wait, and how the waits for several things add up to one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from rayflame_workers.attribution.traces import frame_of
from rayflame_workers.cpython import Code, Value
from rayflame_workers.protocol import NO_WAIT, Wait

# The kinds that lead to other work. Of a mixed wait, the first that is present is reported.
EDGES = ("tasks", "deployment", "child", "thread")


class Link(NamedTuple):
    """What one frame or one asyncio task shows."""

    waits: tuple[Wait, ...] = ()
    children: tuple[Value, ...] = ()  # asyncio tasks, which move on while their parent stands still
    any_one: bool = False
    timed: bool = False
    unread: int = 0
    lasts: bool = True  # it is right for as long as the bytes that it was read from are unchanged
    otherwise: Wait = NO_WAIT  # unless the rest leads to tasks


_PLAIN = Link()


def to(wait: Wait) -> Link:
    return Link((wait,))


def join(links: Sequence[Link], any_one: bool = False, timed: bool = False, unread: int = 0) -> Link:
    return Link(
        tuple(chain.from_iterable(link.waits for link in links)),
        tuple(chain.from_iterable(link.children for link in links)),
        any_one or any(link.any_one for link in links),
        timed or any(link.timed for link in links),
        unread + sum(link.unread for link in links),
        all(link.lasts for link in links),
    )


def conclude(link: Link, of_children: Sequence[Wait] = (), unread: int = 0) -> Wait:
    if len(link.waits) == 1 and link[1:] == _PLAIN[1:]:
        return link.waits[0]
    waits = [*link.waits, *of_children]
    kinds = {wait.kind for wait in waits}
    if link.otherwise.kind and "tasks" not in kinds:
        return link.otherwise._replace(timed=link.timed)
    kind = next((kind for kind in EDGES if kind in kinds), kinds.pop() if len(kinds) == 1 else "")
    if link.children and kind not in EDGES:
        return Wait("coroutines", any_one=link.any_one, timed=link.timed)
    if not kind:
        return NO_WAIT
    waits = [wait for wait in waits if wait.kind == kind]
    only = waits[0]
    return Wait(
        kind,
        only.detail if all(wait.detail == only.detail for wait in waits) else "",
        only.tasks if len(waits) == 1 else tuple(sorted({task for wait in waits for task in wait.tasks})),
        tuple(sorted({each for wait in waits for each in wait.ids})),
        link.any_one or any(wait.any_one for wait in waits),
        link.timed or any(wait.timed for wait in waits),
        unread + link.unread + sum(wait.unread for wait in waits),
    )


def among(kind: str, ids: Iterable[int | None]) -> Link:
    """A wait for one of these children or threads, where it is not known which."""
    known = tuple(sorted(each for each in ids if each and 0 < each < 2**31))
    return to(Wait(kind, ids=known, any_one=len(known) > 1)) if known else Link()


def has_timeout(frame: Value) -> bool:
    """True where it cannot be told, since only a wait without one can be part of a deadlock."""
    return not frame["timeout"].is_none


@lru_cache(maxsize=2**13)
def place_of(code: Code) -> tuple[str, str]:
    frame = frame_of(code)
    # A user's own `queue.py` or `subprocess.py` is not the library's.
    return "" if frame.kind == "user" else frame.file, frame.function.rpartition(".")[2]
