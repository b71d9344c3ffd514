"""Ways to make a long recording smaller that keep its totals exact."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from coordinator.profile.model import Attempt, Subtask, Track, Vertex
from rayflame_workers.protocol import ROW_WIDTH, NodeUsage, attempt_key, new_rows

_LARGEST_CELL = 2**32 - 1


@dataclass(frozen=True)
class Bounds:
    buckets: int = 128
    tracks: int = 20_000
    rows: int = 1_000_000
    stacks: int = 100_000
    grace_seconds: float = 15.0  # a short round of a large cluster is over before tidying would pay


def compact_rows(track: Track, slots_per_bucket: int) -> int:
    """Merges the rows that fall in one bucket, and returns how many are left."""
    cells: dict[tuple[int, int, int], list[int]] = defaultdict(lambda: [0, 0])
    rows = new_rows()
    for stack, state, slot, count, micros in track:
        key = (stack, state, slot - slot % slots_per_bucket)
        cell = cells[key]
        if cell[0] + count > _LARGEST_CELL or cell[1] + micros > _LARGEST_CELL:
            rows.extend((*key, *cell))
            cell[:] = 0, 0
        cell[0] += count
        cell[1] += micros
    for key, cell in cells.items():
        rows.extend((*key, *cell))
    track.rows = rows
    return len(rows) // ROW_WIDTH


def fold_smallest(vertices: Sequence[Vertex], running: Collection[str], keep: int) -> bool:
    """Folds all but the `keep` largest tracks into remainders, and says whether there were any.

    An attempt folds whole or not at all, and never while it runs. The calls of an actor fold into that
    actor. A plain task folds into its vertex's remainder, with its retries.
    """
    pieces: list[tuple[int, int, int]] = []  # samples, tracks, identity
    for vertex in vertices:
        for subtask in vertex.subtasks:
            if subtask.task_id:
                if not any(_runs(attempt, running) for attempt in subtask.attempts):
                    pieces.append((subtask.samples, len(subtask.tracks), id(subtask)))
                continue
            ended = [attempt for attempt in subtask.attempts if not _runs(attempt, running)]
            pieces += [(attempt.samples, len(attempt.tracks), id(attempt)) for attempt in ended]
            pieces += [(t.samples, 1, id(t)) for t in subtask.unattributed if t.role != "remainder"]
    small: set[int] = set()
    for _, tracks, identity in sorted(pieces, reverse=True):
        keep -= tracks
        if keep < 0:
            small.add(identity)
    for vertex in vertices:
        _fold_vertex(vertex, small)
    return bool(small)


def _runs(attempt: Attempt, running: Collection[str]) -> bool:
    return attempt_key(attempt.task_id, attempt.number) in running


def _fold_vertex(vertex: Vertex, small: set[int]) -> None:
    for subtask in vertex.subtasks:
        tracks = [track for attempt in subtask.attempts if id(attempt) in small for track in attempt.tracks]
        tracks += [track for track in subtask.unattributed if id(track) in small]
        subtask.attempts = [attempt for attempt in subtask.attempts if id(attempt) not in small]
        subtask.unattributed = [track for track in subtask.unattributed if id(track) not in small]
        _absorb(subtask, tracks)
    leaving = [subtask for subtask in vertex.subtasks if id(subtask) in small]
    if not leaving:
        return
    remainder = next((each for each in vertex.subtasks if each.folded), Subtask(0, "", None, None))
    vertex.subtasks = [each for each in vertex.subtasks if id(each) not in small and not each.folded]
    vertex.subtasks.append(remainder)
    remainder.folded += len(leaving)
    remainder.label = f"[{remainder.folded:,} small subtasks]"
    _absorb(remainder, [track for subtask in leaving for track in subtask.tracks])


def _absorb(subtask: Subtask, tracks: list[Track]) -> None:
    by_node = {track.node_id: track for track in subtask.unattributed if track.role == "remainder"}
    for track in tracks:
        if track.node_id not in by_node:
            by_node[track.node_id] = Track(track.node_id, 0, 0, "[remainder]", "remainder")
            subtask.unattributed.append(by_node[track.node_id])
        by_node[track.node_id].rows += track.rows
        by_node[track.node_id].usage.add(track.usage)


def thin_usage(series: list[NodeUsage], most: int) -> list[NodeUsage]:
    """Joins the shortest pair of neighbours when there are more than `most` stretches."""
    if len(series) <= most:
        return series
    at = min(range(len(series) - 1), key=lambda index: series[index].seconds + series[index + 1].seconds)
    first, second = series[at : at + 2]
    joined = NodeUsage._make(a + b for a, b in zip(first, second, strict=True))._replace(
        end=second.end,
        cores=second.cores,
        memory_used=max(first.memory_used, second.memory_used),
        memory_total=second.memory_total,
    )
    return [*series[:at], joined, *series[at + 2 :]]
