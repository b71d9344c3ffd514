"""Waits and pending work as the page draws them, for a profile and for a dump. `static/waits.js` reads it."""

from __future__ import annotations

from typing import Any

from coordinator.profile import pending
from coordinator.profile.model import ProfileData
from coordinator.profile.pending import Holder, Pending
from coordinator.profile.pending_wording import is_held_idle, pending_message

Json = dict[str, Any]


def wait_parts(profile: ProfileData) -> Json:
    return {
        "waits": {"boxes": [], "edges": [], "left_out": 0},
        "pending": [_pending(profile, work) for work in sorted(profile.pending, key=_is_stuck, reverse=True)],
    }


def _is_stuck(work: Pending) -> bool:
    return work.reason == pending.NO_NODE or (work.stalled and is_held_idle(work))


def _pending(profile: ProfileData, work: Pending) -> Json:
    holders = [{"name": _holder_name(each), "place": _holder_place(profile, each)} for each in work.holders]
    return {
        "reason": work.reason,
        "message": pending_message(work),
        "stuck": _is_stuck(work),
        "holders": holders,
    }


def _holder_name(holder: Holder) -> str:
    name = holder.name or holder.kind.replace("_", " ")
    return name + f" ×{holder.count:,}" * (holder.count > 1) + " (idle)" * holder.idle  # noqa: RUF001


def _holder_place(profile: ProfileData, holder: Holder) -> Json | None:
    """Where its stack is, if it was sampled."""
    ids = set(holder.ids)
    for key, vertex in profile.vertices.items():
        if found := next((subtask for subtask in vertex.subtasks if subtask.key in ids), None):
            return {"vertex": key, "subtask": found.index if holder.count == 1 else None}
    return None
