"""Work that has been asked for and has not started. Like work is one entry with a count."""

from __future__ import annotations

from typing import NamedTuple

Resources = dict[str, float]  # by Ray's names, such as {"CPU": 1.0}; memory is in bytes

# Why work cannot start.
ARGUMENT = "argument"  # an argument does not exist yet
ACTOR_BUSY = "actor_busy"  # the call is queued behind its actor's other calls
ACTOR_NOT_UP = "actor_not_up"
RESOURCES_TAKEN = "resources_taken"
NO_NODE = "no_node"  # no node has what it asks for, even with nothing else on it
PLACEMENT_GROUP = "placement_group"  # its group has no place yet
RUNTIME_ENV = "runtime_env"  # there is room for it, and its worker needs a runtime env
AUTOSCALER = "autoscaler"  # there is no room, and the autoscaler can add some
UNKNOWN = "unknown"


class Holder(NamedTuple):
    """Like actors, tasks or placement groups that hold what pending work asks for."""

    job_id: str
    kind: str  # actor, task or placement_group
    name: str  # an actor's class, a task's vertex, or a group's name
    count: int  # type: ignore[assignment]
    holds: Resources  # in all
    idle: bool  # none of them ran anything when it was looked at
    ids: tuple[str, ...] = ()  # of the first ones: actor ids, task ids or group ids
    # Of groups: the actors and tasks in them that are at work, or all those of idle ones. Empty if not known.
    members: tuple[str, ...] = ()


class Pending(NamedTuple):
    job_id: str
    kind: str  # task, actor or placement_group. A call to an actor is a task.
    name: str  # a task's vertex, an actor's class, or a group's name
    count: int  # type: ignore[assignment]
    reason: str
    wants: Resources  # of each; for a group, of all its bundles together
    free: Resources  # of what it wants and cannot get: how much is left
    holders: tuple[Holder, ...] = ()  # the largest first
    task_ids: tuple[str, ...] = ()  # of the oldest tasks, or of the tasks that create the actors
    actor_ids: tuple[str, ...] = ()  # the pending actors, or those that the pending calls go to
    group_ids: tuple[str, ...] = ()  # the pending groups, or those that the work is to run in
    since: float | None = None  # when the oldest was asked for, in epoch seconds
    stalled: bool = False  # it stood over the whole look: nothing like it started, and no holder let go
    exact: bool = True  # False if there may be more than `count`
    detail: str = ""  # what else stands in the way, such as labels or a group's strategy
    library: str = ""  # data, serve, train or tune, if the work is one of theirs

    @property
    def is_shut_out(self) -> bool:
        """Whether nothing that now runs will make room for it."""
        is_held_idle = bool(self.holders) and all(holder.idle for holder in self.holders)
        return self.reason == NO_NODE or (self.stalled and is_held_idle)
