"""Waits and pending work as the page draws them, for a profile and for a dump. `static/waits.js` reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from coordinator.findings import Finding
from coordinator.profile.model import ProfileData
from coordinator.profile.pending import Holder, Pending
from coordinator.profile.pending_wording import pending_message
from coordinator.profile.waits.graph import Box, wait_graph
from coordinator.profile.waits.routes import pending_mark
from coordinator.profile.wording import duration, harmless
from coordinator.report.chains import box_owner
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


def _is_stuck(work: Pending, findings: Sequence[Finding]) -> bool:
    said = harmless(pending_message(work, for_good=True))
    return any(each.kind == "unschedulable" and each.message.startswith(said) for each in findings)


def _graph(profile: ProfileData, stuck: list[Pending], links: Links) -> Json:
    """Only boxes with an arrow. Work that cannot start waits for those who hold its resources."""
    graph = wait_graph(profile)
    joined = {stop for edge in graph.edges for stop in (edge.source, edge.target)}
    numbers = {stop: at for at, stop in enumerate(stop for stop in graph.boxes if stop in joined)}
    boxes = [_box(profile, graph.boxes[stop], links) for stop in numbers]
    edges: list[Json] = [
        {
            "from": numbers[edge.source],
            "to": numbers[edge.target],
            "how": "inferred" if edge.inferred else "queued" if edge.queued else "",
            "in_cycle": edge.in_cycle,
        }
        for edge in graph.edges
    ]
    marks = {pending_mark(work): work for work in reversed(stuck)}
    for stop, at in numbers.items():
        if work := marks.get(stop.frame):
            boxes[at]["stuck"] = True
            for holder in work.holders[:_MOST_HOLDERS_DRAWN]:
                edges.append({"from": at, "to": len(boxes)})
                boxes.append({**_holder(holder, links), "detail": "Holds what it asks for"})
    return {"boxes": boxes, "edges": edges, "left_out": graph.left_out}


def _box(profile: ProfileData, box: Box, links: Links) -> Json:
    stop, place = box.stop, box.place
    time = "" if links.is_dump or not box.seconds else duration(box.seconds)
    shown = {"detail": ", ".join(filter(None, [time, box.end])), "in_cycle": box.in_cycle}
    if place is None:
        return {
            **shown,
            "title": stop.frame.name.strip("[]"),
            "place": links.on_critical_path(stop.frame.name),
        }
    subtask = box.subtasks[0] if len(box.subtasks) == 1 else None
    return {
        **shown,
        "title": box_owner(profile, box),
        "function": place.frame.function,
        "position": place.position,
        "place": links.of_frame(stop.vertex, subtask, stop.frame.name),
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
