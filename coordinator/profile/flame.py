"""Flame trees, in the nested shape that Flink, Spark and d3-flame-graph use.

A tree is worked out a level at a time, as arrays, and comes out as a run of nodes in depth-first order.
That run becomes nested maps, or JSON without ever being nested.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from coordinator.profile.columns import Array, total
from coordinator.profile.select import Weights
from coordinator.profile.stacks import Paths, StackTable
from rayflame_workers.protocol import Frame, mark

Tree = dict[str, Any]
Nodes = Iterator[tuple[int, Tree]]  # depth, and a node without its children

HTTP_DEPTH = 256  # levels, the root included; JSON parsers give up not far beyond
DEPTH_MARK = mark("deeper frames cut")
PRUNED_MARK = mark("small frames")


class Side(NamedTuple):
    """The samples of a tree. A differential tree has two sides."""

    table: StackTable
    weights: Weights


def flame_tree(
    table: StackTable,
    weights: Weights,
    ray_frames: bool = False,
    depth: int | None = None,
    min_share: float = 0.0,
) -> Tree:
    return nest(flame_nodes([Side(table, weights)], ray_frames, depth, min_share))


def flame_nodes(
    sides: Sequence[Side], ray_frames: bool = False, depth: int | None = None, min_share: float = 0.0
) -> Nodes:
    """A second side is the baseline. Siblings below `min_share` of each side's time become one mark.

    `share` and `baseline_share` are parts of each side's measured time, so rates and lengths cancel.
    """
    frames, paths, sums = _side_by_side(sides, ray_frames)
    fields = _sizes if sides[0].table.is_in_bytes else _fields
    totals = sums.sum(axis=1)
    levels = list(_levels(frames, paths, sums, depth, min_share * np.maximum(totals[1::2], 1)))
    yield 0, fields("root", "mark", totals.tolist(), [], totals)
    todo = [(0, index) for index in reversed(range(len(levels[0].frames)))] if levels else []
    while todo:
        at, index = todo.pop()
        level = levels[at]
        frame = frames[level.frames[index]]
        lines = level.lines[level.first_lines[index] : level.first_lines[index + 1]].tolist()
        yield at + 1, fields(frame.name, frame.kind, level.sums[:, index].tolist(), lines, totals)
        if at + 1 < len(levels):
            first, end = levels[at + 1].first_children[index : index + 2].tolist()
            todo += [(at + 1, child) for child in reversed(range(first, end))]


def nest(nodes: Iterable[tuple[int, Tree]]) -> Tree:
    open_lists: list[list[Tree]] = [[]]
    for depth, node in nodes:
        open_lists[depth].append(node)
        open_lists[depth + 1 :] = [node.setdefault("children", [])]
    return open_lists[0][0]


def nodes_as_json(nodes: Iterable[tuple[int, Tree]]) -> bytes:
    """A node at a time, since one call for a large tree would keep the GIL for seconds."""
    encode, text, before = json.JSONEncoder(separators=(",", ":")).encode, bytearray(), -1
    for depth, node in nodes:
        closing = "]}" * (before - depth + 1) + "," * (depth <= before)
        text += f'{closing}{encode(node)[:-1]},"children":['.encode()
        before = depth
    return bytes(text + b"]}" * (before + 1))


class _Level(NamedTuple):
    """The nodes at one depth, by parent and then by name."""

    first_children: Array  # for each node of the level above, and one more
    frames: Array
    sums: Array  # samples and microseconds of each side, by node
    first_lines: Array  # for each node, and one more
    lines: Array  # [line, samples], hottest first within a node


def _side_by_side(sides: Sequence[Side], ray_frames: bool) -> tuple[list[Frame], Paths, Array]:
    """Frames in the order of their names, and all sides' stacks in terms of them."""
    known = [DEPTH_MARK, PRUNED_MARK, *(frame for side in reversed(sides) for frame in side.table.frames)]
    by_name = dict(sorted({frame.name: frame for frame in known}.items()))
    ranks = {name: rank for rank, name in enumerate(by_name)}
    paths, sums = [], []
    for position, (table, weights) in enumerate(sides):
        own = table.paths(weights.stacks, ray_frames)
        frames = np.array([ranks[frame.name] for frame in table.frames], np.int32)[own.frames]
        paths.append(Paths(frames, own.lines * (position == 0), own.lengths))
        sums.append(np.zeros((2 * len(sides), len(weights.stacks)), np.int64))
        sums[-1][2 * position : 2 * position + 2] = weights.samples, weights.micros
    return list(by_name.values()), Paths._make(map(np.concatenate, zip(*paths, strict=True))), np.hstack(sums)


def _levels(
    frames: list[Frame], paths: Paths, sums: Array, depth: int | None, least: Array
) -> Iterator[_Level]:
    cut, pruned = frames.index(DEPTH_MARK), frames.index(PRUNED_MARK)
    steps, left = paths.starts, paths.lengths
    parents, parent_count, level = np.zeros(len(left), np.int64), 1, 1
    while len(left):
        frame, line = paths.frames[steps], paths.lines[steps]
        ends = np.zeros(len(left), bool)
        if level + 1 == depth:
            ends = left > 1
            frame = np.where(ends, cut, frame)
        keys, nodes, node_sums = _group(parents * len(frames) + frame, sums)
        if (small := np.take((node_sums[1::2] < least[:, None]).all(axis=0), nodes)).any():
            ends |= small
            keys, nodes, node_sums = _group(parents * len(frames) + np.where(small, pruned, frame), sums)
        first_children = np.searchsorted(keys // len(frames), np.arange(parent_count + 1))
        yield _Level(first_children, keys % len(frames), node_sums, *_hot_lines(nodes, line * ~ends, sums[0]))
        going = (left > 1) & ~ends
        steps, left, parents, sums = steps[going] + 1, left[going] - 1, nodes[going], sums[:, going]
        parent_count, level = len(keys), level + 1


def _group(keys: Array, sums: Array) -> tuple[Array, Array, Array]:
    distinct, groups = np.unique(keys, return_inverse=True)
    return distinct, groups, np.stack([total(groups, each, len(distinct)) for each in sums])


def _hot_lines(nodes: Array, lines: Array, samples: Array) -> tuple[Array, Array]:
    known = lines > 0
    keys, _, (counts,) = _group(nodes[known] << 32 | lines[known], samples[None, known])
    order = np.lexsort((-counts, keys >> 32))
    pairs = np.column_stack([keys & 2**32 - 1, counts])[order]
    return np.searchsorted(keys >> 32, np.arange(nodes.max() + 2)), pairs


def _fields(name: str, kind: str, sums: list[int], lines: list[list[int]], totals: Array) -> Tree:
    node = {"name": name, "value": sums[0], "seconds": sums[1] / 1e6, "kind": kind, "lines": lines}
    if len(sums) > 2:
        share, baseline_share = sums[1] / (int(totals[1]) or 1), sums[3] / (int(totals[3]) or 1)
        node |= {"baseline_value": sums[2], "baseline_seconds": sums[3] / 1e6}
        node |= {"share": share, "baseline_share": baseline_share, "change": share - baseline_share}
    return node


def _sizes(name: str, kind: str, sums: list[int], lines: list[list[int]], totals: Array) -> Tree:
    """Its values are bytes, which took no time."""
    node = _fields(name, kind, sums, lines, totals)
    return node | {"bytes": sums[0]} | {key: 0.0 for key in node if key.endswith("seconds")}
