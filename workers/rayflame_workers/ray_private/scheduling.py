"""What Ray's scheduler and autoscaler know, as plain values: each node's room, and who has or wants it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from ray.core.generated.autoscaler_pb2 import NodeStatus
from ray.core.generated.common_pb2 import PlacementStrategy

from rayflame_workers.ray_private.records import (
    Needs,
    Shape,
    TaskRecord,
    WorkerRecord,
    live_worker_record,
    owned_task_record,
    shape_of,
    task_record,
)

# A placement group turns what it reserves into resources of its own, for the whole group and for each bundle.
_GROUP_RESOURCE = re.compile(r"(.+)_group_(?:(\d+)_)?([0-9a-f]{36})")
_GROUP_TOKEN = "bundle"  # all work in a group asks for a trace of this
# A cluster that cannot grow has an autoscaler too, which makes up a type for each node.
_MADE_UP_TYPE = re.compile(r"node_[0-9a-f]{56}")


class TaskPage(NamedTuple):
    tasks: list[TaskRecord]
    total: int  # that match, listed or not
    has_gaps: bool = False  # the GCS has forgotten tasks, or is told of none


class Account(NamedTuple):
    """A worker's own word, which needs no task events."""

    running: list[str]
    called: list[TaskRecord]  # in no order, with finished ones among them
    is_whole: bool = True


class Occupant(NamedTuple):
    worker: WorkerRecord
    holds: Shape = ()
    executed: int = 0  # tasks, since it started
    unfinished: int = 0  # of the tasks that it has called


class GroupRecord(NamedTuple):
    group_id: str
    job_id: str
    name: str
    is_placed: bool
    strategy: str
    bundles: tuple[Needs, ...]
    node_ids: tuple[str | None, ...]  # of each bundle
    asked: float | None = None


class Room(NamedTuple):
    """Of one node."""

    total: dict[str, float]
    free: dict[str, float]
    labels: dict[str, str]


class Autoscaler(NamedTuple):
    may_exist: bool = False  # Ray shows no difference from a cluster whose node types only have names
    coming: int = 0  # nodes
    is_failing: bool = False  # it asks for nodes, and does not get them
    refused: frozenset[Shape] = frozenset()  # it has said that no node that it may start will do


class Capacity(NamedTuple):
    rooms: dict[str, Room]  # of the live nodes
    queued: frozenset[Shape] = frozenset()  # what the raylets have been asked for, and have not given
    autoscaler: Autoscaler = Autoscaler()


def plain_resources(shape: Iterable[tuple[str, float]]) -> dict[str, float]:
    """As the user wrote them, also for work inside a placement group."""
    plain = {}
    for name, amount in shape:
        grouped = _GROUP_RESOURCE.fullmatch(name)
        if not grouped or grouped[1] != _GROUP_TOKEN:
            plain[grouped[1] if grouped else name] = amount
    return plain


def group_of(shape: Shape) -> str | None:
    return next((grouped[3] for name, _ in shape if (grouped := _GROUP_RESOURCE.fullmatch(name))), None)


def task_page(reply: Any) -> TaskPage:
    tasks = [task_record(each) for each in reply.events_by_task]
    # Ray counts what the request's own limit cut among the dropped.
    has_gaps = reply.num_status_task_events_dropped > reply.num_truncated or not reply.num_total_stored
    return TaskPage(tasks, len(tasks) + reply.num_truncated, has_gaps)


def account(reply: Any) -> Account:
    called = [owned_task_record(each) for each in reply.owned_task_info_entries]
    return Account([each.hex() for each in reply.running_task_ids], called, len(called) >= reply.tasks_total)


def occupants(reply: Any, node_id: str) -> list[Occupant]:
    found = []
    for stats in reply.core_workers_stats:
        if stats.pid:
            worker, used = live_worker_record(stats, node_id), stats.used_resources
            # A free worker still shows what its last task had.
            names = used if worker.busy or worker.actor_id else ()
            holds = shape_of({name: sum(s.allocation for s in used[name].resource_slots) for name in names})
            found.append(Occupant(worker, holds, stats.num_executed_tasks, stats.num_pending_tasks))
    return found


def group_records(table: Iterable[Any]) -> list[GroupRecord]:
    return [
        GroupRecord(
            data.placement_group_id.hex(),
            data.creator_job_id.hex(),
            data.name,
            data.state in (data.CREATED, data.PREPARED),
            PlacementStrategy.Name(data.strategy),
            tuple(
                Needs(shape_of(each.unit_resources), tuple(sorted(each.label_selector.items())))
                for each in data.bundles
            ),
            tuple(each.node_id.hex() if each.node_id.strip(b"\xff") else None for each in data.bundles),
            data.stats.creation_request_received_ns / 1e9 or None,
        )
        for data in table
        if data.state != data.REMOVED
    ]


def capacity(status: Any, first_autoscaler_status: bytes) -> Capacity:
    """Ray has two autoscalers. The second reports to the GCS, and the first leaves JSON in its store."""
    state, second = status.cluster_resource_state, status.autoscaling_state
    first = json.loads(first_autoscaler_status or "{}").get("autoscaler_report", {})
    nodes = [node for node in state.node_states if node.status != NodeStatus.DEAD]
    types = first["active_nodes"] if first else [node.ray_node_type_name for node in nodes]
    offers = first.get("node_availability_summary", {}).get("node_availabilities", {}).values()
    refused = [*second.infeasible_resource_requests]
    refused += [each for gang in second.infeasible_gang_resource_requests for each in gang.requests]
    autoscaler = Autoscaler(
        any(name and not _MADE_UP_TYPE.fullmatch(name) for name in types),
        len(second.pending_instances)
        + sum(each.count for each in second.pending_instance_requests)
        + len(first.get("pending_nodes", ()))
        + sum(first.get("pending_launches", {}).values()),
        bool(second.failed_instance_requests) or not all(each["is_available"] for each in offers),
        frozenset(shape_of(each.resources_bundle) for each in refused),
    )
    rooms = {
        node.node_id.hex(): Room(
            dict(node.total_resources), dict(node.available_resources), dict(node.labels)
        )
        for node in nodes
    }
    queued = frozenset(shape_of(each.request.resources_bundle) for each in state.pending_resource_requests)
    return Capacity(rooms, queued, autoscaler)
