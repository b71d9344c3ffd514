"""One look at what is pending, and at who holds what it asks for. These calls block.

A cluster with nothing pending is asked little, and one whose queue drains not much more.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from coordinator.head.pending import fit
from coordinator.head.pending.demands import Ask, Demand, Queue, sort_demands
from coordinator.head.pending.holds import Holds, find_holds, space_beside
from coordinator.head.targets.catalog import is_users
from coordinator.head.targets.unfinished import Unfinished, ask_workers, read_running, read_unfinished
from coordinator.head.targets.whereabouts import SMALL_CLUSTER_NODES
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import ActorRecord, JobRecord, TaskRecord, actor_of, job_of
from rayflame_workers.ray_private.scheduling import Capacity, GroupRecord, Occupant, Room

_FIRST_NODES = 16
_MOST_SINGLE_LOOKUPS = 50
_NOT_UP = ("DEPENDENCIES_UNREADY", "PENDING_CREATION", "RESTARTING")


@dataclass
class Look:
    queues: dict[Demand, Queue]
    groups: dict[str, GroupRecord]
    capacity: Capacity
    holds: Holds = field(default_factory=dict)
    _suitable: dict[Ask, list[str]] = field(default_factory=dict)

    def rooms_for(self, ask: Ask) -> Mapping[str, Room]:
        """Of all nodes, or of those of the group in which the work is to run."""
        rooms = self.capacity.rooms
        group = self.groups.get(ask.group_id or "")
        return {key: rooms[key] for key in group.node_ids if key in rooms} if group else rooms

    def suitable_nodes(self, ask: Ask) -> list[str]:
        if ask not in self._suitable:
            self._suitable[ask] = fit.suitable_nodes(ask, self.rooms_for(ask))
        return self._suitable[ask]

    def fits(self, ask: Ask, space: Mapping[str, fit.Amounts]) -> bool:
        """A node that `space` lacks counts with what it has free."""
        rooms = self.capacity.rooms
        return fit.fits(
            ask, rooms, {key: space.get(key, rooms[key].free) for key in self.suitable_nodes(ask)}
        )

    @cached_property
    def totals(self) -> dict[str, fit.Amounts]:
        return {node_id: room.total for node_id, room in self.capacity.rooms.items()}

    @cached_property
    def asks(self) -> set[Ask]:
        return {demand.ask for demand in self.queues if demand.reason is None}

    def blocked(self) -> set[Ask]:
        """What would have no room, even if every task that waits for no other were to end."""
        space = space_beside(self.holds, self.capacity.rooms, lambda hold: not hold.is_passing)
        return {ask for ask in self.asks if not self.fits(ask, space)}


@dataclass
class Names:
    """Of those who hold resources."""

    actors: dict[str, ActorRecord] = field(default_factory=dict)
    tasks: dict[str | None, TaskRecord] = field(default_factory=dict)  # the running ones, by worker


def take_look(cluster: Cluster, job_id: str | None) -> Look:
    jobs, capacity, groups = cluster.jobs(), cluster.capacity(), cluster.groups()
    unfinished = read_unfinished(cluster, job_id, jobs, with_running=False)
    waiting = [actor for state in _NOT_UP for actor in cluster.actors(state)]
    listed = {task.needs.shape for task in unfinished.tasks.values()} | {each.needs.shape for each in waiting}
    # Tasks can have their events turned off.
    if capacity.queued - listed and len(capacity.rooms) <= SMALL_CLUSTER_NODES and not unfinished.cut:
        ask_workers(cluster, unfinished, job_id)
    # An actor keeps its state until its constructor returns, but has a worker by then.
    unplaced = {
        actor.actor_id: actor
        for actor in waiting
        if not actor.worker_id and is_users(actor, jobs) and job_id in (None, job_of(actor.actor_id))
    }
    queues = sort_demands(
        unfinished, unplaced, _callees(cluster, unfinished, jobs), groups, capacity.queued, job_id
    )
    look = Look(queues, {group.group_id: group for group in groups}, capacity)
    _read_holds(cluster, look)
    return look


def _callees(cluster: Cluster, unfinished: Unfinished, jobs: dict[str, JobRecord]) -> dict[str, ActorRecord]:
    """Only an actor's class matters here, so one actor stands for all that a method is called on."""
    alike: dict[tuple[str, str], list[str]] = defaultdict(list)
    for task in unfinished.tasks.values():
        if task.state == "PENDING" and (actor_id := actor_of(task.task_id)):
            alike[job_of(actor_id), task.function].append(actor_id)
    found = _actors(cluster, {ids[0] for ids in alike.values()}, ("ALIVE", *_NOT_UP))
    return {
        actor_id: actor
        for ids in alike.values()
        if (actor := found.get(ids[0])) and is_users(actor, jobs)
        for actor_id in ids
    }


def _actors(cluster: Cluster, ids: Collection[str], states: Collection[str]) -> dict[str, ActorRecord]:
    if len(ids) > _MOST_SINGLE_LOOKUPS:
        return {actor.actor_id: actor for state in states for actor in cluster.actors(state)}
    return {actor.actor_id: actor for actor in map(cluster.actor, ids) if actor and actor.state in states}


def _read_holds(cluster: Cluster, look: Look) -> None:
    """A few nodes are asked first. The rest are, only for work that those will not make room for."""
    short = [ask for ask in look.asks if not look.fits(ask, {}) and look.fits(ask, look.totals)]
    if not short:
        return
    nodes = cluster.nodes()
    occupants: dict[str, list[Occupant]] = {}
    asked: set[str] = set()
    for most in (_FIRST_NODES, None):
        wanted = {key for ask in short for key in look.suitable_nodes(ask)[:most]} - asked
        if not wanted:
            break
        asked |= wanted
        answers = cluster.occupants([nodes[key] for key in wanted])
        occupants |= {key: answer for key, answer in answers.items() if answer is not None}
        look.holds = find_holds(occupants, look.groups.values(), look.capacity)
        short = list(look.blocked().intersection(short))


def read_names(cluster: Cluster, look: Look) -> Names:
    if not look.asks:
        return Names()
    held = [each for found in look.holds.values() for each in found]
    is_small = len(look.capacity.rooms) <= SMALL_CLUSTER_NODES
    running = read_running(cluster, is_small and any(each.kind == "task" for each in held))
    actors = _actors(cluster, {each.key for each in held if each.kind == "actor"}, ("ALIVE", *_NOT_UP))
    return Names(actors, running)
