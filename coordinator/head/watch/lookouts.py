"""What the watch asks Ray, since samples do not show it: lost workers and pending work. Polls block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from cachetools import LRUCache

from coordinator.head.history.stretch import Loss, Stretch
from coordinator.head.pending.look import Look, read_names, take_look
from coordinator.head.pending.reasons import explain
from coordinator.head.targets.bulk import Bulk
from coordinator.head.targets.exit_causes import explain_exit
from coordinator.profile.pending import Pending
from coordinator.profile.wording import harmless
from rayflame_workers.protocol import SLOT_SECONDS, Work
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import NodeRecord

_OF_THE_NODE = ("node_lost", "preempted")
_LOSSES = ("crashed", "out_of_memory", *_OF_THE_NODE)
_LATELY_SECONDS = 3.0


class Seen(NamedTuple):
    work: Work
    node_id: str
    at: float


def _last_seen(stretch: Stretch) -> list[Seen]:
    found = []
    for segment in stretch.segments:
        columns = segment.columns
        slots = columns.rows.slot.tolist()
        for track, first, size in zip(
            segment.tracks, columns.starts.tolist(), columns.sizes.tolist(), strict=True
        ):
            work = track.work
            if size and work.kind not in ("driver", "ray") and (work.task_id or work.actor_id):
                at = segment.start + max(slots[first : first + size]) * SLOT_SECONDS
                found.append(Seen(work, segment.node_id, at))
    return found


class LossLookout:
    """It knows the workers that have been sampled. A free worker that dies is no loss to any job."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._seen: dict[str, Seen] = {}
        self._told: LRUCache[str, bool] = LRUCache(10_000)
        self._polled = 0.0

    def poll(self, stretches: list[Stretch], now: float) -> list[Loss]:
        seen, cluster = self._seen, self._cluster
        news = [each for stretch in stretches for each in _last_seen(stretch)]
        for each in sorted(news, key=lambda each: (each.at, bool(each.work.task_id))):
            if each.work.worker_id not in self._told:
                seen[each.work.worker_id] = each
        if not seen:
            return []
        nodes = cluster.nodes()
        alive = {w.worker_id for w in cluster.workers() if w.node_id not in nodes or nodes[w.node_id].alive}
        latest = {each.node_id: each.at for each in sorted(seen.values(), key=lambda each: each.at)}

        def was_in_use(each: Seen) -> bool:
            is_alive = each.node_id in nodes and nodes[each.node_id].alive
            lately = (self._polled if is_alive else latest[each.node_id]) - _LATELY_SECONDS
            return bool(each.work.actor_id) or each.at >= lately

        gone = {key: seen[key] for key in seen.keys() - alive}
        used = {key: each for key, each in gone.items() if was_in_use(each)}
        losses = self._explain(used, nodes, now) if used else []
        for key in gone:
            del seen[key]
        self._told.update(dict.fromkeys(used, True))
        self._polled = now
        return losses

    def _explain(self, used: Mapping[str, Seen], nodes: Mapping[str, NodeRecord], now: float) -> list[Loss]:
        bulk, jobs, losses = Bulk(self._cluster), self._cluster.jobs(), []
        workers = bulk.workers(used)
        actors = bulk.actors({each.work.actor_id for each in used.values() if each.work.actor_id})
        for key, (work, node_id, at) in used.items():
            actor = actors.get(work.actor_id or "")
            ending = explain_exit(None, workers.get(key), actor, nodes.get(node_id), jobs.get(work.job_id))
            if ending.cause in _LOSSES:
                was_busy = at >= self._polled - _LATELY_SECONDS or ending.cause in _OF_THE_NODE
                calls = (work.lease_key,) if work.task_id and was_busy else ()
                who, message = (key, node_id, work.pid, work.job_id), _lost(work, node_id, ending.sentence)
                losses.append(Loss(at if calls else now, *who, ending.cause, message, calls))
        return losses


def _lost(work: Work, node_id: str, why: str) -> str:
    label = "" if work.label in work.vertex else f"{work.label[:80]} of "
    return harmless(f"{label}`{work.vertex}` (pid {work.pid} on node {node_id[:8]}) is lost. {why}")


class PendingLookout:
    def __init__(self, cluster: Cluster, job_id: str | None) -> None:
        self._cluster = cluster
        self._job_id = job_id
        self._before: Look | None = None

    def poll(self, now: float) -> list[Pending]:
        """A look is dear, so one is taken only while some work waits for a node."""
        cluster, before, self._before = self._cluster, self._before, None
        if not cluster.capacity().queued and all(group.is_placed for group in cluster.groups()):
            return []
        look = self._before = take_look(cluster, self._job_id)
        return explain(look, read_names(cluster, look), before, now)
