"""Follows a round's target: on which nodes it runs, and whether it has ended. Polls block.

An agent's start resets its node's idle clock, by which the autoscaler scales down. So a node is wanted only
if it has work, or is about to get the work that was asked for.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from coordinator.head.targets.bulk import Bulk
from coordinator.head.targets.exit_causes import explain_exit
from coordinator.head.targets.named_tasks import NamedTasks
from coordinator.head.targets.plan import Plan
from rayflame_workers.attribution.naming import may_run
from rayflame_workers.protocol import NAMESPACE, Problem, Selection
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import NodeRecord, WorkerRecord, actor_of, job_of

# Up to this size, agents wait on every node for a task that has no place yet, to see it from its start.
SMALL_CLUSTER_NODES = 32
_MOST_ACTORS = 10_000  # that are remembered


class Sightings(NamedTuple):
    """What the round's own samples say."""

    delivering: frozenset[str] = frozenset()  # the nodes whose latest batch had samples
    expected: frozenset[str] = frozenset()  # the nodes whose first batch is still to come
    jobs: frozenset[str] = frozenset()  # those whose workers have been sampled
    awaited: frozenset[str] = frozenset()  # the tasks that the target waits for
    wider: Selection | None = None  # what the agents sample, once there are such tasks


@dataclass
class Whereabouts:
    nodes: dict[str, NodeRecord]  # all, the dead too
    wanted: dict[str, list[str]] = field(default_factory=dict)  # node id -> the attempts known to run there
    ended: bool = False
    confirmed: bool = True  # the target is known to exist
    is_settled: bool = False  # only a new node could bring news


