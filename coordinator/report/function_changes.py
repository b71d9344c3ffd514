"""The functions whose time differs between two profiles."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from coordinator.profile.flame import Side
from coordinator.profile.places import Place, Places


class FunctionChange(NamedTuple):
    name: str
    baseline_seconds: float
    seconds: float
    baseline_share: float
    share: float


def function_changes(
    sides: list[Side], by_seconds: bool
) -> tuple[list[FunctionChange], list[FunctionChange]]:
    """The user's own functions, and all. The largest change is first."""
    own: list[Counter[str]] = [Counter(), Counter()]
    leaves: list[Counter[str]] = [Counter(), Counter()]
    for (table, weights), in_own, in_leaf in zip(sides, own, leaves, strict=True):
        places = Places(table)
        # Beside functions that are surely the user's, a library at a stack's root is one that Ray uses.
        may_be_installed = all(each.kind != "user" or each.function == "<module>" for each in table.frames)
        for stack, _, micros in weights.items():
            in_leaf[table.frames[table.shown(stack)[-1].frame].name] += micros
            if _is_own_work(place := places[stack], may_be_installed):
                in_own[place.frame.name] += micros
    new_whole, old_whole = (max(each.total(), 1) for each in leaves)

    def changes(new: Counter[str], old: Counter[str]) -> list[FunctionChange]:
        return [
            FunctionChange(
                name, old[name] / 1e6, new[name] / 1e6, old[name] / old_whole, new[name] / new_whole
            )
            for name in sorted(new | old)
        ]

    def by_share(each: FunctionChange) -> float:
        return -abs(each.share - each.baseline_share)

    order = (lambda each: -abs(each.seconds - each.baseline_seconds)) if by_seconds else by_share
    return sorted(changes(*own), key=order), sorted(changes(*leaves), key=by_share)


def _is_own_work(place: Place, may_be_installed: bool) -> bool:
    """A wait for other work only repeats what became of that work."""
    is_own = place.frame.kind == "user" or (place.is_own and may_be_installed)
    return is_own and place.call not in ("ray.get", "ray.wait")
