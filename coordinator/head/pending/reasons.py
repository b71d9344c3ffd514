"""From one or two looks to the list of pending work, each with its reason. Free of I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from coordinator.head.pending import fit, holds, shortage
from coordinator.head.pending.demands import Ask, Demand, Queue, actor_name
from coordinator.head.pending.holds import Hold
from coordinator.head.pending.look import Look, Names
from coordinator.head.targets.unfinished import UNNAMED
from coordinator.profile import pending
from coordinator.profile.pending import Holder, Pending
from coordinator.profile.wording import counted
from rayflame_workers.attribution.naming import call_name
from rayflame_workers.ray_private.names import TRAIN_WORKER
from rayflame_workers.ray_private.records import Shape
from rayflame_workers.ray_private.scheduling import group_of, plain_resources

_MOST_IDS = 1000
_AUTOSCALER_SECONDS = 15.0  # it looks every 5 s, and reports after that
_START_SECONDS = 3.0  # a worker with nothing to install is up by then
# What may never start comes first.
_ORDER = (
    pending.NO_NODE,
    pending.RESOURCES_TAKEN,
    pending.AUTOSCALER,
    pending.RUNTIME_ENV,
    pending.PLACEMENT_GROUP,
    pending.ACTOR_NOT_UP,
    pending.ACTOR_BUSY,
    pending.ARGUMENT,
    pending.UNKNOWN,
)


class _Obstacle(NamedTuple):
    """The nodes' part of a reason."""

    reason: str
    free: Shape = ()
    holds: frozenset[tuple[str, str]] = frozenset()  # each node with each resource that is short there
    only_idle: bool = False  # the idle holders alone leave no room
    is_firm: bool = False  # the same holders were in the way in both looks, and all are known
    detail: str = ""


def explain(look: Look, names: Names, before: Look | None, now: float) -> list[Pending]:
    """`before` is a look at least a moment older. Without one, nothing counts as stalled or idle."""
    judge = _Judge(look, names, before)
    merged: dict[tuple[Demand, Shape, _Obstacle, bool], Queue] = defaultdict(Queue)
    # Work that differs only in its group is one entry, with the holders of all.
    obstacles: dict[tuple[Demand, Shape, _Obstacle, bool], set[tuple[str, str]]] = defaultdict(set)
    for demand, queue in look.queues.items():
        stood = _has_stood(queue, before.queues.get(demand) if before else None)
        if demand.reason:
            obstacle = _Obstacle(demand.reason, is_firm=queue.exact, detail=demand.detail)
        else:
            obstacle = judge.judge(demand, stood, now - queue.since if queue.since else None)
        wants = tuple(plain_resources(fit.whole_of(demand.ask).items()).items())
        key = demand._replace(ask=Ask()), wants, obstacle._replace(holds=frozenset()), stood
        merged[key].add(queue)
        obstacles[key] |= obstacle.holds
    found = []
    for key, queue in merged.items():
        demand, wants, obstacle, stood = key
        found.append(
            Pending(
                *demand[:3],
                queue.count,
                obstacle.reason,
                dict(wants),
                dict(obstacle.free),
                judge.holders(frozenset(obstacles[key]), obstacle.only_idle),
                _first(queue.task_ids),
                _first(queue.actor_ids),
                _first(queue.group_ids),
                queue.since,
                stood and obstacle.is_firm,
                queue.exact,
                obstacle.detail,
                demand.library,
            )
        )
    return sorted(
        found, key=lambda each: (_ORDER.index(each.reason), not each.stalled, -each.count, each[:3])
    )


def _first(ids: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(ids))[:_MOST_IDS]


def _has_stood(queue: Queue, earlier: Queue | None) -> bool:
    if earlier is None:
        return False
    if not (queue.exact and earlier.exact):  # a cut list is the newest, so it moves with every new task
        return True
    return {*earlier.task_ids, *earlier.group_ids} <= {*queue.task_ids, *queue.group_ids}


