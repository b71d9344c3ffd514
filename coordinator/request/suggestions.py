"""Matching a name as a person typed it."""

from __future__ import annotations

from collections.abc import Collection
from difflib import get_close_matches


def match_name(typed: str, names: Collection[str]) -> str | None:
    """The name that was meant: the exact one, or the only one that differs just in case and outer spaces."""
    if typed in names:
        return typed
    alike = {name for name in names if name.casefold() == typed.strip().casefold()}
    return alike.pop() if len(alike) == 1 else None


def nearest_names(typed: str, names: Collection[str]) -> str:
    """A sentence with the existing names that are most like `typed`."""
    by_folded = {name.casefold(): name for name in sorted(names)}
    folded = typed.strip().casefold()[:200]
    containing = [name for name in by_folded if folded in name]
    nearest = list(dict.fromkeys(containing + get_close_matches(folded, by_folded, n=5, cutoff=0)))[:5]
    if not nearest:
        return "There are none."
    return "The nearest names are " + ", ".join(repr(by_folded[name]) for name in nearest) + "."
