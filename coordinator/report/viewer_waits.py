"""Waits and pending work as the page draws them, for a profile and for a dump. `static/waits.js` reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from coordinator.findings import Finding
from coordinator.profile.model import ProfileData
from coordinator.profile.pending import Holder, Pending
from coordinator.profile.pending_wording import pending_message
from coordinator.report.viewer_findings import ABOUT_WAITS, Links

Json = dict[str, Any]

_MOST_HOLDERS_DRAWN = 3


def wait_parts(profile: ProfileData, findings: Sequence[Finding], links: Links) -> Json:
    stuck = [work for work in profile.pending if _is_stuck(work, findings)]
    ordered = [*stuck, *(work for work in profile.pending if work not in stuck)]
    is_answer = any(each.kind in ABOUT_WAITS for each in findings)
    return {
        "waits": {**_graph(profile, stuck, links), "open": is_answer},
        "pending": [_pending(work, work in stuck, links) for work in ordered],
    }


def _pending(work: Pending, is_stuck: bool, links: Links) -> Json:
    return {
        "reason": work.reason,
        "message": pending_message(work, for_good=is_stuck),
        "stuck": is_stuck,
        "holders": [_holder(each, links) for each in work.holders],
    }


def _holder(holder: Holder, links: Links) -> Json:
    name = holder.name or holder.kind.replace("_", " ")
    title = name + f" x{holder.count:,}" * (holder.count > 1) + " (idle)" * holder.idle
    return {"title": title, "place": links.of_work(holder.ids + holder.members)}
