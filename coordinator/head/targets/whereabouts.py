"""Follows a round's target: on which nodes it runs, and whether it has ended. Polls block."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from coordinator.head.targets.exit_causes import explain_exit
from coordinator.head.targets.lookup import EVENT_LAG_SECONDS, unknown_task
from coordinator.head.targets.plan import Plan
from rayflame_workers.attribution.naming import may_run
from rayflame_workers.protocol import NAMESPACE, Problem, attempt_key
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import NodeRecord, TaskRecord, WorkerRecord, actor_of

# Up to this size, agents wait on every node for a task that has no place yet, to see it from its start.
SMALL_CLUSTER_NODES = 32
_TASKS_PER_POLL = 100
_RETRY_LAG_SECONDS = 1.2  # a failure can reach the GCS before the retry that follows it


@dataclass
class Whereabouts:
    nodes: dict[str, NodeRecord]  # all, the dead too
    wanted: dict[str, list[str]] = field(default_factory=dict)  # node id -> the attempts known to run there
    ended: bool = False
    confirmed: bool = True  # the target is known to exist
    is_settled: bool = False  # only a new node could bring news


class Watch:
    def __init__(self, cluster: Cluster, plan: Plan, clock: Callable[[], float]) -> None:
        self._cluster = cluster
        self._plan = plan
        self._clock = clock
        self._began = clock()
        self._known_nodes: set[str] = set()
        self._own_actors: dict[str, bool] = {}
        self._turns = deque(plan.selection.task_ids)  # the named tasks that have not ended
        self._latest: dict[str, TaskRecord] = {}
        self._failed_at: dict[tuple[str, int], float] = {}
        self._unknown: set[str] = set()
        self._hosts: set[str] = set()  # the nodes on which a named task has been
        self._exit: Problem | None = None

    def poll(self, delivering: Collection[str]) -> Whereabouts:
        """`delivering` are the nodes whose latest batch had samples, so they need not be asked."""
        where = Whereabouts(self._cluster.nodes())
        alive = [node for node in where.nodes.values() if node.alive]
        plan, selection = self._plan, self._plan.selection
        if selection.task_ids:
            self._poll_tasks(where, alive, delivering)
        elif plan.node_id:
            where.wanted[plan.node_id] = []
            where.ended = not where.nodes[plan.node_id].alive
        elif selection.actor_id or selection.worker_id:
            self._poll_executor(where)
        else:
            # A new node is about to get work, and its agent should be there first.
            new = {node.node_id for node in alive} - self._known_nodes if selection.vertex is None else set()
            self._known_nodes |= new
            where.wanted = {node_id: [] for node_id in new | self._busy(alive, {*delivering, *new})}
            where.is_settled = len(where.wanted) >= len(alive)
            if plan.max is None and selection.job_id:  # a recording whose caller is gone
                where.ended = not self._cluster.jobs()[selection.job_id].alive
        live_ids = {node.node_id for node in alive}
        where.wanted = {node_id: keys for node_id, keys in where.wanted.items() if node_id in live_ids}
        return where

    def bystanders(self, node_ids: Collection[str]) -> set[str]:
        """Those of the nodes that only stood by for a named task, and never got one."""
        task_ids = self._plan.selection.task_ids
        are_traced = task_ids and all(each in self._latest or each in self._unknown for each in task_ids)
        return set(node_ids) - self._hosts if are_traced else set()

    def problems(self, sampled: Collection[str]) -> list[Problem]:
        """What there is to say about the target, once the tasks in `sampled` are all that was seen."""
        found = [self._exit] if self._exit else []
        for task_id in self._plan.selection.task_ids:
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
            elif record and record.state == "PENDING":
                message = (
                    f"Task {task_id[:16]} was pending for the whole window: it waits for resources or inputs."
                )
                found.append(Problem("not_started", message, task_id=task_id))
        return found

    def _poll_executor(self, where: Whereabouts) -> None:
        selection = self._plan.selection
        actor = self._cluster.actor(selection.actor_id) if selection.actor_id else None
        worker_id = selection.worker_id or (actor.worker_id if actor and actor.state == "DEAD" else None)
        worker = self._cluster.worker(worker_id) if worker_id else None
        node_id = actor.node_id if actor else worker.node_id if worker else None
        where.ended = actor.state == "DEAD" if actor else worker is None or worker.exit_type is not None
        if where.ended:
            cause, sentence, _ = explain_exit(None, worker, actor, where.nodes.get(node_id or ""))
            self._exit = Problem(cause, f"The {self._plan.title} has ended. {sentence}", node_id)
        elif node_id:
            where.wanted[node_id] = []

    def _poll_tasks(self, where: Whereabouts, alive: list[NodeRecord], delivering: Collection[str]) -> None:
        is_overdue = self._clock() - self._began > EVENT_LAG_SECONDS
        turn = [self._turns.popleft() for _ in range(min(len(self._turns), _TASKS_PER_POLL))]
        try:
            turn = [task_id for task_id in turn if not self._look_up(task_id)]
        finally:
            self._turns.extend(turn)
        is_small = len(alive) <= SMALL_CLUSTER_NODES
        unrecorded = set(turn) - self._latest.keys() - self._unknown
        if unrecorded and (is_small or is_overdue):
            self._ask_workers(alive, unrecorded)
        self._hosts.update(record.node_id for record in self._latest.values() if record.node_id)
        if is_overdue and not delivering:
            self._unknown.update(task_id for task_id in turn if task_id not in self._latest)
        where.confirmed = bool(self._latest or delivering)
        if not where.confirmed and len(self._unknown) >= min(len(self._turns), _TASKS_PER_POLL):
            raise unknown_task(self._cluster, self._turns[0])
        waiting = [
            task_id for task_id in self._turns if task_id in self._latest or task_id not in self._unknown
        ]
        where.ended = not waiting
        for task_id in waiting:
            if node_id := self._node_of(task_id):
                where.wanted.setdefault(node_id, []).append(
                    attempt_key(task_id, self._latest[task_id].attempt)
                )
        if not all(map(self._node_of, waiting)):
            for node_id in {node.node_id for node in alive} if is_small else delivering:
                where.wanted.setdefault(node_id, [])

    def _node_of(self, task_id: str) -> str | None:
        record = self._latest.get(task_id)
        return record.node_id if record and not record.has_ended else None

    def _look_up(self, task_id: str) -> bool:
        """Says whether the task has ended for good."""
        attempts = self._cluster.attempts(task_id)
        record = attempts[-1] if attempts else self._latest.get(task_id)
        actor_id = actor_of(task_id)
        if actor_id and not (record and record.has_ended) and (actor := self._cluster.actor(actor_id)):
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
                if executor.busy and not executor.actor_id and may_run(self._plan.selection, executor):
                    for task_id in task_ids.intersection(self._cluster.running_tasks(executor)):
                        self._latest.setdefault(task_id, TaskRecord(task_id, 0, "RUNNING", node_id=node_id))

    def _busy(self, alive: list[NodeRecord], known: set[str]) -> set[str]:
        answers = self._cluster.executors([node for node in alive if node.node_id not in known])
        # A raylet that does not answer may be held up by the very worker that is stuck.
        return known | {
            key for key, found in answers.items() if found is None or any(map(self._is_at_work, found))
        }

    def _is_at_work(self, executor: WorkerRecord) -> bool:
        if not may_run(self._plan.selection, executor):
            return False
        if executor.actor_id is None:
            return executor.busy or executor.is_driver
        if executor.actor_id not in self._own_actors:
            actor = self._cluster.actor(executor.actor_id)
            self._own_actors[executor.actor_id] = actor is not None and actor.namespace == NAMESPACE
        return not self._own_actors[executor.actor_id]
