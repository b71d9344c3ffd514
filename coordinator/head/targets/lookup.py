"""From a request to a plan: finds what an id, a prefix or a name stands for. These calls block."""

from __future__ import annotations

from collections.abc import Collection

from coordinator.head.targets.catalog import Catalog, read_catalog
from coordinator.head.targets.exit_causes import explain_exit
from coordinator.head.targets.jobs import find_job, match_job
from coordinator.head.targets.plan import Plan
from coordinator.request.errors import TargetNotFound
from coordinator.request.messages import ProfileCluster, ProfileExecutor, Request
from coordinator.request.parsing import is_id_prefix
from coordinator.request.suggestions import match_name, nearest_names
from rayflame_workers.protocol import NAMESPACE, Selection
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import ACTOR_ID_DIGITS, LONG_ID_DIGITS, TASK_ID_DIGITS, job_of

EVENT_LAG_SECONDS = 2.0  # Ray sends task events once a second, and later when the machine is busy
_MOST_NAMED = 10

VertexKey = tuple[str, str]  # job id, name


class NotFoundYet(TargetNotFound):
    """What was just submitted is in no record yet."""


class NotListed(NotFoundYet):
    """It may run all the same, since the catalog has gaps."""


def make_plan(cluster: Cluster, request: Request, seen: Collection[VertexKey] = ()) -> Plan:
    """`seen` are vertices that a look at the threads has shown, such as training functions."""
    node_id = None
    if isinstance(request, ProfileCluster):
        job_id = request.job_id and find_job(request.job_id, cluster.jobs())
        title, selection = f"job {job_id}" if job_id else "cluster", Selection(job_id)
    elif isinstance(request, ProfileExecutor):
        title, selection, node_id = _find_executor(cluster, request.executor)
    else:
        title, selection = _find_tasks(cluster, request.task_id, seen)
    return Plan(title, selection, request.interval, request.max, request.native, request.cpu_budget, node_id)


def find_process(cluster: Cluster, pid: int, node: str) -> str:
    """The worker id of a pid on a node that is given by its id or its address."""
    nodes = {each.node_id for each in cluster.nodes().values() if node in (each.node_id, each.ip)}
    for with_dead in (False, True):
        found = [each for each in cluster.workers(with_dead) if each.pid == pid and each.node_id in nodes]
        if found and not with_dead:
            return found[0].worker_id
    if found:
        ending = explain_exit(None, found[-1], job=cluster.jobs().get(found[-1].job_id))
        raise TargetNotFound(f"Process {pid} has ended, so it cannot be sampled. {ending.sentence}")
    raise TargetNotFound(
        f"Process {pid} is not a live Ray worker or driver on that node. Only those are sampled."
    )


def vertex_target(job_id: str | None, name: str) -> tuple[str, Selection]:
    return f"vertex {name}", Selection(job_id, vertex=name)


def unknown_task(cluster: Cluster, task_id: str) -> TargetNotFound:
    catalog = read_catalog(cluster)
    names = sorted({entry.name for entry in catalog.entries.values()})
    running = f"These vertices run now: {_some(names)}." if names else "No task runs now."
    sentences = [f"Ray knows no task {task_id}.", running if names or not catalog.missing else ""]
    return TargetNotFound(" ".join(filter(None, sentences + catalog.missing)))


def _some(names: list[str]) -> str:
    others = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + others


def _unique(field: str, prefix: str, ids: Collection[str]) -> str | None:
    matches = sorted(each for each in ids if each.startswith(prefix))
    if len(matches) > 1:
        raise ValueError(
            f"{field} {prefix} is the beginning of {len(matches)} ids: {', '.join(matches[:3])}."
        )
    return matches[0] if matches else None


def _find_executor(cluster: Cluster, prefix: str) -> tuple[str, Selection, str | None]:
    nodes = {node.node_id for node in cluster.nodes().values() if node.alive}
    actor = cluster.actor(prefix) if len(prefix) == ACTOR_ID_DIGITS else None
    worker = cluster.worker(prefix) if len(prefix) == LONG_ID_DIGITS else None
    if not (actor or worker or prefix in nodes):
        actors = {each.actor_id: each for each in cluster.actors() if each.namespace != NAMESPACE}
        workers = {each.worker_id: each for each in cluster.workers()}
        found = _unique("executor", prefix, {*nodes, *actors, *workers})
        if found is None:
            classes = sorted({each.class_name for each in actors.values()})
            living = f"The live actors are of the classes {_some(classes)}." if classes else "No actor lives."
            raise NotFoundYet(f"There is no live actor, worker or node {prefix}. {living}")
        prefix, actor, worker = found, actors.get(found), workers.get(found)
    if actor:
        if actor.namespace == NAMESPACE:
            raise ValueError(
                f"executor {prefix} is one of the profiler's own actors, which are never sampled."
            )
        return f"actor {actor.class_name} {prefix[:8]}", Selection(actor_id=prefix), None
    if worker:
        return (
            f"{'driver' if worker.is_driver else 'worker'} pid {worker.pid}",
            Selection(worker_id=prefix),
            None,
        )
    return f"node {prefix[:8]}", Selection(), prefix


