"""Flame trees, in the nested shape that Flink, Spark and d3-flame-graph use."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from coordinator.profile.stacks import StackTable
from rayflame_workers.protocol import mark

Tree = dict[str, Any]

HTTP_DEPTH = 256  # levels, the root included; JSON parsers give up not far beyond
DEPTH_MARK = mark("deeper frames cut")


@dataclass(slots=True)
class _Branch:
    kind: str = "mark"
    samples: int = 0
    micros: int = 0
    lines: Counter[int] = field(default_factory=Counter)
    children: dict[str, _Branch] = field(default_factory=dict)


def flame_tree(
    table: StackTable, weights: dict[int, list[int]], ray_frames: bool = False, depth: int | None = None
) -> Tree:
    root = _Branch()
    for stack, (samples, micros) in weights.items():
        trace = table.trace(stack, ray_frames)
        if depth is not None and len(trace) >= depth:
            trace = (*trace[: depth - 2], (DEPTH_MARK, 0))
        root.samples += samples
        root.micros += micros
        branch = root
        for frame, line in trace:
            name = frame.name
            if name not in branch.children:
                branch.children[name] = _Branch(frame.kind)
            branch = branch.children[name]
            branch.samples += samples
            branch.micros += micros
            if line:
                branch.lines[line] += samples
    return _nest(root)


def _nest(root: _Branch) -> Tree:
    top: list[Tree] = []
    todo = [("root", root, top)]
    while todo:
        name, branch, siblings = todo.pop()
        children: list[Tree] = []
        hot_lines = sorted(branch.lines.items(), key=lambda item: (-item[1], item[0]))
        siblings.append(
            {
                "name": name,
                "value": branch.samples,
                "seconds": branch.micros / 1e6,
                "kind": branch.kind,
                "lines": [list(item) for item in hot_lines],
                "children": children,
            }
        )
        todo += [(key, branch.children[key], children) for key in sorted(branch.children, reverse=True)]
    return top[0]
