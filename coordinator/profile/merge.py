"""Seals batches into segments as they arrive, and hands out snapshots of them.

The contract: every sample of every batch is in the result once, in any order of arrival. To stay within
bounds, detail is given up (time buckets, small subtasks, rare stacks), but totals never are.

One thread writes. Segments are never changed and the stack table only grows, so a reader copies a few
references under the lock and then works alone.
"""

from __future__ import annotations

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

from coordinator.profile.assembly import Assembly, VertexKey
from coordinator.profile.bounds import (
    Bounds,
    fold_smallest,
    still_runs,
    thin_usage,
    useful_bucket,
    without_lost_tasks,
)
from coordinator.profile.columns import Columns
from coordinator.profile.interner import OTHER_STACKS, Interner
from coordinator.profile.model import Node, ProfileData
from coordinator.profile.segment import Segment, fuse, seal
from rayflame_workers.protocol import SLOT_SECONDS, Problem, SampleBatch, TrackId

PROBLEMS_PER_CAUSE = 20


@dataclass(frozen=True)
class Snapshot:
    """A round as it stood at one moment."""

    head: ProfileData  # without samples
    segments: Sequence[Segment]
    folded: Mapping[VertexKey, int]

    def profile(self, assembly: Assembly | None = None) -> ProfileData:
        """A new one, which is the caller's to change. Subtasks are numbered as they were first seen."""
        head = self.head
        nodes = {key: replace(node) for key, node in head.nodes.items()}
        profile = replace(head, stacks=head.stacks.copy(), nodes=nodes, problems=list(head.problems))
        (assembly or Assembly(self.segments)).fill(profile, self.folded)
        return profile


