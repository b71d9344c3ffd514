"""The interned frames and stacks of a profile, and which frames are shown by default."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from coordinator.profile.columns import Array
from rayflame_workers.protocol import Frame, Trace
from rayflame_workers.ray_private import names

# Frames that only pass a call on. Matched by file and unqualified name, since 3.10 has no other.
_WRAPPERS = {
    *names.WRAPPERS,
    ("threading.py", "_bootstrap"),
    ("threading.py", "_bootstrap_inner"),
    ("threading.py", "run"),
}


class Location(NamedTuple):
    frame: int  # index into `StackTable.frames`
    line: int  # where that frame was


class Paths(NamedTuple):
    """Some stacks, one after another, each root first."""

    frames: Array
    lines: Array
    lengths: Array  # of each stack

    @property
    def starts(self) -> Array:
        starts: Array = np.cumsum(self.lengths) - self.lengths
        return starts

    @property
    def owners(self) -> Array:
        """For each step, the position of its stack."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)


@dataclass(eq=False)
class StackTable:
    frames: list[Frame] = field(default_factory=list)
    locations: list[Location] = field(default_factory=list)
    stacks: list[tuple[int, ...]] = field(default_factory=list)  # indexes into `locations`, root first
    is_folded: bool = False  # the stacks are as they are to be shown
    is_in_bytes: bool = False  # of the `memory` view, whose samples and microseconds are both bytes
    _shown: dict[int, tuple[int, ...]] = field(default_factory=dict, repr=False, init=False)

    def copy(self) -> StackTable:
        """Safe while another thread adds to the table, since what a stack needs is added before it."""
        stacks, locations = list(self.stacks), list(self.locations)
        return StackTable(list(self.frames), locations, stacks, self.is_folded, self.is_in_bytes)

    def path(self, stack: int, ray_frames: bool = False) -> tuple[int, ...]:
        """Location indexes, root first, never empty. Without `ray_frames`, it begins at the user's code."""
        if ray_frames or self.is_folded:
            return self.stacks[stack]
        if stack not in self._shown:
            self._shown[stack] = self._fold(self.stacks[stack])
        return self._shown[stack]

    def shown(self, stack: int, ray_frames: bool = False) -> tuple[Location, ...]:
        return tuple(map(self.locations.__getitem__, self.path(stack, ray_frames)))

    def trace(self, stack: int, ray_frames: bool = False) -> Trace:
        return tuple((self.frames[frame], line) for frame, line in self.shown(stack, ray_frames))

    def is_chore(self, stack: int) -> bool:
        """Whether it is Ray's work around a task, such as reading its arguments."""
        return _short_name(self.frames[self.locations[self.path(stack)[0]].frame]) in names.TASK_CHORES

    def paths(self, stacks: Array, ray_frames: bool = False) -> Paths:
        paths = [self.path(stack, ray_frames) for stack in stacks.tolist()]
        steps = np.fromiter((step for path in paths for step in path), np.int32)
        frames, lines = np.array(self.locations, np.int32).reshape(-1, 2).T
        return Paths(frames[steps], lines[steps], np.array(list(map(len, paths)), np.int64))

    @cached_property
    def _wrappers(self) -> set[int]:
        return self._locations_in(lambda frame: _short_name(frame) in _WRAPPERS)

    @cached_property
    def _beginnings(self) -> set[int]:
        # Ray's chores stay above user code, to say why that code runs.
        return self._locations_in(
            lambda frame: frame.kind in ("user", "library") or _short_name(frame) in names.TASK_CHORES
        )

    def _locations_in(self, is_wanted: Callable[[Frame], bool]) -> set[int]:
        wanted = list(map(is_wanted, self.frames))
        return {index for index, at in enumerate(self.locations) if wanted[at.frame]}

    def _fold(self, whole: tuple[int, ...]) -> tuple[int, ...]:
        kept = tuple(filterfalse(self._wrappers.__contains__, whole))
        begins = next((depth for depth, step in enumerate(kept) if step in self._beginnings), 0)
        return kept[begins:] or whole[-1:]


def _short_name(frame: Frame) -> tuple[str, str]:
    return frame.file, frame.function.rpartition(".")[2]
