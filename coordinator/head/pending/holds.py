"""Who holds the resources of each node, and whether they use them. Free of I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

from coordinator.head.pending.fit import SLACK, summed
from rayflame_workers.ray_private.records import Shape
from rayflame_workers.ray_private.scheduling import Capacity, GroupRecord, Occupant, Room, group_of


class Hold(NamedTuple):
    """What one actor, task or placement group has on one node."""

    kind: str
    key: str  # an actor's or a group's id, or the id of a task's worker
    job_id: str
    shape: Shape
    idle: bool
    executed: int  # tasks so far, which tells a pause between calls from rest
    is_passing: bool = False  # a task that waits for no other, so it will end and let go
    is_settled: bool = True  # of a group: all its members are known, and no other is about to start


Holds = dict[str, list[Hold]]  # by node, for the nodes that answered


def find_holds(
    occupants: Mapping[str, list[Occupant]], groups: Iterable[GroupRecord], capacity: Capacity
) -> Holds:
    holds: Holds = {}
    members: dict[str | None, list[Occupant]] = defaultdict(list)
    for node_id, found in occupants.items():
        holding = [each for each in found if each.holds]
        lends = _has_lent_cpus(holding, capacity.rooms[node_id])
        holds[node_id] = [_hold(each, lends) for each in holding]
        for each in holding:
            members[group_of(each.holds)].append(each)
    awaited = set(map(group_of, capacity.queued))  # work is about to start in these
    for group in groups:
        inside = members[group.group_id]
        is_known = group.is_placed and all(node_id in holds for node_id in group.node_ids)
        is_settled = is_known and group.group_id not in awaited
        idle = is_settled and not any(each.worker.busy for each in inside)
        executed = sum(each.executed for each in inside)
        hold = Hold("placement_group", group.group_id, group.job_id, (), idle, executed, False, is_settled)
        for bundle, host in zip(group.bundles, group.node_ids, strict=True):
            if host in holds:
                holds[host].append(hold._replace(shape=bundle.shape))
    return holds


def _has_lent_cpus(occupants: list[Occupant], room: Room) -> bool:
    """A task in `ray.get` gives its CPUs back, but its worker goes on listing them."""
    listed = summed(each.holds for each in occupants)
    return any(
        amount > room.total.get(name, 0.0) - room.free.get(name, 0.0) + SLACK
        for name, amount in listed.items()
        if _is_cpu(name)
    )


def _is_cpu(name: str) -> bool:
    return name == "CPU" or name.startswith("CPU_group_")


def _hold(occupant: Occupant, has_lent_cpus: bool) -> Hold:
    worker, shape = occupant.worker, occupant.holds
    if worker.actor_id:
        return Hold("actor", worker.actor_id, worker.job_id, shape, not worker.busy, occupant.executed)
    if has_lent_cpus and occupant.unfinished:
        shape = tuple(each for each in shape if not _is_cpu(each[0]))
    return Hold(
        "task", worker.worker_id, worker.job_id, shape, False, occupant.executed, not occupant.unfinished
    )


def since(before: Holds, holds: Holds, at_work: Container[str]) -> Holds:
    """Only what was idle then too, and has run nothing between, counts as idle.

    `at_work` are actors that work outside any call. Neither they nor their groups are idle.
    """
    rested = {(each.key, each.executed) for found in before.values() for each in found if each.idle}
    busy = {
        key
        for found in holds.values()
        for each in found
        if each.key in at_work
        for key in (each.key, group_of(each.shape))
    }
    return {
        node_id: [
            each._replace(idle=False)
            if each.idle and (each.key in busy or (each.key, each.executed) not in rested)
            else each
            for each in found
        ]
        for node_id, found in holds.items()
    }


def space_beside(
    holds: Holds, rooms: Mapping[str, Room], stays: Callable[[Hold], bool]
) -> dict[str, dict[str, float]]:
    """What each node that answered would have free, if it kept only the holds that stay."""
    space = {}
    for node_id, found in holds.items():
        room, kept = rooms[node_id], summed(each.shape for each in found if stays(each))
        space[node_id] = {
            name: max(total - kept.get(name, 0.0), room.free.get(name, 0.0))
            for name, total in room.total.items()
        }
    return space
