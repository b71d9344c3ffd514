"""From one or two looks to the list of pending work, each with its reason. Free of I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from coordinator.head.pending import fit, holds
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
from rayflame_workers.ray_private.scheduling import plain_resources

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
            lacking = _lacking(ask, [room.total for room in look.rooms_for(ask).values()])
            free = tuple(plain_resources(lacking.items()).items())
            return _Obstacle(pending.NO_NODE, free, is_firm=True, detail=_terms(ask, bool(lacking)))
        if look.fits(ask, self._beside_all):
            return _Obstacle(pending.UNKNOWN)
        nodes = look.suitable_nodes(ask)
        known = [key for key in nodes if key in self._holds]
        only_idle = len(known) == len(nodes) and not look.fits(ask, self._beside_idle)
        space = self._beside_idle if only_idle else self._beside_all
        short = _short(ask, {key: space[key] for key in known})
        lacking = _lacking(ask, [self._rooms[key].free for key in nodes])
        partial = f"The holders are those of {len(known):,} of {counted(len(nodes), 'node')}."
        return _Obstacle(
            pending.RESOURCES_TAKEN,
            tuple(plain_resources(lacking.items()).items()),
            short,
            only_idle,
            only_idle or (len(known) == len(nodes) and self._stayed(short)),
            " ".join(filter(None, [_terms(ask, bool(lacking)), partial * (len(known) < len(nodes))])),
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
            )
            for (job_id, kind, name, idle), same in alike.items()
        ]
        return tuple(sorted(found, key=lambda each: (-sum(each.holds.values()), each[:3])))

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


def _needs_one_node(ask: Ask) -> bool:
    return len(ask.bundles) == 1 or ask.strategy == "STRICT_PACK"


def _lacking(ask: Ask, spaces: list[fit.Amounts]) -> dict[str, float]:
    """The resources of which there is too little, with how much there is: on the best node, or on all."""
    found = {}
    for name, wanted in fit.whole_of(ask).items():
        amounts = [each.get(name, 0.0) for each in spaces] or [0.0]
        there = max(amounts) if _needs_one_node(ask) else sum(amounts)
        if there + fit.SLACK < wanted:
            found[name] = there
    return found


def _short(ask: Ask, space: dict[str, dict[str, float]]) -> frozenset[tuple[str, str]]:
    """A group that may spread wants more of a resource on every node, if all together have too little."""
    overall = () if _needs_one_node(ask) else _lacking(ask, list(space.values()))
    if overall:
        return frozenset((node_id, name) for node_id in space for name in overall)
    wanted = (
        fit.whole_of(ask).items() if _needs_one_node(ask) else {pair for b in ask.bundles for pair in b.shape}
    )
    return frozenset(
        (node_id, name)
        for node_id, amounts in space.items()
        for name, amount in wanted
        if amounts.get(name, 0.0) + fit.SLACK < amount or not _needs_one_node(ask)
    )


def _terms(ask: Ask, is_short_in_sum: bool) -> str:
    """What limits the choice of nodes, beside the amounts."""
    terms = []
    if labels := sorted({f"{key}={value}" for each in ask.bundles for key, value in each.labels}):
        terms.append(f"It takes only nodes with the labels {', '.join(labels)}.")
    if ask.group_id:
        terms.append("It can use only what its placement group has reserved.")
    if len(ask.bundles) > 1 and (ask.strategy.startswith("STRICT") or not is_short_in_sum):
        rules = {"STRICT_PACK": "must share one node", "STRICT_SPREAD": "need a node each"}
        terms.append(
            f"Its {len(ask.bundles):,} bundles {rules.get(ask.strategy, 'must each fit on one node')}."
        )
    return " ".join(terms)
