"""One part of a profile, as a tree, its top functions or a function's callers, in data and in text."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from coordinator.profile import compare
from coordinator.profile.flame import HTTP_DEPTH, PRUNED_MARK, Tree, flame_tree
from coordinator.profile.model import ProfileData
from coordinator.profile.select import Weights, find_subtask, find_vertex, select_tracks, viewed, weigh_stacks
from coordinator.profile.stacks import StackTable
from coordinator.profile.wording import counted, duration, size, subtask_name
from coordinator.request.errors import TargetNotFound
from coordinator.request.suggestions import nearest_names

_SHORTEST_ID = 6
_SHORTEST_RUN = 4  # of frames outside the user's code that only pass a call on
_SHOWN_KINDS = ("user", "mark")


class Closeup(NamedTuple):
    profile: ProfileData
    vertex: str | None = None
    subtask: int | None = None
    view: str = "full"

    @property
    def title(self) -> str:
        name = "All vertices"
        if self.vertex is not None:
            vertex = find_vertex(self.profile, self.vertex)
            name = next(key for key, each in self.profile.vertices.items() if each is vertex)
            if self.subtask is not None:
                name += f", subtask {subtask_name(vertex, find_subtask(vertex, self.subtask))}"
        return f"{name}, view {self.view}, in {self.profile.title}"

    @property
    def amount(self) -> float:
        """Seconds, or in the `memory` view bytes."""
        return int(self._weighed()[1].micros.sum()) / (1 if self.view == "memory" else 1e6)

    def worded(self, amount: float) -> str:
        return size(amount) if self.view == "memory" else duration(amount)

    def tree(self, min_share: float) -> Tree:
        return flame_tree(*self._weighed(), depth=HTTP_DEPTH, min_share=min_share)

    def functions(self) -> list[compare.FunctionTime]:
        return compare.functions(*self)

    def callers(self, function: str, min_share: float) -> Tree:
        """A tree that leads from the function up. A recursive one counts once, at its outermost call."""
        table, weights = self._weighed()
        wanted = compare.find_frames(table, function)
        kept, upwards = [], []
        for position, stack in enumerate(weights.stacks.tolist()):
            path = table.path(stack)
            depth = next((at for at, step in enumerate(path) if table.locations[step].frame in wanted), None)
            if depth is not None:
                kept.append(position)
                upwards.append(path[depth::-1])
        turned = StackTable(table.frames, table.locations, upwards, True, table.is_in_bytes)
        theirs = Weights(np.arange(len(kept)), weights.samples[kept], weights.micros[kept])
        return flame_tree(turned, theirs, depth=HTTP_DEPTH, min_share=min_share)

    def _weighed(self) -> tuple[StackTable, Weights]:
        shown = viewed(self.profile, self.view)
        return shown.stacks, weigh_stacks(select_tracks(shown, self.vertex, self.subtask), self.view)


def locate_subtask(profile: ProfileData, vertex: str | None, typed: str) -> tuple[str, int]:
    """The vertex and index of a subtask that is given by its index, its label or the start of its id."""
    vertices = {vertex: find_vertex(profile, vertex)} if vertex else profile.vertices
    text = typed.strip().casefold()
    if vertex and text.lstrip("#").isdecimal() and len(text) < _SHORTEST_ID:
        return vertex, find_subtask(vertices[vertex], int(text.lstrip("#"))).index
    subtasks = [(key, subtask) for key, each in vertices.items() for subtask in each.subtasks]
    found = [
        (key, each.index)
        for key, each in subtasks
        if text in (name.casefold() for name in _names(each.label, each.index))
        or (len(text) >= _SHORTEST_ID and each.key.startswith(text))
    ]
    if not found:
        labels = nearest_names(typed, list(dict.fromkeys(each.label for _, each in subtasks)))
        raise TargetNotFound(f"There is no subtask {typed!r}. {labels}")
    if len(found) > 1:
        some = ", ".join(f"{key} #{index}" for key, index in found[:5]) + ", ..." * (len(found) > 5)
        raise ValueError(f"{typed!r} fits {len(found):,} subtasks: {some}. Give the vertex and the index.")
    return found[0]


def _names(label: str, index: int) -> tuple[str, ...]:
    return label, str(index), f"#{index}", f"{label} #{index}"


def _amount(node: Tree) -> float:
    return float(node["bytes" if "bytes" in node else "seconds"])


def tree_lines(tree: Tree, part: Closeup) -> list[str]:
    """Largest first. Each frame has its share of `part`, its amount, and its hottest line."""
    whole = part.amount or 1
    lines, todo = [], [(0, child) for child in _ranked(tree)[::-1]]
    while todo:
        depth, node = todo.pop()
        figures = f"{_amount(node) / whole:5.0%} {part.worded(_amount(node)):>9}  "
        hottest = f", line {node['lines'][0][0]}" if node["lines"] else ""
        lines.append(f"{figures}{'  ' * depth}{node['name']}{hottest}")
        if len(run := _run_below(node)) >= _SHORTEST_RUN:
            skipped = counted(len(run) - 1, "frame")
            lines.append(f"{' ' * len(figures)}{'  ' * (depth + 1)}[{skipped} outside your code]")
            todo.append((depth + 2, run[-1]))
        else:
            todo += [(depth + 1, child) for child in _ranked(node)[::-1]]
    return lines


def _ranked(node: Tree) -> list[Tree]:
    """Small frames are worth a line only beside larger ones."""
    children = sorted(node["children"], key=lambda each: (each["name"] == PRUNED_MARK.name, -_amount(each)))
    is_bare = len(children) == 1 and children[0]["name"] == PRUNED_MARK.name and node["kind"] != "mark"
    return [] if is_bare else children


def _run_below(node: Tree) -> list[Tree]:
    run: list[Tree] = []
    while node["kind"] not in _SHOWN_KINDS:
        children = [each for each in node["children"] if each["name"] != PRUNED_MARK.name]
        if len(children) != 1 or _amount(children[0]) < 0.9 * _amount(run[0] if run else node):
            break
        run.append(node := children[0])
    return run


def function_rows(part: Closeup, min_share: float) -> list[tuple[str, ...]]:
    """Own amount, total amount and name, for those with at least `min_share` of the whole as their own."""
    functions = [
        (each.self_samples, each.total_samples, each.name)
        if part.view == "memory"
        else (each.self_seconds, each.total_seconds, each.name)
        for each in part.functions()
    ]
    whole = sum(own for own, _, _ in functions) or 1

    def figures(amount: float) -> str:
        return f"{amount / whole:4.0%} {part.worded(amount):>9}"

    small = [own for own, _, _ in functions if own < min_share * whole]
    rows: list[tuple[str, ...]] = [
        (figures(own), figures(total), name) for own, total, name in functions[: len(functions) - len(small)]
    ]
    if rest := sum(small):
        rows.append((figures(rest), "", f"[{counted(len(small), 'smaller function')}]"))
    return rows
