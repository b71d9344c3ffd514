"""Fills in how a round's attempts ended, from Ray's records. These calls block."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence
from functools import cache

from coordinator.head.targets.exit_causes import ORDINARY, SENTENCES, explain_exit
from coordinator.profile.model import Attempt, Vertex
from rayflame_workers.attribution.naming import call_name
from rayflame_workers.protocol import Problem, attempt_key
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import ACTOR_ID_DIGITS, TASK_ID_DIGITS, TaskRecord, actor_of, job_of

SETTLE_SECONDS = 2.0  # records trail the facts by about a second
_FLUSH_SECONDS = 1.3
_POLL_SECONDS = 0.2
_FEW = 32
_MOST_SINGLE_LOOKUPS = 256
_MOST_LISTED = 20_000
_MOST_SIBLINGS = 500


def settle_outcomes(
    cluster: Cluster, vertices: Sequence[Vertex], running: Collection[str], silent: Collection[str]
) -> list[Problem]:
    """Returns a problem for each attempt that came to a bad end."""
    going: list[Attempt] = []
    gone: list[Attempt] = []
    for vertex in vertices:
        for subtask in vertex.subtasks:
            for attempt in subtask.attempts:
                key = attempt_key(attempt.task_id, attempt.number)
                attempt.explanation = SENTENCES["running"]
                (going if key in running and key not in silent else gone).append(attempt)
    if len(going) <= _MOST_SINGLE_LOOKUPS:
        _explain(cluster, going, silent, seen_running=True)
    deadline = time.monotonic() + SETTLE_SECONDS
    unsettled = _explain(cluster, gone, silent)
    # Serve sends no task events, so there is nothing to wait for.
    serve_actors = {subtask.actor_id for v in vertices if v.kind == "serve" for subtask in v.subtasks}
    unsettled = [attempt for attempt in unsettled if actor_of(attempt.task_id) not in serve_actors]
    while unsettled and time.monotonic() < deadline:
        # Many are looked up by listing the whole job, which is dear. One flush brings nearly all of them.
        time.sleep(_POLL_SECONDS if len(unsettled) <= _FEW else _FLUSH_SECONDS / 2)
        unsettled = _explain(cluster, unsettled, silent)
    return [
        Problem(each.outcome, f"{each.name} (pid {each.pid}): {each.explanation}", each.node_id, each.task_id)
        for each in going + gone
        if each.outcome not in (*ORDINARY, "raised", "unknown")
    ]


def _explain(
    cluster: Cluster, attempts: Sequence[Attempt], silent: Collection[str], seen_running: bool = False
) -> list[Attempt]:
    """Returns those of which Ray may yet say more."""
    if not attempts:
        return []
    records = _records(cluster, {attempt.task_id for attempt in attempts})
    nodes = cluster.nodes()
    worker_of, actor_by_id = cache(cluster.worker), cache(cluster.actor)
    unsettled = []
    for attempt in attempts:
        task = _own_record(attempt, records.get(attempt.task_id, ()))
        worker = actor = None
        is_plain = task.state == "FINISHED" or (seen_running and not task.has_ended) if task else seen_running
        if not is_plain and worker_of.cache_info().currsize < _MOST_SINGLE_LOOKUPS:
            worker = worker_of(attempt.worker_id)
            actor_id = actor_of(attempt.task_id)
            actor = actor_by_id(actor_id) if actor_id and worker and worker.exit_type else None
        went_silent = attempt_key(attempt.task_id, attempt.number) in silent
        attempt.outcome, attempt.explanation, attempt.diagnostics = explain_exit(
            task,
            worker,
            actor,
            nodes.get(attempt.node_id),
            seen_running=seen_running,
            went_silent=went_silent,
        )
        if task:
            attempt.number = task.attempt
            attempt.submitted, attempt.started, attempt.ended = task.submitted, task.started, task.ended
        lacks_detail = attempt.outcome == "crashed" and not (worker and worker.exit_type)
        if task is None or not task.has_ended or lacks_detail or _may_prove_cancelled(task):
            unsettled.append(attempt)
    return unsettled


def _may_prove_cancelled(task: TaskRecord) -> bool:
    """Its caller has said that it finished, and its worker's account may be on its way."""
    is_open = task.state == "FINISHED" and task.returned is None and not actor_of(task.task_id)
    return is_open and time.time() - (task.ended or 0.0) < _FLUSH_SECONDS


def _records(cluster: Cluster, task_ids: set[str]) -> dict[str, list[TaskRecord]]:
    if len(task_ids) <= _MOST_SINGLE_LOOKUPS:
        return {task_id: cluster.attempts(task_id) for task_id in task_ids}
    found: dict[str, list[TaskRecord]] = {}
    for job_id in set(map(job_of, task_ids)):
        for state in ("FINISHED", "FAILED", "RUNNING"):
            for record in cluster.tasks(_MOST_LISTED, job_id=job_id, state=state, among=task_ids)[0]:
                found.setdefault(record.task_id, []).append(record)
    return found


def _own_record(attempt: Attempt, records: Iterable[TaskRecord]) -> TaskRecord | None:
    if attempt.number is None:
        own = [record for record in records if record.worker_id == attempt.worker_id]
    else:
        own = [record for record in records if record.attempt == attempt.number]
    return own[0] if len(own) == 1 else None


def add_finished_siblings(cluster: Cluster, vertices: Sequence[Vertex]) -> None:
    """A slow task is slow beside its siblings, which may have finished before the window opened."""
    plain = {(vertex.job_id, vertex.name): vertex for vertex in vertices if vertex.kind == "task"}
    for job_id in {job_id for job_id, _ in plain}:
        for task in cluster.tasks(_MOST_SIBLINGS, job_id=job_id, state="FINISHED")[0]:
            vertex = plain.get((job_id, call_name(task.function, task.name, None).vertex))
            is_whole = task.returned is not False and not actor_of(task.task_id)
            if vertex and task.started and task.ended and is_whole:
                vertex.finished_seconds.append(max(task.ended - task.started, 0.0))


def ended_subtasks(cluster: Cluster, keys: Collection[str], all_were_sampled: bool) -> set[str]:
    """Which of these task, actor and worker ids have ended. None of them is in the profile."""
    ended = {key for key in keys if all_were_sampled and len(key) == TASK_ID_DIGITS}
    for key in sorted(set(keys) - ended)[:_MOST_SINGLE_LOOKUPS]:
        if len(key) == TASK_ID_DIGITS:
            attempts = cluster.attempts(key)
            has_ended = not attempts or attempts[-1].has_ended
        elif len(key) == ACTOR_ID_DIGITS:
            actor = cluster.actor(key)
            has_ended = actor is None or actor.state == "DEAD"
        else:
            worker = cluster.worker(key)
            has_ended = worker is None or worker.exit_type is not None
        if has_ended:
            ended.add(key)
    return ended
