"""Findings as the page shows them: each with the place in the page that a click on it opens."""

from __future__ import annotations

from typing import Any

from coordinator.findings import Finding
from coordinator.profile.model import ProfileData
from coordinator.profile.select import select_tracks, weigh_stacks
from coordinator.profile.wording import duration


def described(profile: ProfileData, finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "message": finding.message,
        "place": _place(profile, finding),
        "share_of": _share_of(finding),
    }


def _place(profile: ProfileData, finding: Finding) -> dict[str, Any] | None:
    """Keys of the page's address."""
    if finding.node_id and not finding.frame:
        return {"tab": "nodes", "node": finding.node_id}
    if finding.vertex not in profile.vertices:
        return None
    return frame_place(profile, finding.vertex, finding.subtask, finding.frame)


def frame_place(profile: ProfileData, vertex: str, subtask: int | None, frame: str) -> dict[str, Any]:
    """In the view that has the most of the frame, since a suspended coroutine is in a view of its own."""
    table, tracks = profile.stacks, select_tracks(profile, vertex, subtask)
    frames = {index for index, each in enumerate(table.frames) if each.name == frame}
    steps = {index for index, at in enumerate(table.locations) if at.frame in frames}

    def time_in(view: str) -> int:
        weights = weigh_stacks(tracks, view).items()
        return sum(micros for stack, _, micros in weights if not steps.isdisjoint(table.stacks[stack]))

    awaited = time_in("awaiting")
    view = "awaiting" if awaited and awaited > time_in("full") else None
    return {"vertex": vertex, "subtask": subtask, "frame": frame, "view": view}


def _share_of(finding: Finding) -> str:
    """What the percentage in the message is a share of. The graph's shares are of all time in its view."""
    share, seconds = finding.figures.get("share"), finding.figures.get("seconds")
    if finding.kind == "hotspot" and share and seconds:
        return (
            f"The finding's {share:.0%} is of the {duration(seconds / share)} spent in your code and what it"
            f" calls. It counts the {duration(seconds)} in which this was your innermost function, and was"
            " not just waiting for others."
        )
    return ""
