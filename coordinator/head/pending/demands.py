"""Sorts what has not started into demands: work of one name that waits for the same thing. Free of I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from coordinator.head.targets.unfinished import UNNAMED, Unfinished
from coordinator.profile import pending
from rayflame_workers.attribution.naming import call_name, library_name
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.records import (
    ActorRecord,
    Needs,
    Shape,
    TaskRecord,
    actor_of,
    creation_task_of,
    job_of,
)
from rayflame_workers.ray_private.scheduling import GroupRecord, group_of

_MOST_SHAPES = 20  # of one vertex or class; a request for memory can differ from task to task


class Ask(NamedTuple):
    """What each piece of the work must be given at once: one bundle, or those of a placement group."""

    bundles: tuple[Needs, ...] = ()
    strategy: str = ""

    @property
    def group_id(self) -> str | None:
        """Of the placement group in which the work is to run."""
        return group_of(self.bundles[0].shape) if self.bundles else None


class Demand(NamedTuple):
    job_id: str
    kind: str
    name: str
    reason: str | None = None  # None: it waits for a place, and only the nodes can say why
    ask: Ask = Ask()
    detail: str = ""
    library: str = ""


@dataclass
class Queue:
    """The work behind a demand."""

    count: int = 0
    task_ids: list[str] = field(default_factory=list)
    actor_ids: list[str] = field(default_factory=list)
    group_ids: list[str] = field(default_factory=list)
    since: float | None = None
    exact: bool = True

    def add(self, other: Queue) -> None:
        self.count += other.count
        self.task_ids += other.task_ids
        self.actor_ids += other.actor_ids
        self.group_ids += other.group_ids
        self.since = min(filter(None, (self.since, other.since)), default=None)
        self.exact &= other.exact


def actor_name(actor: ActorRecord) -> str:
    name = library_name(actor)
    return name.vertex if name else actor.class_name


def sort_demands(
    unfinished: Unfinished,
    unplaced: Mapping[str, ActorRecord],
    callees: Mapping[str, ActorRecord],
    groups: Iterable[GroupRecord],
    queued: Container[Shape],
    job_id: str | None,
) -> dict[Demand, Queue]:
    """`unplaced` are the actors without a worker, and `callees` all the user's actors that have calls."""
    queues: dict[Demand, Queue] = defaultdict(Queue)
    asks: dict[tuple[str, str, str], set[Ask]] = defaultdict(set)

    def add(demand: Demand, queue: Queue) -> None:
        # Work in a group concerns few nodes. Any other shape is tried against them all.
        known = asks[demand[:3]]
        if demand.reason is None and demand.ask not in known and not demand.ask.group_id:
            if len(known) < _MOST_SHAPES:
                known.add(demand.ask)
            else:
                detail = f"Only {_MOST_SHAPES} different requests of one name are examined."
                demand = demand._replace(reason=pending.UNKNOWN, ask=Ask(), detail=detail)
        queues[demand].add(queue)

    ready_tasks: dict[str | None, list[str]] = defaultdict(list)
    tasks = sorted(
        (task for task in unfinished.tasks.values() if task.state == "PENDING"),
        key=lambda t: t.submitted or 0,
    )
    for actor in unplaced.values():
        task_id = creation_task_of(actor.actor_id)
        creation = unfinished.tasks.get(task_id, TaskRecord(task_id, 0, "PENDING"))
        # The GCS also gives this state to actors that have their arguments and wait for room.
        seems_unready = actor.state == "DEPENDENCIES_UNREADY" and actor.needs.shape not in queued
        is_unready = creation.stage == "arguments" if creation.stage else seems_unready
        reason = pending.ARGUMENT if is_unready else None
        demand = Demand(job_of(actor.actor_id), "actor", actor_name(actor), reason, Ask((actor.needs,)))
        if name := library_name(actor):
            demand = demand._replace(library=name.kind)
        add(demand, Queue(1, [task_id], [actor.actor_id], _group_ids(actor.needs), creation.submitted))
    for task in tasks:
        if task.function.endswith(names.GROUP_READY_TASK):
            ready_tasks[group_of(task.needs.shape)].append(task.task_id)
        elif of_task := _task_demand(task, unplaced, callees):
            actor_ids = list(filter(None, [actor_of(task.task_id)]))
            exact = unfinished.is_exact("PENDING", task.name)
            add(of_task, Queue(1, [task.task_id], actor_ids, _group_ids(task.needs), task.submitted, exact))
    for group in groups:
        if not group.is_placed and job_id in (None, group.job_id):
            # Bundles that are still in place after a node's death ask for nothing.
            bundles = (each for each, node in zip(group.bundles, group.node_ids, strict=True) if not node)
            demand = Demand(
                group.job_id, "placement_group", group.name, None, Ask(tuple(bundles), group.strategy)
            )
            add(demand, Queue(1, ready_tasks[group.group_id], [], [group.group_id], group.asked))
    if unlisted := unfinished.unlisted["PENDING"]:
        detail = "They are past the limit of what is read."
        queues[Demand(job_id or "", "task", UNNAMED, pending.UNKNOWN, detail=detail)].count = unlisted
    return dict(queues)


def _group_ids(needs: Needs) -> list[str]:
    return list(filter(None, [group_of(needs.shape)]))


def _task_demand(
    task: TaskRecord, unplaced: Mapping[str, ActorRecord], callees: Mapping[str, ActorRecord]
) -> Demand | None:
    job_id, actor_id = job_of(task.task_id), actor_of(task.task_id)
    if not task.function:  # only its worker has reported so far
        return None
    if actor_id is None:
        if task.stage == "sent":  # to a worker that is free, so it runs
            return None
        reason = pending.ARGUMENT if task.stage == "arguments" else None
        name = call_name(task.function, task.name, None)
        library = "" if name.kind == "task" else name.kind
        return Demand(job_id, "task", name.vertex, reason, Ask((task.needs,)), library=library)
    if actor_id not in callees or task.task_id == creation_task_of(actor_id):
        return None
    actor = callees[actor_id]
    vertex = (library_name(actor) or call_name(task.function, task.name, actor)).vertex
    if task.stage == "arguments":
        return Demand(job_id, "task", vertex, pending.ARGUMENT)
    is_up = task.stage == "sent" and actor_id not in unplaced
    return Demand(job_id, "task", vertex, pending.ACTOR_BUSY if is_up else pending.ACTOR_NOT_UP)