class Merger:
    def __init__(self, head: ProfileData, bounds: Bounds | None = None) -> None:
        """The caller keeps the times of `head` up to date."""
        self.head = head
        self.running: dict[str, frozenset[str]] = {}  # node id -> lease keys, as of its latest batch
        self.sampled_nodes: set[str] = set()
        self.samples = 0
        self._bounds = bounds or Bounds()
        self._interner = Interner(head.stacks, self._bounds.stacks)
        self._lock = threading.Lock()
        self._segments: list[Segment] = []
        self._assembly = Assembly()  # of those segments
        self._folded: Counter[VertexKey] = Counter()
        self._problems: dict[str, dict[Problem, None]] = {}
        self._unlisted: Counter[str] = Counter()
        self._size = _Size()
        self._tidy_at = self._limits()

    def add(self, batch: SampleBatch) -> None:
        segment = seal(batch, self.head.started, self._interner.indexes(batch))
        node = self.head.nodes.get(batch.node_id) or Node(batch.node_id)
        node = replace(
            node,
            effort=node.effort.plus(batch.effort),
            samplers=sorted({*node.samplers, *batch.samplers}),
            usage=thin_usage([*node.usage, batch.usage], self._bounds.buckets) if batch.usage else node.usage,
        )
        with self._lock:
            self.head.nodes[batch.node_id] = node
            self.running[batch.node_id] = frozenset(batch.running)
            if batch.tracks or batch.gauges:
                self._segments.append(segment)
            if batch.tracks:
                self.sampled_nodes.add(batch.node_id)
        self.samples += segment.samples
        if batch.tracks or batch.gauges:
            self._count(segment)
        for problem in batch.problems:
            self.note(problem)
        if batch.usage:
            self._keep_in_bounds(batch.usage.end)

    def note(self, problem: Problem) -> None:
        with self._lock:
            listed = self._problems.setdefault(problem.cause, {})
            if len(listed) < PROBLEMS_PER_CAUSE or problem in listed:
                listed[problem] = None
            else:
                self._unlisted[problem.cause] += 1

    def has_noted(self, *causes: str) -> bool:
        return any(cause in self._problems for cause in causes)

    def problems(self) -> list[Problem]:
        with self._lock:
            unlisted = [
                Problem(cause, f"{count} more reports of this kind are not listed.")
                for cause, count in self._unlisted.items()
            ]
            return [*chain.from_iterable(self._problems.values()), *unlisted]

    def snapshot(self) -> Snapshot:
        """Quick, and safe from any thread."""
        problems = self.problems()
        with self._lock:
            head = replace(self.head, nodes=dict(self.head.nodes), problems=problems)
            return Snapshot(head, list(self._segments), self._folded)

    def last(self) -> Callable[[], ProfileData]:
        """As `snapshot().profile`, but quicker. For the writer, once, after the last batch."""
        return partial(self.snapshot().profile, self._assembly)

    def _count(self, segment: Segment) -> None:
        self._assembly.add(segment)
        awaited = sum(len(wait.tasks) for wait in segment.columns.waits)
        rows = self._size.rows + segment.columns.rows.size
        self._size = _Size(self._assembly.track_count, rows, self._size.awaited + awaited)

    def _limits(self) -> _Size:
        """What is still running cannot be folded. Doubling keeps the cost of tidying linear all the same."""
        least = _Size(self._bounds.tracks, self._bounds.rows, self._bounds.awaited)
        return _Size._make(max(bound, 2 * size) for bound, size in zip(least, self._size, strict=True))

    def _keep_in_bounds(self, elapsed: float) -> None:
        bounds, bucket = self._bounds, self.head.bucket_seconds
        if self._interner.overflow is not None:
            message = f"Past {bounds.stacks:,} distinct stacks, new ones count as {OTHER_STACKS.name}."
            self.note(Problem("stacks_folded", message + " Profile a shorter window or one vertex."))
        while elapsed > bucket * bounds.buckets:
            bucket *= 2
        is_crowded = any(size > limit for size, limit in zip(self._size, self._tidy_at, strict=True))
        if bucket > self.head.bucket_seconds or (is_crowded and elapsed > bounds.grace_seconds):
            self._tidy(round(bucket / SLOT_SECONDS), math.ceil(elapsed / SLOT_SECONDS))

    def _tidy(self, slots: int, elapsed_slots: int) -> None:
        bounds = self._bounds
        running, keep = frozenset().union(*self.running.values()), bounds.tracks // 2
        # Weighing the tracks is dear, and in a wide round nearly all of them still run.
        tracks = {id(track): track for segment in self._segments for track in segment.tracks}
        ended = sum(not still_runs(each, running) for each in tracks.values())
        remainders, lost = fold_smallest(self._segments if ended > keep else (), running, keep)
        if remainders:
            message = "To bound memory, the smallest subtasks and calls are folded into remainders."
            self.note(Problem("subtasks_folded", message + " Totals are exact."))
        segments = self._segments
        if remainders or self._size.awaited > bounds.awaited:
            segments = self._blurred(self._by_node(segments, remainders))
        if (rows := self._size.rows) > bounds.rows // 2:
            slots = useful_bucket(self._largest_node(segments), slots, elapsed_slots, bounds.rows / 2 / rows)
        is_coarser = slots * SLOT_SECONDS > self.head.bucket_seconds
        if segments is self._segments and not is_coarser:  # nothing would get smaller
            self._tidy_at = self._limits()
            return
        segments = self._by_node(segments, {})
        if remainders or is_coarser:
            segments = [each._replace(columns=each.columns.compacted(slots)) for each in segments]
        segments = [each._replace(gauges=each.gauges.compacted(slots)) for each in segments]
        with self._lock:
            self._segments, self._folded = segments, self._folded + lost
            self.head.bucket_seconds = slots * SLOT_SECONDS
        self._size, self._assembly = _Size(), Assembly()
        for segment in segments:
            self._count(segment)
        self._tidy_at = self._limits()

    def _largest_node(self, segments: Sequence[Segment]) -> Columns:
        rows: Counter[str] = Counter()
        for segment in segments:
            rows[segment.node_id] += segment.columns.rows.size
        [(node_id, _)] = rows.most_common(1)
        return self._by_node((each for each in segments if each.node_id == node_id), {})[0].columns

    def _by_node(self, segments: Iterable[Segment], remainders: Mapping[TrackId, TrackId]) -> list[Segment]:
        by_node: dict[str, list[Segment]] = defaultdict(list)
        for segment in segments:
            by_node[segment.node_id].append(segment)
        return [fuse(own, self.head.started, lambda t: remainders.get(t, t)) for own in by_node.values()]

    def _blurred(self, segments: list[Segment]) -> list[Segment]:
        kept = {track.work.task_id or "" for segment in segments for track in segment.tracks}
        blurred = [each._replace(columns=without_lost_tasks(each.columns, kept)) for each in segments]
        if any(list(a.columns.waits) != b.columns.waits for a, b in zip(segments, blurred, strict=True)):
            message = "To bound memory, waits for short tasks do not name them, so their causes are inferred."
            self.note(Problem("waits_folded", message + " Profile a shorter window to see them all."))
        return blurred


class _Size(NamedTuple):
    tracks: int = 0
    rows: int = 0
    awaited: int = 0
