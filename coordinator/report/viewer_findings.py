"""Findings as the page shows them, and the places in the page that a click on a finding or a box opens."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from coordinator.findings import Finding
from coordinator.profile.model import ProfileData
from coordinator.profile.select import select_tracks, viewed, weigh_stacks
from coordinator.profile.wording import duration

ABOUT_WAITS = ("deadlock", "unschedulable", "bottleneck")

Address = dict[str, Any]  # keys of the page's address


class Links:
    """Each method gives None where the page has nothing to show. A dump has stacks, and no views or tabs."""

    def __init__(self, profile: ProfileData, is_dump: bool = False) -> None:
        self._profile = profile
        self.is_dump = is_dump

    def of_finding(self, finding: Finding) -> Address | None:
        if finding.node_id and not finding.frame:
            return {"tab": "nodes", "node": finding.node_id}
        if finding.kind in ("memory_growth", "gpu_idle") and (address := self._of_gauge(finding)):
            return address
        if finding.kind in ABOUT_WAITS and (address := self.on_critical_path(finding.frame)):
            return address
        return self.of_frame(finding.vertex, finding.subtask, finding.frame)

    def _of_gauge(self, finding: Finding) -> Address | None:
        vertex, subtask, frame = finding.vertex, finding.subtask, finding.frame
        if finding.kind == "memory_growth" and self._time_in(frame, "memory", vertex, subtask):
            return {"vertex": vertex, "subtask": subtask, "frame": frame, "view": "memory"}
        # A GPU's holder may wait for other work, which has the frame.
        return None if self._time_in(frame, "full", vertex, subtask) else {"frame": frame}

    def of_frame(self, vertex: str, subtask: int | None, frame: str) -> Address | None:
        """In the view that has the most of it, since a suspended coroutine is in a view of its own."""
        if vertex not in self._profile.vertices:
            return None
        awaited = not self.is_dump and self._time_in(frame, "awaiting", vertex, subtask)
        is_awaited = awaited and awaited > self._time_in(frame, "full", vertex, subtask)
        return {
            "vertex": vertex,
            "subtask": subtask,
            "frame": frame,
            "view": "awaiting" if is_awaited else None,
        }

    def on_critical_path(self, frame: str) -> Address | None:
        is_there = not self.is_dump and self._time_in(frame, "critical")
        return {"view": "critical", "frame": frame} if is_there else None

    def of_work(self, ids: Sequence[str]) -> Address | None:
        """The vertex of the first of these tasks or actors that was sampled. Of just one, its subtask."""
        vertex, subtask = next(filter(None, map(self._subtasks.get, ids)), (None, None))
        return {"vertex": vertex, "subtask": subtask if len(ids) == 1 else None} if vertex else None

    @cached_property
    def _subtasks(self) -> dict[str, tuple[str, int]]:
        vertices = self._profile.vertices.items()
        return {each.key: (key, each.index) for key, vertex in vertices for each in vertex.subtasks}

    def _time_in(self, frame: str, view: str, vertex: str | None = None, subtask: int | None = None) -> int:
        profile = viewed(self._profile, view)
        table, weights = profile.stacks, weigh_stacks(select_tracks(profile, vertex, subtask), view)
        if not len(weights.stacks):
            return 0
        frames = {index for index, each in enumerate(table.frames) if each.name == frame}
        steps = {index for index, at in enumerate(table.locations) if at.frame in frames}
        return sum(
            micros for stack, _, micros in weights.items() if not steps.isdisjoint(table.stacks[stack])
        )


def described(finding: Finding, links: Links) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "message": finding.message,
        "place": links.of_finding(finding),
        "share_of": _share_of(finding),
    }


def _share_of(finding: Finding) -> str:
    """What the percentage in the message is a share of. The graph's shares are of all time in its view."""
    share, seconds = finding.figures.get("share"), finding.figures.get("seconds")
    if finding.kind == "hotspot" and share and seconds:
        return (
            f"The finding's {share:.0%} is of the {duration(seconds / share)} spent in your code and what it"
            f" calls. It counts the {duration(seconds)} in which this was your innermost function, and was"
            " not just waiting for others."
        )
    if finding.kind == "bottleneck" and share and seconds:
        return f"The finding's {share:.0%} counts only the {duration(seconds)} that end in the work it names."
    return ""
