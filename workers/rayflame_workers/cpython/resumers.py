"""Remembers who resumes each generator or coroutine, because one that has yielded no longer says."""

from __future__ import annotations

from dataclasses import dataclass

from .calls import Call, CallTree

_MAX_ENTRIES = 2048
_STREAK_TO_TRUST = 12


@dataclass(slots=True)
class _Habit:
    caller: Call
    streak: int = 0
    needed: int = _STREAK_TO_TRUST


class Resumers:
    def __init__(self, tree: CallTree) -> None:
        self._tree = tree
        self._of_generator: dict[tuple[int, int, int], Call] = {}
        self._of_code: dict[int, _Habit] = {}

    def note(self, frame: int, code: int, context: int, caller: Call) -> None:
        for entries in (self._of_generator, self._of_code):
            if len(entries) >= _MAX_ENTRIES:
                entries.clear()
        self._of_generator[frame, code, context] = caller
        habit = self._of_code.get(code)
        if habit is None:
            habit = self._of_code[code] = _Habit(caller)
        if self._tree.stack(habit.caller) is not self._tree.stack(caller):
            # One bad read is soon outlived, while code with several callers is soon never trusted.
            habit.caller, habit.streak, habit.needed = caller, 0, min(4 * habit.needed, 1 << 30)
        habit.streak += 1

    def of_generator(self, frame: int, code: int, context: int) -> Call | None:
        return self._of_generator.get((frame, code, context))

    def of_code(self, code: int) -> Call | None:
        """The caller that this code always has, for tasks too many or too short to be seen twice."""
        habit = self._of_code.get(code)
        return habit.caller if habit and habit.streak >= habit.needed else None
