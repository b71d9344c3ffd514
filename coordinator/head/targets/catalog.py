"""What runs now, by job and vertex, from Ray's own records. It starts no agent and samples nothing."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from coordinator.head.targets.unfinished import UNNAMED, Unfinished, read_unfinished
from coordinator.profile.wording import counted
from rayflame_workers.attribution.naming import Name, actor_label, call_name, library_name
from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import ActorRecord, JobRecord, TaskRecord, actor_of, job_of

_MOST_ENDED = 2000  # in each of the two states, the newest
_MOST_LISTED = 100  # subtasks of a vertex; `running` counts them all
_DASHBOARD_WORK = "(deployed through Ray's dashboard)"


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
    running_is_cut: bool = False  # there may be more than are counted here
    pending_is_cut: bool = False

    @property
    def is_named(self) -> bool:
        return not self.name.endswith(UNNAMED)


@dataclass
class Catalog:
    jobs: dict[str, JobRecord]
    entries: dict[tuple[str, str], Entry] = field(default_factory=dict)  # by job id and vertex name
    idle_actors: list[ActorRecord] = field(default_factory=list)
    task_ids: set[str] = field(default_factory=set)
    pending: int = 0  # in all, also those that no entry counts
    missing: list[str] = field(default_factory=list)  # sentences about unfinished work that it lacks
    ended_are_cut: bool = False

    def _entry(self, job_id: str, name: Name) -> Entry:
        return self.entries.setdefault((job_id, name.vertex), Entry(job_id, name.vertex, name.kind))

    def _add(self, task: TaskRecord, actor: ActorRecord | None, unfinished: Unfinished) -> None:
        self.task_ids.add(task.task_id)
        self.pending += task.state == "PENDING"
        if not task.function or (actor and library_name(actor)):
            return
        name = call_name(task.function, task.name, actor)
        entry = self._entry(job_of(task.task_id), name)
        entry.pending += task.state == "PENDING"
        entry.running_is_cut |= not unfinished.is_exact("RUNNING", task.name)
        entry.pending_is_cut |= not unfinished.is_exact("PENDING", task.name)
        if task.state == "RUNNING":
            task_id, actor_id = (None, actor.actor_id) if actor else (task.task_id, None)
            runner = Runner(name.label, task_id, actor_id, task.node_id, task.pid, task.submitted)
            entry.runners[actor_id or task.task_id] = runner


def is_users(actor: ActorRecord, jobs: dict[str, JobRecord]) -> bool:
    """Not one of ours, nor the one in which the dashboard runs a submitted command."""
    job = jobs.get(job_of(actor.actor_id))
    is_supervisor = actor.class_name == names.JOB_SUPERVISOR and job and job.is_internal
    return actor.namespace != NAMESPACE and not is_supervisor


def read_catalog(cluster: Cluster, job_id: str | None = None, with_ended: bool = False) -> Catalog:
    catalog = Catalog(cluster.jobs())
    unfinished = read_unfinished(cluster, job_id, catalog.jobs)
    ended: list[TaskRecord] = []
    for state in ("FINISHED", "FAILED") if with_ended else ():
        found, total = cluster.tasks(_MOST_ENDED, job_id=job_id, state=state)
        ended += found
        catalog.ended_are_cut |= total > len(found)
    actors = {
        actor.actor_id: actor
        for state in ("ALIVE", "DEPENDENCIES_UNREADY", "PENDING_CREATION", "RESTARTING")
        for actor in cluster.actors(state)
        if is_users(actor, catalog.jobs) and job_id in (None, job_of(actor.actor_id))
    }
    for task in [*unfinished.tasks.values(), *ended]:
        actor_id = actor_of(task.task_id)
        if actor_id is None or actor_id in actors:
            catalog._add(task, actors.get(actor_id or ""), unfinished)
        elif task.has_ended and "." in task.function:
            catalog._add(task, ActorRecord(actor_id, task.function.rpartition(".")[0]), unfinished)
    busy = {key for entry in catalog.entries.values() for key in entry.runners}
    for actor in actors.values():
        if name := library_name(actor):
            runner = Runner(name.label, None, actor.actor_id, actor.node_id, actor.pid)
            catalog._entry(job_of(actor.actor_id), name).runners[actor.actor_id] = runner
        elif actor.actor_id not in busy and actor.state == "ALIVE":
            catalog.idle_actors.append(actor)
    catalog.pending += unfinished.unlisted["PENDING"]
    catalog.missing = _missing(catalog, unfinished)
    return catalog


def _missing(catalog: Catalog, unfinished: Unfinished) -> list[str]:
    missing = [
        f"The list leaves out {counted(number, f'more {state.lower()} task')}."
        for state, number in unfinished.unlisted.items()
        if number
    ]
    if unnamed := sum(len(each.runners) for each in catalog.entries.values() if not each.is_named):
        missing.append(f"Ray has no record of {counted(unnamed, 'running task')}. A dump shows the names.")
    if catalog.idle_actors and any(state == "RUNNING" for state, _ in unfinished.cut):
        missing.append("An actor that is listed as idle may be at work.")
    return missing + unfinished.gaps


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
                "target": f"{entry.name}@{entry.job_id}" if entry.is_named and not is_idle else None,
                "kind": entry.kind,
                "running": 0 if is_idle else len(runners),
                "pending": entry.pending,
                "running_is_cut": entry.running_is_cut,
                "pending_is_cut": entry.pending_is_cut,
                "subtasks": [runner._asdict() for runner in runners[:_MOST_LISTED]],
            }
        )
    return {
        "jobs": [
            {
                "job_id": job.job_id,
                "submission_id": job.submission_id,
                # Serve apps that were deployed over HTTP belong to the dashboard's job.
                "entrypoint": _DASHBOARD_WORK if job.is_internal else job.entrypoint,
                "vertices": by_job.get(job.job_id, []),
            }
            for _, job in sorted(catalog.jobs.items())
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
        "complete": not catalog.missing,
        "missing": catalog.missing,
    }
