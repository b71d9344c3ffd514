"""What Ray has recorded of a round's tasks. These calls block.

The long lists are read while the window is still open, so that little is left to wait for after it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cache
from typing import NamedTuple

from coordinator.head.targets.bulk import FEW, MOST_LISTED, Bulk
from coordinator.profile.model import Vertex
from rayflame_workers.attribution.naming import call_name
from rayflame_workers.protocol import Problem
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import TaskRecord, actor_of, job_of

RECENT_TASKS = 10_000  # of a job, or of a vertex that has few among those
_ENOUGH_SIBLINGS = 1000
_QUICK_LIST = 1000  # so few are read again after the window, to have the latest


class _Finished(NamedTuple):
    run_times: dict[tuple[str, str], list[float]]  # by job id and vertex name
    is_cut: bool
    is_quick: bool  # to read again


class Logbook:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.bulk = Bulk(cluster)
        self.running: dict[str, TaskRecord] = {}  # as of some moment in the window, by task id
        self._finished: dict[str | None, _Finished] = {}  # by job, or of all

    def read_everything(self, job_id: str | None) -> None:
        """One list for both purposes, since each costs the GCS a pass over all its records."""
        records, total = self.cluster.task_times(MOST_LISTED, job_id)
        self.running = {record.task_id: record for record in records if record.state == "RUNNING"}
        self._finished[job_id] = _finished(records, total)

    def read_finished(self, job_id: str) -> None:
        self._finished[job_id] = _finished(*self.cluster.tasks(RECENT_TASKS, job_id=job_id, state="FINISHED"))

    def add_finished_siblings(self, vertices: Collection[Vertex]) -> list[Problem]:
        """A slow task is slow beside its siblings, which may have finished before the window opened."""

        @cache
        def of_job(job_id: str) -> _Finished:
            early = self._finished.get(job_id) or self._finished.get(None)
            if early and not early.is_quick:
                return early
            self.read_finished(job_id)
            return self._finished[job_id]

        @cache
        def by_name(job_id: str, name: str | None) -> _Finished:
            most = RECENT_TASKS if name else MOST_LISTED
            return _finished(*self.cluster.tasks(most, job_id=job_id, state="FINISHED", name=name))

        problems = []
        for vertex in (each for each in vertices if each.kind == "task"):
            key, found = (vertex.job_id, vertex.name), of_job(vertex.job_id)
            if found.is_cut and len(found.run_times.get(key, ())) < _ENOUGH_SIBLINGS:
                name = _default_name(vertex)  # the job's other tasks have crowded these out
                found = by_name(vertex.job_id, name)
                problems += [_siblings_cut(vertex)] if found.is_cut and not name else []
            vertex.finished_seconds = found.run_times.get(key, [])
        return problems


def _finished(records: Collection[TaskRecord], total: int) -> _Finished:
    return _Finished(_run_times(records), total > len(records), total <= _QUICK_LIST)


def _run_times(records: Iterable[TaskRecord]) -> dict[tuple[str, str], list[float]]:
    found: dict[tuple[str, str], list[float]] = {}
    name_of = cache(call_name)
    for task in records:
        is_whole = task.state == "FINISHED" and task.returned is not False and not actor_of(task.task_id)
        if is_whole and task.started and task.ended:
            key = (job_of(task.task_id), name_of(task.function, task.name, None).vertex)
            found.setdefault(key, []).append(max(task.ended - task.started, 0.0))
    return found


def _default_name(vertex: Vertex) -> str | None:
    """The name by which Ray can pick out the vertex's tasks. None if they have names of their own."""
    names = {attempt.name for subtask in vertex.subtasks[:FEW] for attempt in subtask.attempts}
    name = names.pop() if len(names) == 1 else ""
    return name if name.rpartition(".")[2] == vertex.name else None


def _siblings_cut(vertex: Vertex) -> Problem:
    message = (
        f"Job {vertex.job_id} has over {MOST_LISTED:,} finished tasks, so {vertex.name} may lack finished"
    )
    return Problem("records_cut", f"{message} siblings to be compared with. Profile it earlier in the job.")
