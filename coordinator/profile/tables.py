"""Records as the stored formats hold them: a map from each field's name to its values."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from itertools import starmap
from typing import Any, TypeVar

Table = dict[str, Any]
_T = TypeVar("_T")
_NESTED = {"subtasks", "attempts", "unattributed", "tracks", "columns", "effort", "usage", "scales"}


def as_table(kind: Callable[..., _T], records: Sequence[_T], without: str = "") -> Table:
    return {name: [getattr(each, name) for each in records] for name in _fields(kind) if name != without}


def from_table(kind: Callable[..., _T], table: Table) -> list[_T]:
    """Names that `kind` does not know are passed over."""
    names = [name for name in _fields(kind) if name in table]
    rows = zip(*map(table.__getitem__, names), strict=True)
    if names == _parameters(kind)[: len(names)]:
        return list(starmap(kind, rows))
    return [kind(**dict(zip(names, row, strict=True))) for row in rows]


def _fields(kind: Any) -> list[str]:
    return [name for name in _parameters(kind) if name not in _NESTED]


@cache
def _parameters(kind: Any) -> list[str]:
    return list(inspect.signature(kind).parameters)
