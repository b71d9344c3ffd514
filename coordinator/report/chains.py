"""The critical path as a short tree of text."""

from __future__ import annotations

from collections import defaultdict

from coordinator.profile.model import ProfileData
from coordinator.profile.select import find_subtask
from coordinator.profile.waits.graph import Box, Hop, wait_graph
from coordinator.profile.wording import counted, subtask_name

_LEAST_SHARE = 0.05
_MOST_LINES = 12


def chain_lines(profile: ProfileData, heading: str) -> list[str]:
    """Nothing if nobody was seen to wait for anybody."""
    graph = wait_graph(profile)
    whole = sum(micros for path, micros in graph.paths.items() if len(path) == 1)
    children: dict[tuple[Hop, ...], list[tuple[Hop, ...]]] = defaultdict(list)
    for path, micros in graph.paths.most_common():
        if micros >= _LEAST_SHARE * whole and path[-1].stop in graph.boxes:
            children[path[:-1]].append(path)
    if len(children) < 2:
        return []
    lines, todo = [], children[()][::-1]
    while todo:
        path = todo.pop()
        stop, via = path[-1]
        has_come_round = graph.boxes[stop].in_cycle and any(hop.stop == stop for hop in path[:-1])
        notes = [via.function] if via else []
        notes += ["[deadlock]"] * has_come_round
        text = " ".join([describe_box(profile, graph.boxes[stop]), *notes])
        lines.append(f"  {graph.paths[path] / whole:4.0%} {'  ' * (len(path) - 1)}{text}")
        todo += children[path][::-1]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [
            f"  and {counted(len(lines) - _MOST_LINES + 1, 'more line')}, in the `critical` view"
        ]
    return [heading, *lines]


def box_owner(profile: ProfileData, box: Box) -> str:
    """Its subtask if there is one, or else its vertex."""
    vertex = profile.vertices[box.stop.vertex]
    name = box.stop.vertex
    if len(box.subtasks) > 1:
        name += f" x{len(box.subtasks):,}"
    elif len(vertex.subtasks) > 1 and box.subtasks:
        name = subtask_name(vertex, find_subtask(vertex, box.subtasks[0]))
    return f"{box.stop.helper} of {name}" if box.stop.helper else name


def describe_box(profile: ProfileData, box: Box) -> str:
    if box.place is None:
        return box.stop.frame.name
    where = box.place.phrase if box.stop.line else box.place.chain
    return f"{box_owner(profile, box)}: {where}{f', {box.end}' * bool(box.end)}".replace("`", "")
