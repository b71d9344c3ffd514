"""Seals the watch's batches into stretches, with an account of who was not heard. Free of I/O.

Only the head's clock is used: a node says how long its stream has run, never what time it is.
One thread adds batches, and any may seal.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from coordinator.head.history.stretch import Lapse, Loss, Stretch, joined_nodes, with_tracks
from coordinator.profile.bounds import Bounds
from coordinator.profile.interner import Interner
from coordinator.profile.merge import PROBLEMS_PER_CAUSE
from coordinator.profile.model import Node
from coordinator.profile.pending import Pending
from coordinator.profile.segment import Segment, seal
from coordinator.profile.stacks import StackTable
from rayflame_workers.protocol import SLOT_SECONDS, Problem, SampleBatch
from rayflame_workers.ray_private.records import JobRecord, NodeRecord

_PASSING = ("agent_stalled",)  # other problems hold for the rest of their stream, which reports them once
_LONGEST_NAME = 200


class Reel:
    def __init__(self, interval: float) -> None:
        self.interval = interval
        self.pending: Sequence[Pending] = ()  # these three are as last seen, and are replaced whole
        self.jobs: Mapping[str, JobRecord] = {}
        self.hosts: Mapping[str, NodeRecord] = {}
        self.horizon: float | None = None  # every node has been heard up to here, or has a lapse
        self._lock = threading.Lock()
        self._heard: dict[str, float] = {}  # of the nodes that stream
        self._missing: dict[str, Lapse] = {}  # of those that have work, and do not
        self._running: dict[str, Sequence[str]] = {}
        self._was_running: frozenset[str] = frozenset()
        self._standing: dict[str, list[Problem]] = {}
        self._begin()

    def open(self, now: float) -> None:
        with self._lock:
            self.horizon = now
            self._missing = {key: each._replace(start=now) for key, each in self._missing.items()}

    def miss(self, node_id: str, cause: str, now: float) -> None:
        with self._lock:
            self._missing.setdefault(node_id, Lapse(self._heard.pop(node_id, now), now, cause, node_id))

    def listen(self, node_id: str, now: float) -> None:
        """A new stream begins."""
        with self._lock:
            self._end_lapse(node_id, now)
            self._heard[node_id] = now
            self._standing.pop(node_id, None)

    def leave(self, node_id: str) -> None:
        with self._lock:
            self._heard.pop(node_id, None)

    def keep_only(self, node_ids: Collection[str], now: float) -> None:
        """The others have no work, or are gone."""
        with self._lock:
            for node_id in {*self._missing, *self._running}.difference(node_ids, self._heard):
                self._end_lapse(node_id, now)
                self._running.pop(node_id, None)
                self._standing.pop(node_id, None)

    def lose(self, loss: Loss) -> None:
        with self._lock:
            self._losses.append(loss)

    def standing_problems(self) -> list[Problem]:
        with self._lock:
            return [each for own in self._standing.values() for each in own][:PROBLEMS_PER_CAUSE]

    def add(self, batch: SampleBatch, opened: float, arrived: float) -> None:
        """`opened` is when the round's window did, on the grid of slots."""
        end = opened + batch.usage.end if batch.usage else arrived
        host = self.hosts.get(batch.node_id)
        usage = [batch.usage._replace(end=end)] if batch.usage else []
        node = Node(batch.node_id, host.hostname if host else "", list(batch.samplers), batch.effort, usage)
        with self._lock:
            segment = seal(batch, opened, self._interner.indexes(batch))
            if batch.tracks or batch.gauges:
                self._segments.append(self._without_own_drivers(segment))
                last_slot = int(segment.columns.rows.slot.max(initial=0))
                self._edges += [segment.start, segment.start + last_slot * SLOT_SECONDS + 1e-3]
            self._edges += [end - batch.effort.seconds, end]
            self._nodes.append(node)
            self._running[batch.node_id] = batch.running
            if batch.node_id in self._heard:
                self._heard[batch.node_id] = max(end, self._heard[batch.node_id])
            standing = self._standing.setdefault(batch.node_id, [])
            standing += [each for each in batch.problems if each.cause not in _PASSING]
            del standing[:-PROBLEMS_PER_CAUSE]
            self._problems += batch.problems

    def seal(self, now: float) -> Stretch | None:
        """All since the last call. None if there is no news."""
        with self._lock:
            if (before := self.horizon) is None:
                return None
            horizon = min([now, *self._heard.values()])
            if horizon <= before and not (self._nodes or self._losses):
                return None
            # It moves back only with the head's own clock.
            self.horizon = horizon = max(horizon, min(before, now))
            for node_id, lapse in list(self._missing.items()):
                self._end_lapse(node_id, now)
                self._missing[node_id] = lapse._replace(start=now)
            edges = [*self._edges, min(before, horizon), horizon, *(loss.at for loss in self._losses)]
            edges += [edge for lapse in self._lapses for edge in lapse[:2]]
            running = frozenset(key for keys in self._running.values() for key in keys)
            problems = [*self._problems, *(each for own in self._standing.values() for each in own)]
            jobs = {track.work.job_id for segment in self._segments for track in segment.tracks}
            stretch = Stretch(
                min(edges),
                max(edges),
                self.interval,
                stacks=self._interner.table,
                segments=self._segments,
                nodes=joined_nodes(self._nodes),
                was_running=self._was_running,
                running=running,
                watched=[(before, horizon)] if horizon > before else [],
                lapses=self._lapses,
                losses=self._losses,
                problems=list(dict.fromkeys(problems)),
                pending=self.pending,
                cpus=sum(host.cpus for host in self.hosts.values() if host.alive),
            )
            self._was_running = running
            self._begin()
        return replace(stretch, jobs={key: _name(self.jobs[key]) for key in jobs & self.jobs.keys()})

    def _begin(self) -> None:
        self._interner = Interner(StackTable(), Bounds.stacks)
        self._segments: list[Segment] = []
        self._edges: list[float] = []
        self._nodes: list[Node] = []
        self._lapses: list[Lapse] = []
        self._losses: list[Loss] = []
        self._problems: list[Problem] = []

    def _end_lapse(self, node_id: str, now: float) -> None:
        lapse = self._missing.pop(node_id, None)
        if lapse and self.horizon is not None and now > lapse.start:
            self._lapses.append(lapse._replace(end=now))

    def _without_own_drivers(self, segment: Segment) -> Segment:
        """Those of the command and of Ray's dashboard. Their jobs may own a user's actors, which stay."""
        works, jobs = [track.work for track in segment.tracks], self.jobs
        are_own = [w.kind == "driver" and w.job_id in jobs and jobs[w.job_id].is_internal for w in works]
        return with_tracks(segment, [at for at, is_own in enumerate(are_own) if not is_own])


def _name(job: JobRecord) -> str:
    """A command line may hold a webhook's secret."""
    return re.sub(r"(?i)https?://\S+", "[URL]", job.submission_id or job.entrypoint)[:_LONGEST_NAME]
