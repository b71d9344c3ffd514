"""What runs now, by job and vertex, from Ray's own records. It starts no agent and samples nothing."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rayflame_workers.attribution.naming import Name, actor_label, call_name, library_name
from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import ActorRecord, TaskRecord, actor_of, job_of

_MOST_RUNNING = 10_000
_MOST_OTHERS = 2000
_MOST_LISTED = 100
_ENDED = ("FINISHED", "FAILED")


class Runner(NamedTuple):
    """A running subtask."""

    label: str
    task_id: str | None
    actor_id: str | None
    node_id: str | None
    pid: int | None
    submitted: float | None = None


@dataclass
class Entry:
    job_id: str
    name: str
    kind: str
    runners: dict[str, Runner] = field(default_factory=dict)
    pending: int = 0


@dataclass
class Catalog:
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)  # by job id and vertex name
    idle_actors: list[ActorRecord] = field(default_factory=list)
    task_ids: set[str] = field(default_factory=set)
    pending: int = 0
    complete: bool = True

    def _entry(self, job_id: str, name: Name) -> Entry:
        return self.entries.setdefault((job_id, name.vertex), Entry(job_id, name.vertex, name.kind))

    def _add(self, task: TaskRecord, actor: ActorRecord | None) -> None:
        self.task_ids.add(task.task_id)
        if not task.function or (actor and library_name(actor)):
            return
        name = call_name(task.function, task.name, actor)
        entry = self._entry(job_of(task.task_id), name)
        entry.pending += task.state == "PENDING"
        if task.state == "RUNNING":
            task_id, actor_id = (None, actor.actor_id) if actor else (task.task_id, None)
            runner = Runner(name.label, task_id, actor_id, task.node_id, task.pid, task.submitted)
            entry.runners[actor_id or task.task_id] = runner


def count_pending(cluster: Cluster, job_id: str | None) -> int:
    return cluster.tasks(1, job_id=job_id, not_in=(*_ENDED, "RUNNING"))[1]


def read_catalog(cluster: Cluster, job_id: str | None = None, with_ended: bool = False) -> Catalog:
    # Each state is asked for apart, so that no number of finished or pending tasks hides a running one.
    running, running_total = cluster.tasks(_MOST_RUNNING, job_id=job_id, state="RUNNING")
    pending, pending_total = cluster.tasks(_MOST_OTHERS, job_id=job_id, not_in=(*_ENDED, "RUNNING"))
    ended = [
        task
        for state in _ENDED
        if with_ended
        for task in cluster.tasks(_MOST_OTHERS, job_id=job_id, state=state)[0]
    ]
    actors = {
        actor.actor_id: actor
        for state in ("ALIVE", "PENDING_CREATION", "RESTARTING")
        for actor in cluster.actors(state)
        if actor.namespace != NAMESPACE and job_id in (None, job_of(actor.actor_id))
    }
    catalog = Catalog(pending=pending_total, complete=running_total + pending_total == len(running + pending))
    for task in running + pending + ended:
        actor_id = actor_of(task.task_id)
        if actor_id is None or actor_id in actors:
            catalog._add(task, actors.get(actor_id or ""))
        elif task.has_ended and "." in task.function:
            catalog._add(task, ActorRecord(actor_id, task.function.rpartition(".")[0]))
    busy = {key for entry in catalog.entries.values() for key in entry.runners}
    for actor in actors.values():
        if name := library_name(actor):
            runner = Runner(name.label, None, actor.actor_id, actor.node_id, actor.pid)
            catalog._entry(job_of(actor.actor_id), name).runners[actor.actor_id] = runner
        elif actor.actor_id not in busy and actor.state == "ALIVE":
            catalog.idle_actors.append(actor)
    return catalog


def describe_targets(cluster: Cluster) -> dict[str, Any]:
    """The answer of `GET api/targets`."""
    catalog = read_catalog(cluster)
    entries = dict(catalog.entries)
    for actor in catalog.idle_actors:
        job_id = job_of(actor.actor_id)
        entry = entries.setdefault((job_id, actor.class_name), Entry(job_id, actor.class_name, "idle_actor"))
        entry.runners[actor.actor_id] = Runner(
            actor_label(actor), None, actor.actor_id, actor.node_id, actor.pid
        )
    by_job: dict[str, list[dict[str, Any]]] = {}
    per_node: Counter[str | None] = Counter()
    for _, entry in sorted(entries.items()):
        is_idle = entry.kind == "idle_actor"
        runners = sorted(entry.runners.values(), key=lambda runner: runner.submitted or 0)
        per_node.update(runner.node_id for runner in runners if not is_idle)
        by_job.setdefault(entry.job_id, []).append(
            {
                "name": entry.name,
                "target": None if is_idle else f"{entry.name}@{entry.job_id}",
                "kind": entry.kind,
                "running": 0 if is_idle else len(runners),
                "pending": entry.pending,
                "subtasks": [runner._asdict() for runner in runners[:_MOST_LISTED]],
            }
        )
    return {
        "jobs": [
            {"job_id": job.job_id, "entrypoint": job.entrypoint, "vertices": by_job.get(job.job_id, [])}
            for job in sorted(cluster.jobs().values())
            if job.job_id in by_job or (job.alive and not job.is_internal)
        ],
        "nodes": [
            {
                "node_id": node.node_id,
                "hostname": node.hostname,
                "address": node.ip,
                "head": node.is_head,
                "running": per_node[node.node_id],
            }
            for node in sorted(cluster.nodes().values(), key=lambda node: (not node.is_head, node.node_id))
            if node.alive
        ],
        "pending": catalog.pending,
        "complete": catalog.complete,
    }
