"""Follows the tasks that a request names, through their retries and from node to node. Polls block."""

from __future__ import annotations

from collections.abc import Callable, Collection

from coordinator.head.targets.bulk import Bulk
from coordinator.head.targets.exit_causes import explain_exit
from coordinator.head.targets.lookup import EVENT_LAG_SECONDS, unknown_task
from rayflame_workers.attribution.naming import may_run
from rayflame_workers.protocol import Problem, Selection, attempt_key
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import ActorRecord, NodeRecord, TaskRecord, actor_of, job_of

_RETRY_LAG_SECONDS = 1.2  # a failure can reach the GCS before the retry that follows it


class NamedTasks:
    def __init__(self, cluster: Cluster, selection: Selection, clock: Callable[[], float]) -> None:
        self._cluster = cluster
        self._bulk = Bulk(cluster)
        self._selection = selection
        self._clock = clock
        self._began = clock()
        self._open = set(selection.task_ids)  # those that have not ended
        self._latest: dict[str, TaskRecord] = {}
        self._failed_at: dict[tuple[str, int], float] = {}
        self._was_sampled = False
        self._unknown: set[str] = set()
        self._hosts: set[str] = set()  # the nodes on which one has been

    @property
    def any_is_known(self) -> bool:
        return bool(self._latest) or self._was_sampled

    def poll(self, alive: list[NodeRecord], is_small: bool, is_sampled: bool) -> dict[str | None, list[str]]:
        """The lease keys of those that have not ended, by node. None stands for having no place yet."""
        self._was_sampled |= is_sampled
        is_overdue = self._clock() - self._began > EVENT_LAG_SECONDS
        attempts = self._bulk.attempts(self._open)
        actors = self._bulk.actors({actor_id for each in self._open if (actor_id := actor_of(each))})
        self._open = {
            each
            for each in self._open
            if not self._update(each, attempts[each], actors.get(actor_of(each) or ""))
        }
        unrecorded = self._open - self._latest.keys() - self._unknown
        if unrecorded and (is_small or is_overdue):
            self._ask_workers(alive, unrecorded)
        self._hosts.update(record.node_id for record in self._latest.values() if record.node_id)
        if is_overdue and not is_sampled:
            self._unknown.update(self._open - self._latest.keys())
            if not self.any_is_known:
                raise unknown_task(self._cluster, self._selection.task_ids[0])
        places: dict[str | None, list[str]] = {}
        for task_id in self._open:
            if record := self._latest.get(task_id):
                node_id = None if record.has_ended else record.node_id
                places.setdefault(node_id, []).append(attempt_key(task_id, record.attempt))
            elif task_id not in self._unknown:
                places.setdefault(None, [])
        return places

    def bystanders(self, node_ids: Collection[str]) -> set[str]:
        """Those of the nodes that only stood by for one of the tasks, and never got one."""
        are_traced = all(each in self._latest or each in self._unknown for each in self._selection.task_ids)
        return set(node_ids) - self._hosts if are_traced else set()

    def problems(
        self, sampled: Collection[str], ended_jobs: Collection[str], unread: Collection[str]
    ) -> list[Problem]:
        """A record lags, so one that is placed on an `unread` node may be of a task that runs."""
        found = []
        for task_id in self._selection.task_ids:
            record = self._latest.get(task_id)
            if task_id in sampled:
                continue
            if record is None and task_id in self._unknown:
                found.append(Problem("not_found", f"Ray knows no task {task_id}.", task_id=task_id))
            elif record and record.has_ended:
                message = (
                    f"Task {task_id[:16]} ended before it could be sampled. {explain_exit(record).sentence}"
                )
                found.append(
                    Problem("already_ended", f"{message} Use record() for short tasks.", task_id=task_id)
                )
            elif record and record.state == "PENDING" and job_of(task_id) in ended_jobs:
                message = f"Task {task_id[:16]} had not started when its job ended."
                found.append(Problem("not_started", message, task_id=task_id))
            elif record and record.state == "PENDING" and record.node_id not in unread:
                message = (
                    f"Task {task_id[:16]} was pending for the whole window: it waits for resources or inputs."
                )
                found.append(Problem("not_started", message, task_id=task_id))
        return found

    def _update(self, task_id: str, attempts: list[TaskRecord], actor: ActorRecord | None) -> bool:
        """Says whether the task has ended for good."""
        record = attempts[-1] if attempts else self._latest.get(task_id)
        if actor and not (record and record.has_ended):
            # A call has its place from the start, and its actor may send no task events at all.
            state = "FAILED" if actor.state == "DEAD" else record.state if record else "UNRECORDED"
            record = (record or TaskRecord(task_id, 0, state))._replace(node_id=actor.node_id, state=state)
        if record is None:
            return False
        known = self._latest.get(task_id)
        is_behind = (
            known and known.attempt == record.attempt and record.state == "PENDING" and not record.node_id
        )
        self._latest[task_id] = known if known and is_behind else record
        if record.state == "FAILED":
            failed_at = self._failed_at.setdefault((task_id, record.attempt), self._clock())
            return self._clock() - failed_at > _RETRY_LAG_SECONDS
        return record.state == "FINISHED"

    def _ask_workers(self, alive: list[NodeRecord], task_ids: set[str]) -> None:
        """Events lag, and can be turned off. The workers themselves know at once."""
        for node_id, executors in self._cluster.executors(alive).items():
            for executor in executors or ():
                if executor.busy and not executor.actor_id and may_run(self._selection, executor):
                    for task_id in task_ids.intersection(self._cluster.running_tasks(executor)):
                        self._latest.setdefault(task_id, TaskRecord(task_id, 0, "RUNNING", node_id=node_id))