def _find_tasks(
    cluster: Cluster, target: str | tuple[str, ...], seen: Collection[VertexKey]
) -> tuple[str, Selection]:
    ids = (target,) if isinstance(target, str) else target
    if not all(is_id_prefix(each) and len(each) == TASK_ID_DIGITS for each in ids):
        catalog = read_catalog(cluster, with_ended=True)
        active, resting = _vertices(catalog, seen)
        if isinstance(target, str) and (
            vertex := _match_vertex(target, active)
            or _match_vertex(target, resting)
            or _match_in_job(cluster, target, catalog, seen)
        ):
            return vertex
        ids = tuple(sorted({_complete(each, catalog, active | resting) for each in ids}))
    jobs = {job_of(task_id) for task_id in ids}
    if not jobs & cluster.jobs().keys():
        raise unknown_task(cluster, ids[0])
    title = f"task {ids[0][:16]}" if len(ids) == 1 else f"{len(ids):,} tasks"
    return title, Selection(jobs.pop() if len(jobs) == 1 else None, ids)


def _vertices(catalog: Catalog, seen: Collection[VertexKey]) -> tuple[set[VertexKey], set[VertexKey]]:
    """Those that have unfinished work, and all those of live jobs."""
    entries = {key: entry for key, entry in catalog.entries.items() if entry.is_named}
    live_jobs = {job.job_id for job in catalog.jobs.values() if job.alive}
    active = {key for key, entry in entries.items() if entry.runners or entry.pending}
    return active | set(seen), {key for key in entries if key[0] in live_jobs}


def _match_vertex(typed: str, vertices: Collection[VertexKey]) -> tuple[str, Selection] | None:
    if name := match_name(typed, {name for _, name in vertices}):
        jobs = [job_id for job_id, other in vertices if other == name]
        return vertex_target(jobs[0] if len(jobs) == 1 else None, name)
    return None


def _match_in_job(
    cluster: Cluster, typed: str, catalog: Catalog, seen: Collection[VertexKey]
) -> tuple[str, Selection] | None:
    """`NAME@JOB`, where both may have an @ of their own."""
    for at in (at for at, character in enumerate(typed) if character == "@"):
        if job_id := match_job(typed[at + 1 :].strip(), catalog.jobs):
            is_whole = not (catalog.missing or catalog.ended_are_cut)
            active, resting = _vertices(catalog if is_whole else read_catalog(cluster, job_id, True), seen)
            if vertex := _match_vertex(typed[:at], {key for key in active | resting if key[0] == job_id}):
                return vertex
    return None


def _complete(typed: str, catalog: Catalog, vertices: Collection[VertexKey]) -> str:
    # Ray's libraries keep actors of their own, such as `_StatsActor`, which nobody has meant.
    names = {name for _, name in vertices if typed.startswith("_") or not name.startswith("_")}
    sentences = [f"There is no task or vertex {typed!r}.", nearest_names(typed, names)]
    if is_id_prefix(typed):
        found = typed if len(typed) == TASK_ID_DIGITS else _unique("task_id", typed.lower(), catalog.task_ids)
        if found:
            return found
    if job_id := _ended_job_of(typed, catalog):
        sentences = [f"The job has ended ({job_id}), so {typed!r} no longer runs. Its profiles are kept."]
    elif catalog.missing or catalog.ended_are_cut:
        sentences += catalog.missing or ["Only the newest of the tasks that have ended were searched."]
        sentences.append("A whole task id needs no search.")
    raise (NotListed if catalog.missing else NotFoundYet)(" ".join(sentences))


def _ended_job_of(typed: str, catalog: Catalog) -> str | None:
    """The job of `NAME@JOB`, or the latest that had a vertex of that name, if it has ended."""
    ended = {key: job for key, job in catalog.jobs.items() if not job.alive}
    if "@" in typed and (job_id := match_job(typed.rpartition("@")[2].strip(), catalog.jobs)):
        return job_id if job_id in ended else None
    jobs = [ended[key] for key, name in catalog.entries if key in ended and match_name(typed, [name])]
    return max(jobs, key=lambda job: job.started).job_id if jobs else None