class _Judge:
    def __init__(self, look: Look, names: Names, before: Look | None) -> None:
        self._look = look
        self._names = names
        self._has_looked_twice = before is not None
        self._before = before.holds if before else {}
        # These train on a thread of their own, and Ray sees only the calls that poll them.
        trainers = {key for key, actor in names.actors.items() if actor.class_name == TRAIN_WORKER}
        self._holds = holds.since(self._before, look.holds, trainers)
        self._rooms = look.capacity.rooms
        self._beside_all = holds.space_beside(self._holds, self._rooms, lambda _: True)
        self._beside_idle = holds.space_beside(self._holds, self._rooms, lambda hold: hold.idle)
        self._running = {
            call_name(task.function, task.name, None).vertex for task in names.tasks.values() if task.function
        }
        # Many demands have the same few shapes.
        self._obstacle = cache(self._find_obstacle)
        self._stayed = cache(self._holders_stayed)
        self.holders = cache(self._name_holders)

    def judge(self, demand: Demand, stood: bool, age: float | None) -> _Obstacle:
        ask, capacity = demand.ask, self._look.capacity
        if not ask.bundles:
            return _Obstacle(pending.UNKNOWN)
        first = ask.bundles[0]
        if group_id := ask.group_id:
            group = self._look.groups.get(group_id)
            if not (group and group.is_placed):
                return _Obstacle(pending.PLACEMENT_GROUP if group else pending.UNKNOWN, is_firm=True)
        obstacle = self._obstacle(ask)
        if obstacle.reason == pending.UNKNOWN:
            return self._with_room(demand, stood if self._has_looked_twice else (age or 0) > _START_SECONDS)
        if demand.kind == "task" and first.shape not in capacity.queued:
            # Its record may have outlived its caller.
            return _Obstacle(pending.UNKNOWN, detail="No node has it in its queue.")
        autoscaler = capacity.autoscaler
        if group_id or not autoscaler.may_exist:
            return obstacle
        if any(each.shape in autoscaler.refused for each in ask.bundles):
            return obstacle._replace(
                detail=f"{obstacle.detail} The autoscaler can add no node for it.".strip()
            )
        if autoscaler.coming or autoscaler.is_failing:
            coming = f"It is starting {counted(autoscaler.coming, 'node')}."
            detail = coming if autoscaler.coming else "It has failed to start a node, and will try again."
            return obstacle._replace(reason=pending.AUTOSCALER, detail=detail)
        if age is None or age < _AUTOSCALER_SECONDS:
            if obstacle.reason == pending.NO_NODE:
                return obstacle._replace(reason=pending.AUTOSCALER, detail="It has started no node so far.")
            return obstacle._replace(is_firm=False)
        return obstacle

    def _with_room(self, demand: Demand, stood: bool) -> _Obstacle:
        """A raylet sets resources aside before it has a worker, so they can be gone with no holder."""
        if demand.kind == "task" and demand.name in self._running:
            is_full = not self._look.fits(demand.ask, {})
            return _Obstacle(pending.RESOURCES_TAKEN if is_full else pending.UNKNOWN)
        installs = stood and demand.ask.bundles[0].installs
        return _Obstacle(pending.RUNTIME_ENV if installs else pending.UNKNOWN, is_firm=True)

    def _find_obstacle(self, ask: Ask) -> _Obstacle:
        look = self._look
        if not look.fits(ask, look.totals):
            lacking = shortage.lacking(ask, [room.total for room in look.rooms_for(ask).values()])
            free = tuple(plain_resources(lacking.items()).items())
            return _Obstacle(pending.NO_NODE, free, is_firm=True, detail=shortage.terms(ask, bool(lacking)))
        if look.fits(ask, self._beside_all):
            return _Obstacle(pending.UNKNOWN)
        nodes = look.suitable_nodes(ask)
        known = [key for key in nodes if key in self._holds]
        only_idle = len(known) == len(nodes) and not look.fits(ask, self._beside_idle)
        space = self._beside_idle if only_idle else self._beside_all
        short = shortage.short(ask, {key: space[key] for key in known})
        lacking = shortage.lacking(ask, [self._rooms[key].free for key in nodes])
        partial = f"The holders are those of {len(known):,} of {counted(len(nodes), 'node')}."
        return _Obstacle(
            pending.RESOURCES_TAKEN,
            tuple(plain_resources(lacking.items()).items()),
            short,
            only_idle,
            only_idle or (len(known) == len(nodes) and self._stayed(short)),
            " ".join(filter(None, [shortage.terms(ask, bool(lacking)), partial * (len(known) < len(nodes))])),
        )

    def _in_the_way(self, found: holds.Holds, short: frozenset[tuple[str, str]]) -> list[Hold]:
        """Each with only those of its resources that are short."""
        return [
            hold._replace(shape=shape)
            for node_id in sorted({node_id for node_id, _ in short})
            for hold in found.get(node_id, ())
            if (shape := tuple(each for each in hold.shape if (node_id, each[0]) in short))
        ]

    def _holders_stayed(self, short: frozenset[tuple[str, str]]) -> bool:
        then, now = (
            {
                (each.key, each.executed if each.kind == "task" else 0)
                for each in self._in_the_way(found, short)
            }
            for found in (self._before, self._holds)
        )
        return then == now

    def _name_holders(self, short: frozenset[tuple[str, str]], only_idle: bool) -> tuple[Holder, ...]:
        alike: dict[tuple[str, str, str, bool], list[Hold]] = defaultdict(list)
        for hold in self._in_the_way(self._holds, short):
            if hold.idle or not only_idle:
                alike[hold.job_id, hold.kind, self._name(hold), hold.idle].append(hold)
        found = [
            Holder(
                job_id,
                kind,
                name,
                len({each.key for each in same}),
                fit.summed(plain_resources(each.shape).items() for each in same),
                idle,
                _first(filter(None, map(self._id, same))),
                self._members(same) if kind == "placement_group" else (),
            )
            for (job_id, kind, name, idle), same in alike.items()
        ]
        return tuple(sorted(found, key=lambda each: (-sum(each.holds.values()), each[:3])))

    def _members(self, groups: list[Hold]) -> tuple[str, ...]:
        """All or none, since a part of them proves nothing about the groups."""
        inside = [
            each
            for key in {group.key for group in groups}
            for each in self._by_group[key]
            if groups[0].idle or not each.idle
        ]
        ids = sorted(filter(None, map(self._id, inside)))
        is_whole = len(ids) == len(inside) <= _MOST_IDS and all(group.is_settled for group in groups)
        return tuple(ids) if is_whole else ()

    @cached_property
    def _by_group(self) -> dict[str | None, list[Hold]]:
        inside = defaultdict(list)
        for hold in chain.from_iterable(self._holds.values()):
            inside[group_of(hold.shape)].append(hold)
        return inside

    def _name(self, hold: Hold) -> str:
        if hold.kind == "placement_group":
            return self._look.groups[hold.key].name
        if actor := self._names.actors.get(hold.key):
            return actor_name(actor)
        task = self._names.tasks.get(hold.key)
        return call_name(task.function, task.name, None).vertex if task and task.function else UNNAMED

    def _id(self, hold: Hold) -> str | None:
        task = self._names.tasks.get(hold.key)
        return hold.key if hold.kind != "task" else task.task_id if task else None
