"""Ray's records for any number of ids: a few one by one, and many from a list. These calls block."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import ActorRecord, TaskRecord, WorkerRecord, job_of

FEW = 256  # a list costs the GCS a pass over all its records, which is dearer than so many questions
MOST_LISTED = 200_000  # twice what the GCS keeps by default
STARTED = ("RUNNING", "FINISHED", "FAILED")
# In this order, the first state in which a task has an attempt is that of its latest one.
_LATEST_FIRST = ("RUNNING", "FINISHED", "PENDING", "FAILED")


class Bulk:
    def __init__(self, cluster: Cluster) -> None:
        self.was_cut = False  # a list that was too long may have lacked a record
        self._cluster = cluster

    def attempts(
        self,
        task_ids: Collection[str],
        states: Sequence[str] = _LATEST_FIRST,
        is_enough: Callable[[str, list[TaskRecord]], bool] = lambda _, found: bool(found),
    ) -> dict[str, list[TaskRecord]]:
        """Oldest first. Many tasks are searched for in one state after another, until each has enough."""
        found: dict[str, list[TaskRecord]] = {task_id: [] for task_id in task_ids}
        missing, was_cut = set(task_ids), False
        for state in states:
            if len(missing) <= FEW:
                break
            jobs = set(map(job_of, missing))
            records, total = self._cluster.tasks(
                MOST_LISTED,
                job_id=jobs.pop() if len(jobs) == 1 else None,
                state=None if state == "PENDING" else state,
                not_in=STARTED if state == "PENDING" else (),
                among=missing,
            )
            was_cut |= total > MOST_LISTED
            for record in records:
                found[record.task_id].append(record)
            missing = {task_id for task_id in missing if not is_enough(task_id, found[task_id])}
        if len(missing) <= FEW:
            found.update({task_id: self._cluster.attempts(task_id) for task_id in missing})
        else:
            self.was_cut |= was_cut
        for records in found.values():
            records.sort(key=lambda record: record.attempt)
        return found

    def actors(self, actor_ids: Collection[str]) -> dict[str, ActorRecord]:
        if len(actor_ids) <= FEW:
            return {each: actor for each in actor_ids if (actor := self._cluster.actor(each))}
        return {each.actor_id: each for each in self._cluster.actors(None) if each.actor_id in actor_ids}

    def workers(self, worker_ids: Collection[str]) -> dict[str, WorkerRecord]:
        if len(worker_ids) <= FEW:
            return {each: worker for each in worker_ids if (worker := self._cluster.worker(each))}
        everyone = self._cluster.workers(with_dead=True)
        return {each.worker_id: each for each in everyone if each.worker_id in worker_ids}
