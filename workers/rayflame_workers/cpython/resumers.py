"""Remembers who resumes each generator or coroutine, because one that has yielded no longer says."""

from __future__ import annotations

from dataclasses import dataclass

from .codes import Site, stack_at

_MAX_ENTRIES = 2048
_STREAK_TO_TRUST = 12


@dataclass(slots=True)
class _Habit:
    sites: list[Site]
    depth: int
    streak: int = 0
    needed: int = _STREAK_TO_TRUST


class Resumers:
    """Callers are kept as a list and how many of its sites count, since many generators share one stack."""

    def __init__(self) -> None:
        self._of_generator: dict[tuple[int, int, int], tuple[list[Site], int]] = {}
        self._of_code: dict[int, _Habit] = {}

    def note(self, frame: int, context: int, sites: list[Site], depth: int) -> None:
        """The frame at this depth of a stack is a generator's."""
        code = sites[depth].address
        if len(self._of_generator) >= _MAX_ENTRIES:
            self._of_generator.clear()
        self._of_generator[frame, code, context] = sites, depth
        habit = self._of_code.get(code)
        if habit is None:
            if len(self._of_code) >= _MAX_ENTRIES:
                self._of_code.clear()
            habit = self._of_code[code] = _Habit(sites, depth)
        elif habit.depth != depth or not _are_alike(habit.sites[:depth], sites[:depth]):
            # One bad read is soon outlived, while code with several callers is soon never trusted.
            habit = self._of_code[code] = _Habit(sites, depth, 0, min(4 * habit.needed, 1 << 30))
        habit.streak += 1

    def of_generator(self, frame: int, code: int, context: int) -> list[Site]:
        sites, depth = self._of_generator.get((frame, code, context), ([], 0))
        return sites[:depth]

    def of_code(self, code: int) -> list[Site]:
        """The callers that this code always has, for tasks too many or too short to be seen twice."""
        habit = self._of_code.get(code)
        return habit.sites[: habit.depth] if habit and habit.streak >= habit.needed else []


def _are_alike(some: list[Site], others: list[Site]) -> bool:
    return some == others or stack_at(some, False) is stack_at(others, False)
