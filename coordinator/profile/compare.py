"""Top functions, a frame's spread over subtasks, and differential trees."""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import NamedTuple

from coordinator.profile.flame import Tree, flame_tree
from coordinator.profile.model import ProfileData
from coordinator.profile.select import find_subtask, find_vertex, parse_view, select_tracks, weigh_stacks
from coordinator.profile.stacks import StackTable
from coordinator.request.errors import TargetNotFound
from coordinator.request.suggestions import match_name, nearest_names


class FunctionTime(NamedTuple):
    """Self is the time as the leaf. Total includes callees, and counts recursion once."""

    name: str
    kind: str
    self_samples: int
    total_samples: int
    self_seconds: float
    total_seconds: float


class SubtaskTime(NamedTuple):
    """One subtask's time in a frame, callees included."""

    vertex: str
    subtask: int
    label: str
    samples: int
    seconds: float
    share: float  # of the subtask's time in the view


def functions(
    profile: ProfileData, vertex: str | None = None, subtask: int | None = None, view: str = "full"
) -> list[FunctionTime]:
    """Most self time first."""
    table = profile.stacks
    sums: dict[int, list[int]] = defaultdict(lambda: [0, 0, 0, 0])
    for stack, (samples, micros) in weigh_stacks(select_tracks(profile, vertex, subtask), view).items():
        shown = table.shown(stack)
        leaf = sums[shown[-1].frame]
        leaf[0] += samples
        leaf[2] += micros
        for frame in {at.frame for at in shown}:
            sums[frame][1] += samples
            sums[frame][3] += micros
    rows = [
        FunctionTime(table.frames[frame].name, table.frames[frame].kind, own, total, own_us / 1e6, us / 1e6)
        for frame, (own, total, own_us, us) in sums.items()
    ]
    return sorted(rows, key=lambda row: (-row.self_seconds, -row.total_seconds, row.name))


def spread(
    profile: ProfileData, frame: str, vertex: str | None = None, view: str = "full"
) -> list[SubtaskTime]:
    """Every subtask of `vertex`, or of each vertex that has the frame. Most time first."""
    view = parse_view(view)
    wanted = _find_frames(profile.stacks, frame)
    only = None if vertex is None else find_vertex(profile, vertex)

    @cache
    def has_frame(stack: int) -> bool:
        return any(at.frame in wanted for at in profile.stacks.shown(stack, ray_frames=True))

    found: list[SubtaskTime] = []
    for key, each in profile.vertices.items():
        if only is not None and each is not only:
            continue
        rows = []
        for subtask in each.subtasks:
            weights = weigh_stacks(subtask.tracks, view)
            inside = [weight for stack, weight in weights.items() if has_frame(stack)]
            samples, micros = sum(weight[0] for weight in inside), sum(weight[1] for weight in inside)
            share = micros and micros / sum(weight[1] for weight in weights.values())
            rows.append(SubtaskTime(key, subtask.index, subtask.label, samples, micros / 1e6, float(share)))
        if only is not None or any(row.samples for row in rows):
            found += rows
    return sorted(found, key=lambda row: -row.seconds)


def diff(
    profile: ProfileData,
    baseline: ProfileData,
    vertex: str | None = None,
    view: str = "full",
    depth: int | None = None,
) -> Tree:
    """`profile` against an earlier one. See `_overlay` for the fields."""
    if not isinstance(baseline, ProfileData):
        raise ValueError(f"baseline must be a profile, not {baseline!r}. Open a file with coordinator.load.")
    ours = weigh_stacks(select_tracks(profile, vertex), view)
    theirs = weigh_stacks(select_tracks(baseline, _same_vertex(profile, baseline, vertex)), view)
    return _overlay(
        flame_tree(profile.stacks, ours, depth=depth),
        flame_tree(_with_moved_lines(baseline.stacks, profile.stacks), theirs, depth=depth),
    )


