"""Reads py-spy's Chrome trace, and weaves its native frames into stacks of our own.

Our samples keep their count, state and attempt. Each borrows the native frames of the nearest py-spy
sample that had the same thread in the same Python frames, at the same lines.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from rayflame_workers.cpython import Code, Stack

NATIVE_MODULE = "<native>"

# py-spy's root frame has the OS's id of the thread where it knows it, and otherwise Python's in hex.
_THREAD_FRAME = re.compile(r"thread \((0x[0-9A-Fa-f]+|\d+)\)")
_CACHED_STACKS = 8192

Place = tuple[str, int]  # file, line
SpyFrame = tuple[str, Place]


class _Stretch(NamedTuple):
    """Samples in a row that were equal. The trace records only changes."""

    last: float
    first: float
    frames: tuple[SpyFrame, ...]


@dataclass(slots=True)
class _Lane:
    since: float
    frames: list[SpyFrame] = field(default_factory=list)


class NativeStacks:
    def __init__(self, trace: bytes, origin: float, period: float) -> None:
        """`origin` is when py-spy started, and `period` its mean time between samples."""
        self._origin, self._period = origin, period
        self._lanes: dict[int, _Lane] = {}
        self._shared: dict[Any, Any] = {}
        self._stretches: dict[tuple[int, tuple[Place, ...]], list[_Stretch]] = defaultdict(list)
        self._key = lru_cache(_CACHED_STACKS)(_key_of)
        self._woven = lru_cache(_CACHED_STACKS)(_weave)
        self._stack = lru_cache(_CACHED_STACKS)(Stack)
        # Each event is dropped as it is parsed: as objects, a long trace would take many times its size.
        json.loads(trace, object_hook=self._take)

    @property
    def thread_count(self) -> int:
        return len({thread for thread, _ in self._stretches})

    def stack_at(
        self, ident: int, tid: int, stack: Stack, when: float, span: tuple[float, float]
    ) -> Stack | None:
        if stack.cut or not stack.frames:
            return None
        key = self._key(stack)
        stretches = self._stretches.get((tid, key)) or self._stretches.get((ident, key), [])
        at = bisect_left(stretches, (when,))
        near = [
            each
            for each in stretches[max(at - 1, 0) : at + 1]
            if each.last >= span[0] and each.first <= span[1]
        ]
        if not near:
            return None
        nearest = min(near, key=lambda each: max(each.first - when, when - each.last))
        frames = self._woven(stack, nearest.frames)
        return self._stack(frames, False, stack.repaired) if frames else None

    def _take(self, event: dict[str, Any]) -> dict[str, Any] | None:
        if "ph" not in event:
            return event  # the `args` of the event to come
        if event["ph"] in ("B", "E"):
            when = self._origin + event["ts"] / 1e6
            lane = self._lanes.setdefault(event["tid"], _Lane(when))
            if when != lane.since:
                self._end_stretch(lane, when)
            if event["ph"] == "B":
                lane.frames.append((event["name"], (event["args"]["filename"], event["args"]["line"] or 0)))
            else:
                lane.frames.pop()
        return None

    def _end_stretch(self, lane: _Lane, when: float) -> None:
        if lane.frames and (thread := _THREAD_FRAME.match(lane.frames[0][0])):
            frames = tuple([self._shared.setdefault(frame, frame) for frame in lane.frames[1:]])
            stretch = _Stretch(max(lane.since, when - self._period), lane.since, frames)
            self._stretches[int(thread[1], 0), _python_places(place for _, place in frames)].append(stretch)
        lane.since = when


def _python_places(places: Iterable[Place]) -> tuple[Place, ...]:
    """py-spy does not say which frames are Python's. A file with an odd name is left to `_weave`."""
    return tuple([place for place in places if place[0].endswith(".py") or place[0].startswith("<")])


def _key_of(stack: Stack) -> tuple[Place, ...]:
    return _python_places((code.filename, line) for code, line in stack.frames)


def _weave(stack: Stack, spied: tuple[SpyFrame, ...]) -> tuple[tuple[Code, int], ...]:
    """Empty if a frame of `stack` is missing. What lies above the first one only starts the thread."""
    woven: list[tuple[Code, int]] = []
    todo = list(reversed(stack.frames))
    for name, (file, line) in spied:
        if todo and (todo[-1][0].filename, todo[-1][1]) == (file, line):
            woven.append(todo.pop())
        elif woven and not name.startswith("0x"):
            woven.append((Code(name, file, 0, NATIVE_MODULE), line))
        elif woven:
            # Bare addresses differ between samples and processes, and would never merge.
            unknown = Code("[no symbol]", file, 0, NATIVE_MODULE), 0
            if woven[-1] != unknown:
                woven.append(unknown)
    return () if todo else tuple(woven)
