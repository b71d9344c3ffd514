"""Follows the waits of a round's target to the work that they lead to. Free of I/O.

An awaited task may be over before its id has come here and gone back to an agent. So from the first wait on,
the agents sample the whole job, and this keeps only the target and what it waits for, directly or not.
A task's samples can arrive before those of its waiter, so the rest is held back for a while before it goes.
"""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate

from coordinator.head.rounds.book import LEASE_SECONDS
from coordinator.profile.columns import Rows
from rayflame_workers.attribution.naming import is_selected
from rayflame_workers.protocol import Effort, SampleBatch, Selection, Work
from rayflame_workers.ray_private.records import actor_of, job_of


class Trail:
    def __init__(self, target: Selection, awaited: Collection[str] = ()) -> None:
        """`awaited` are tasks that an earlier look has shown the target to wait for."""
        self.selection = target  # what the agents are to sample
        self.asked: dict[str, None] = {}  # the target's subtask keys
        self.delivering: set[str] = set()  # the nodes whose latest batch has samples that are kept
        self._target = target
        self._named = frozenset(target.task_ids)
        self._unnamed = target._replace(task_ids=())
        self._jobs = {job_of(each) for each in (*target.task_ids, target.actor_id, target.job_id) if each}
        self._followed: set[str] = set()  # task ids, and the ids of the actors that calls went to
        self._awaited: dict[str, frozenset[str]] = {"": frozenset(awaited)}  # by node, in its latest batch
        self._running: dict[str, Sequence[str]] = {}
        self._held: deque[tuple[float, SampleBatch]] = deque()
        self._follow(awaited)

    @property
    def has_widened(self) -> bool:
        return bool(self._followed)

    def awaited(self) -> frozenset[str]:
        """The tasks that are being waited for. Any thread may ask."""
        return frozenset().union(*list(self._awaited.values()))

    def sift(self, batch: SampleBatch, now: float) -> list[SampleBatch]:
        """What is to be merged: a part of this batch, and the parts of earlier ones that it leads to."""
        self._running[batch.node_id] = batch.running
        self._awaited[batch.node_id] = frozenset()
        self.delivering.discard(batch.node_id)
        while self._held and self._held[0][0] < now - LEASE_SECONDS:
            self._held.popleft()
        followed = len(self._followed)
        kept = [self._take(batch, now)]
        while len(self._followed) > followed:
            followed, held, self._held = len(self._followed), self._held, deque()
            kept += [part for arrived, rest in held if (part := self._take(rest, arrived)).tracks]
        return [each._replace(running=self._running[each.node_id]) for each in kept]

    def _take(self, batch: SampleBatch, arrived: float) -> SampleBatch:
        chosen = [at for at, part in enumerate(batch.tracks) if self._is_kept(part.track.work)]
        if len(chosen) < len(batch.tracks):
            others = sorted(set(range(len(batch.tracks))).difference(chosen))
            rest = _only(batch, others)._replace(problems=(), effort=Effort(), usage=None, gauges=())
            self._held.append((arrived, rest))
            batch = _only(batch, chosen)
        if chosen:
            self.delivering.add(batch.node_id)
        awaited = {task for at in set(Rows.of(batch.rows).wait.tolist()) for task in batch.waits[at].tasks}
        # The target's tasks may wait for each other, which leads nowhere new.
        awaited -= self._named
        self._awaited[batch.node_id] |= awaited
        self._follow(awaited)
        return batch

    def _is_kept(self, work: Work) -> bool:
        if (not self._named or work.task_id in self._named) and is_selected(self._unnamed, work):
            self.asked[work.subtask_key] = None
            return True
        return work.task_id in self._followed or work.actor_id in self._followed

    def _follow(self, task_ids: Iterable[str]) -> None:
        new = set(task_ids) - self._followed
        for task_id in new:
            self._followed.update((task_id, actor_of(task_id) or task_id))
            self._jobs.add(job_of(task_id))
        if new:
            target = self._target
            calls = tuple(filter(actor_of, target.task_ids))
            is_one_job = len(self._jobs) == 1 and (target.job_id or not target.vertex)
            job_id = next(iter(self._jobs)) if is_one_job else None
            self.selection = Selection(job_id, children=target.children, sudo=target.sudo, focus=calls)


def _only(batch: SampleBatch, chosen: Sequence[int]) -> SampleBatch:
    """The batch with only the tracks at these positions."""
    starts = [0, *accumulate(part.row_count for part in batch.tracks)]
    rows = [
        array(column.typecode, b"".join(column[starts[at] : starts[at + 1]] for at in chosen))
        for column in batch.rows
    ]
    return batch._replace(tracks=[batch.tracks[at] for at in chosen], rows=rows)