class Watch:
    def __init__(self, cluster: Cluster, plan: Plan, clock: Callable[[], float]) -> None:
        self.ended_jobs: set[str] = set()
        self._cluster = cluster
        self._bulk = Bulk(cluster)
        self._plan = plan
        self._named = NamedTasks(cluster, plan.selection, clock) if plan.selection.task_ids else None
        self._known_nodes: set[str] | None = None
        self._own_actors: dict[str, bool] = {}
        self._living_jobs: set[str] = set()  # at some poll
        self._awaited_hosts: set[str] = set()
        self._exit: Problem | None = None

    def poll(self, seen: Sightings) -> Whereabouts:
        where = Whereabouts(self._cluster.nodes())
        alive = [node for node in where.nodes.values() if node.alive]
        plan, selection = self._plan, self._plan.selection
        if self._named:
            self._poll_tasks(self._named, where, alive, seen)
        elif plan.node_id:
            where.wanted[plan.node_id] = []
            where.ended = not where.nodes[plan.node_id].alive
        elif selection.actor_id or selection.worker_id:
            self._poll_executor(where)
        else:
            wanted = self._about_to_work(alive)
            wanted |= self._busy(selection, alive, wanted | seen.delivering | seen.expected)
            where.wanted = {node_id: [] for node_id in wanted}
            where.is_settled = len(wanted) >= len(alive)
        if not (plan.dump or selection.actor_id or selection.worker_id):
            where.ended |= self._jobs_have_ended(seen)
        if seen.wider:
            hosts = self._hosts_of_awaited(seen.wider, alive, seen)
            self._awaited_hosts |= hosts
            where.wanted = {node_id: [] for node_id in hosts} | where.wanted
        live_ids = {node.node_id for node in alive}
        where.wanted = {node_id: keys for node_id, keys in where.wanted.items() if node_id in live_ids}
        return where

    def poll_for_work(self, known: Collection[str]) -> Whereabouts:
        """Only the nodes that have work now. `known` are taken to, unless they are gone."""
        nodes = self._cluster.nodes()
        busy = self._busy(self._plan.selection, [node for node in nodes.values() if node.alive], known)
        self._own_actors = self._own_actors if len(self._own_actors) < _MOST_ACTORS else {}
        return Whereabouts(nodes, {key: [] for key in busy if key in nodes and nodes[key].alive})

    def bystanders(self, node_ids: Collection[str]) -> set[str]:
        """Those of the nodes that only stood by for a named task, and never got one."""
        return self._named.bystanders(node_ids) - self._awaited_hosts if self._named else set()

    def problems(self, sampled: Collection[str], unread: Collection[str]) -> list[Problem]:
        """What there is to say about the target, once the tasks in `sampled` are all that was seen."""
        named = self._named.problems(sampled, self.ended_jobs, unread) if self._named else []
        return [self._exit, *named] if self._exit else named

    def _poll_executor(self, where: Whereabouts) -> None:
        selection = self._plan.selection
        actor = self._cluster.actor(selection.actor_id) if selection.actor_id else None
        worker_id = selection.worker_id or (actor.worker_id if actor and actor.state == "DEAD" else None)
        worker = self._cluster.worker(worker_id) if worker_id else None
        node_id = actor.node_id if actor else worker.node_id if worker else None
        where.ended = actor.state == "DEAD" if actor else worker is None or worker.exit_type is not None
        if where.ended:
            job_id = job_of(actor.actor_id) if actor else worker.job_id if worker else ""
            node, job = where.nodes.get(node_id or ""), self._cluster.jobs().get(job_id)
            cause, sentence, _ = explain_exit(None, worker, actor, node, job)
            if cause == "job_ended" and job_id:
                self.ended_jobs.add(job_id)
            is_said = bool(self.ended_jobs)
            self._exit = (
                None if is_said else Problem(cause, f"The {self._plan.title} has ended. {sentence}", node_id)
            )
        elif node_id:
            where.wanted[node_id] = []

    def _poll_tasks(
        self, named: NamedTasks, where: Whereabouts, alive: list[NodeRecord], seen: Sightings
    ) -> None:
        is_small = len(alive) <= SMALL_CLUSTER_NODES
        places = named.poll(alive, is_small, bool(seen.delivering))
        where.confirmed = named.any_is_known
        where.ended = not places
        where.wanted = {node_id: keys for node_id, keys in places.items() if node_id}
        if None in places:
            standby: Collection[str] = seen.delivering
            if is_small and self._plan.dump:  # it may run already, but a snapshot waits for no start
                standby = self._busy(self._plan.selection, alive, seen.expected)
            elif is_small:
                standby = [node.node_id for node in alive]
            where.wanted = {node_id: [] for node_id in standby} | where.wanted

    def _about_to_work(self, alive: list[NodeRecord]) -> set[str]:
        """A recording begins before its work does, and a node that joins a cluster was called for by work."""
        plan, known = self._plan, self._known_nodes
        self._known_nodes = {node.node_id for node in alive}
        if plan.dump or plan.selection.vertex or (known is None and plan.max is not None):
            return set()
        return self._known_nodes - (known or set())

    def _jobs_have_ended(self, seen: Sightings) -> bool:
        selection, jobs = self._plan.selection, self._cluster.jobs()
        named = {selection.job_id} if selection.job_id else set(map(job_of, selection.task_ids))
        own = (named or seen.jobs) & jobs.keys()
        self._living_jobs.update(key for key in own if jobs[key].alive)
        ended = {key for key in own if not jobs[key].alive}
        self.ended_jobs |= ended & self._living_jobs
        if not own or ended != own:
            return False
        if self._plan.max is None:  # a recording whose caller is gone
            return True
        is_everything = not (named or selection.vertex)
        if is_everything and any(job.alive and not job.is_internal for job in jobs.values()):
            return False
        # Detached actors outlive their job, and some are Ray's own, which do nothing more for it.
        if own <= self._living_jobs and not (seen.delivering or seen.expected):
            return True
        if any(
            job_of(each.actor_id) in own and each.namespace != NAMESPACE for each in self._cluster.actors()
        ):
            return False
        self.ended_jobs |= ended
        return True

    def _hosts_of_awaited(self, wider: Selection, alive: list[NodeRecord], seen: Sightings) -> set[str]:
        if (
            len(alive) <= SMALL_CLUSTER_NODES
        ):  # the records lag, and each further wait would cost a batch more
            return self._busy(wider, alive, seen.delivering | seen.expected, drivers=False)
        actors = self._bulk.actors({actor_id for each in seen.awaited if (actor_id := actor_of(each))})
        tasks = self._bulk.attempts({each for each in seen.awaited if not actor_of(each)}, ("RUNNING",))
        hosts = {actor.node_id for actor in actors.values() if actor.state == "ALIVE"}
        hosts.update(found[-1].node_id for found in tasks.values() if found and not found[-1].has_ended)
        return {node_id for node_id in hosts if node_id}

    def _busy(
        self, selection: Selection, alive: list[NodeRecord], known: Collection[str], drivers: bool = True
    ) -> set[str]:
        """`known`, and those of the other nodes that have work."""

        def is_at_work(executor: WorkerRecord) -> bool:
            if not may_run(selection, executor):
                return False
            if executor.actor_id:
                return not self._is_own(executor.actor_id)
            return drivers if executor.is_driver else executor.busy

        answers = self._cluster.executors([node for node in alive if node.node_id not in known])
        # A raylet that does not answer may be held up by the very worker that is stuck.
        return {
            *known,
            *(key for key, found in answers.items() if found is None or any(map(is_at_work, found))),
        }

    def _is_own(self, actor_id: str) -> bool:
        if actor_id not in self._own_actors:
            actor = self._cluster.actor(actor_id)
            self._own_actors[actor_id] = actor is not None and actor.namespace == NAMESPACE
        return self._own_actors[actor_id]