def diff_subtask(
    profile: ProfileData, vertex: str, subtask: int, view: str = "full", depth: int | None = None
) -> Tree:
    """One subtask, with the rest of its vertex as the baseline."""
    owner = find_vertex(profile, vertex)
    one = find_subtask(owner, subtask)
    rest = (track for peer in owner.subtasks if peer is not one for track in peer.tracks)
    return _overlay(
        flame_tree(profile.stacks, weigh_stacks(one.tracks, view), depth=depth),
        flame_tree(profile.stacks, weigh_stacks(rest, view), depth=depth),
    )


def _find_frames(table: StackTable, typed: str) -> set[int]:
    """By a frame's whole name, or else by its function's, which may stand for several frames."""
    if not isinstance(typed, str):
        raise ValueError(f"frame must be a name, not {typed!r}.")
    whole = [frame.name for frame in table.frames]
    qualified = [frame.function for frame in table.frames]
    for names in whole, qualified, [name.rpartition(".")[2] for name in qualified]:
        if (found := match_name(typed, names)) is not None:
            return {index for index, name in enumerate(names) if name == found}
    raise TargetNotFound(f"This profile has no frame {typed!r}. {nearest_names(typed, whole)}")


def _same_vertex(profile: ProfileData, baseline: ProfileData, key: str | None) -> str | None:
    """The baseline is usually of another job, so a key with a job id may not be in it."""
    if key is None:
        return None
    vertex = find_vertex(profile, key)
    with_job = f"{vertex.name}@{vertex.job_id}"
    try:
        find_vertex(baseline, with_job if with_job in baseline.vertices else vertex.name)
    except TargetNotFound:
        names = nearest_names(vertex.name, baseline.vertices)
        raise TargetNotFound(f"The baseline has no vertex {vertex.name!r}. {names}") from None
    return with_job if with_job in baseline.vertices else vertex.name


def _with_moved_lines(old: StackTable, new: StackTable) -> StackTable:
    """`old`, with each function's `def` where `new` has it. Namesakes in one file pair up in order."""
    old_lines, new_lines = _def_lines(old), _def_lines(new)
    frames = []
    for frame in old.frames:
        before, after = old_lines[frame.function, frame.file], new_lines[frame.function, frame.file]
        if len(before) != len(after):
            before, after = sorted({*before} - {*after}), sorted({*after} - {*before})
        moved = len(before) == len(after) and frame.line in before
        frames.append(frame._replace(line=after[before.index(frame.line)]) if moved else frame)
    return StackTable(frames, old.locations, old.stacks)


def _def_lines(table: StackTable) -> dict[tuple[str, str], list[int]]:
    lines = defaultdict(list)
    for function, file, line in sorted({frame[:3] for frame in table.frames}):
        lines[function, file].append(line)
    return lines


def _overlay(ours: Tree, theirs: Tree) -> Tree:
    """Adds the other side to each node of `ours`, and the nodes that only the other side has.

    `share` and `baseline_share` are parts of each side's measured time, so rates and lengths cancel.
    `change` is their difference.
    """
    totals = ours["seconds"] or 1.0, theirs["seconds"] or 1.0
    todo = [(ours, theirs)]
    while todo:
        node, other = todo.pop()
        node["baseline_value"], node["baseline_seconds"] = other["value"], other["seconds"]
        node["share"], node["baseline_share"] = node["seconds"] / totals[0], other["seconds"] / totals[1]
        node["change"] = node["share"] - node["baseline_share"]
        mine, others = ({child["name"]: child for child in each["children"]} for each in (node, other))
        pairs = [
            (mine.get(name) or _absent(others[name]), others.get(name) or _absent(mine[name]))
            for name in sorted(mine.keys() | others.keys())
        ]
        node["children"] = [child for child, _ in pairs]
        todo += pairs
    return ours


def _absent(node: Tree) -> Tree:
    return {**node, "value": 0, "seconds": 0.0, "lines": [], "children": []}
