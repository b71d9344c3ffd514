"""The interned frames and stacks of a profile, and which frames are shown by default."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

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


@dataclass(eq=False)
class StackTable:
    frames: list[Frame] = field(default_factory=list)
    locations: list[Location] = field(default_factory=list)
    stacks: list[tuple[int, ...]] = field(default_factory=list)  # indexes into `locations`, root first
    _folded: dict[int, tuple[Location, ...]] = field(default_factory=dict, repr=False)

    def shown(self, stack: int, ray_frames: bool = False) -> tuple[Location, ...]:
        """A stack, root first and never empty. Without `ray_frames`, it begins at the user's code."""
        if ray_frames:
            return tuple(self.locations[index] for index in self.stacks[stack])
        if stack not in self._folded:
            self._folded[stack] = self._fold(self.shown(stack, ray_frames=True))
        return self._folded[stack]

    def trace(self, stack: int, ray_frames: bool = False) -> Trace:
        return tuple((self.frames[frame], line) for frame, line in self.shown(stack, ray_frames))

    def _fold(self, whole: tuple[Location, ...]) -> tuple[Location, ...]:
        kept = tuple(at for at in whole if _short_name(self.frames[at.frame]) not in _WRAPPERS)
        for depth, at in enumerate(kept):
            frame = self.frames[at.frame]
            # Ray's chores stay above user code, to say why that code runs.
            if frame.kind in ("user", "library") or _short_name(frame) in names.TASK_CHORES:
                return kept[depth:]
        return kept or whole[-1:]


def _short_name(frame: Frame) -> tuple[str, str]:
    return frame.file, frame.function.rpartition(".")[2]
