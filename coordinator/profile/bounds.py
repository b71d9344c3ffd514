"""Ways to make a long recording smaller that keep its totals exact."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from coordinator.profile.assembly import VertexKey, vertex_key
from coordinator.profile.columns import Columns
from coordinator.profile.segment import Segment
from rayflame_workers.protocol import NodeUsage, TrackId, Wait
from rayflame_workers.ray_private.records import ACTOR_ID_DIGITS, TASK_ID_DIGITS, actor_of

_ANY_CALL = "0" * (TASK_ID_DIGITS - ACTOR_ID_DIGITS)  # before an actor's id: a call that it never had


@dataclass(frozen=True)
class Bounds:
    buckets: int = 128
    tracks: int = 20_000
    rows: int = 1_000_000
    stacks: int = 100_000
    awaited: int = 500_000  # task ids, summed over all waits
    grace_seconds: float = 15.0  # a short round of a large cluster is over before tidying would pay


def fold_smallest(
    segments: Iterable[Segment], running: Collection[str], keep: int, least_samples: int = 0, spare: int = 0
) -> tuple[dict[TrackId, TrackId], Counter[VertexKey]]:
    """The remainder of each track but the `keep` largest, and the subtasks that each vertex so loses.

    Of those with fewer than `least_samples`, only `spare` are kept.
    An attempt folds whole or not at all, and never while it runs. The calls of an actor fold into that
    actor. A plain task folds into its vertex's remainder, with its retries.
    """
    samples: Counter[TrackId] = Counter()
    for segment in segments:
        for track, count in zip(segment.tracks, segment.columns.samples.tolist(), strict=True):
            samples[track] += count
    pieces: dict[object, list[TrackId]] = defaultdict(list)
    for track in samples:
        work = track.work
        if track.role != "remainder":
            pieces[(work.lease_key if work.actor_id else work.task_id) if work.task_id else track].append(
                track
            )
    ended = [piece for piece in pieces.values() if not any(still_runs(each, running) for each in piece)]
    remainders: dict[TrackId, TrackId] = {}
    lost: Counter[VertexKey] = Counter()
    for piece in sorted(ended, key=lambda tracks: -sum(map(samples.__getitem__, tracks))):
        keep -= len(piece)
        spare -= len(piece) * (sum(map(samples.__getitem__, piece)) < least_samples)
        if keep < 0 or spare < 0:
            remainders.update({track: _remainder_of(track) for track in piece})
            if piece[0].work.task_id and not piece[0].work.actor_id:
                lost[vertex_key(piece[0].work)] += 1
    return remainders, lost


def still_runs(track: TrackId, running: Collection[str]) -> bool:
    return bool(track.work.task_id) and track.work.lease_key in running


def _remainder_of(track: TrackId) -> TrackId:
    """An actor's keeps its pid, by which its memory is found."""
    pid = track.work.pid if track.work.actor_id else 0
    work = track.work._replace(task_id=None, attempt=None, task_name="", pid=pid)
    if track.work.task_id and not work.actor_id:
        work = work._replace(worker_id="", label="")
    return TrackId(work, pid, 0, "[remainder]", "remainder")


def without_lost_tasks(columns: Columns, kept: Collection[str]) -> Columns:
    """Waits name only the `kept` tasks. Of another call they keep the actor, and of another task nothing."""

    def blurred(wait: Wait) -> Wait:
        known = {
            task if task in kept else (actor := actor_of(task)) and _ANY_CALL + actor for task in wait.tasks
        }
        return wait._replace(
            tasks=tuple(sorted(filter(None, known))), unread=int(None in known or wait.unread > 0)
        )

    return replace(columns, waits=list(map(blurred, columns.waits)))


def useful_bucket(columns: Columns, slots: int, most_slots: int, part: float) -> int:
    """The finest bucket from `slots` up that leaves `part` of the rows, or nearly as few as any can."""
    enough = max(part * columns.rows.size, 1.5 * columns.compacted(2 * most_slots).rows.size)
    while slots < most_slots and (columns := columns.compacted(slots)).rows.size > enough:
        slots *= 2
    return slots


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
        cpu_limit=second.cpu_limit,
        memory_limit=second.memory_limit,
        kill_memory=second.kill_memory,
        group_memory=max(first.group_memory, second.group_memory),
    )
    return [*series[:at], joined, *series[at + 2 :]]
