"""A request with its target found."""

from __future__ import annotations

import math
from typing import NamedTuple

from rayflame_workers.protocol import Selection


class Plan(NamedTuple):
    """Equal plans share a round."""

    title: str
    selection: Selection
    interval: float
    max: int | None  # None: a recording
    native: bool = False
    cpu_budget: float = 0.5
    node_id: str | None = None
    dump: bool = False
    awaited: frozenset[str] = frozenset()  # the tasks that an earlier dump has shown the target to wait for

    @property
    def follows_waits(self) -> bool:
        """Not in mixed mode, which would pause work that nobody asked about."""
        selection = self.selection
        return bool(selection.task_ids or selection.actor_id or selection.vertex) and not self.native

    @property
    def covers_whole_vertices(self) -> bool:
        selection = self.selection
        return not (self.node_id or selection.task_ids or selection.actor_id or selection.worker_id)

    @property
    def window(self) -> float:
        return math.inf if self.max is None else self.max * self.interval
