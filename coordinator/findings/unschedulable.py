"""`unschedulable`: work that no node can run, or whose resources are with holders that will not let go.

A long queue is not enough, nor are slow holders. The holders must be idle, or wait for such work themselves.
"""

from __future__ import annotations

from collections.abc import Iterator

from coordinator.findings.finding import Finding
from coordinator.findings.waiters import Waiters, dataset_of
from coordinator.profile import pending
from coordinator.profile.model import ProfileData
from coordinator.profile.pending import Holder, Pending
from coordinator.profile.pending_wording import lacking, pending_message
from coordinator.profile.wording import harmless

_OPTIONS = {"CPU": "`num_cpus`", "GPU": "`num_gpus`", "memory": "`memory`"}


def find(profile: ProfileData) -> Iterator[Finding]:
    """In the order of `profile.pending`."""
    reasons = (pending.NO_NODE, pending.RESOURCES_TAKEN)
    stuck = [work for work in profile.pending if work.stalled and work.reason in reasons]
    if not stuck:
        return
    waiters = Waiters(profile)
    # Each is taken to be stuck until one of its holders turns out to be free to go on.
    while True:
        blocked = waiters.blocked_by(set().union(*(_ids(profile, work) for work in stuck)))
        still = [work for work in stuck if _cannot_start(work, blocked, waiters)]
        if len(still) == len(stuck):
            break
        stuck = still
    for work in stuck:
        yield _finding(profile, work, waiters)


def _ids(profile: ProfileData, work: Pending) -> set[str]:
    """Of the tasks and actors that cannot start before it has."""
    inside = [
        other
        for other in profile.pending
        if other.reason == pending.PLACEMENT_GROUP and set(other.group_ids) <= set(work.group_ids)
    ]
    ids = {key for each in (work, *inside) for key in (*each.task_ids, *each.actor_ids)}
    # An operator can do without some of its actors, but not without its tasks.
    return ids | {dataset_of(work.job_id)} if (work.library, work.kind) == ("data", "task") else ids


def _cannot_start(work: Pending, blocked: set[str], waiters: Waiters) -> bool:
    def stays(holder: Holder) -> bool:
        if holder.idle:  # as far as Ray knows, but a thread of its own may be at work
            return waiters.at_work.isdisjoint(holder.ids + holder.members)
        if holder.kind == "placement_group":
            return bool(holder.members) and blocked.issuperset(holder.members)
        return (
            bool(holder.ids) and blocked.issuperset(holder.ids) and _are_all_alike(holder, blocked, waiters)
        )

    return work.reason == pending.NO_NODE or (bool(work.holders) and all(map(stays, work.holders)))


def _are_all_alike(holder: Holder, blocked: set[str], waiters: Waiters) -> bool:
    """Only the first holders' ids are kept. The others count if all of that name were seen to wait."""
    if holder.count == len(holder.ids):
        return True
    alike = waiters.named(holder.job_id, holder.name)
    return len(alike) >= holder.count and blocked >= alike


def _finding(profile: ProfileData, work: Pending, waiters: Waiters) -> Finding:
    is_circular = work.reason == pending.RESOURCES_TAKEN and not work.is_shut_out
    sentences = [pending_message(work, for_good=True)]
    holders = {key for each in work.holders if not each.idle for key in each.ids + each.members}
    ids = _ids(profile, work)
    waiter = waiters.chief(ids, among=holders) or waiters.chief(ids)
    if is_circular:
        sentences.append("Those at work wait for work that cannot start, so they never let go.")
    if waiter:
        sentences.append(
            f"{waiter.name} waits for {'them' if work.count > 1 else 'it'} in {waiter.place.phrase}."
        )
    elif waiter := waiters.resting_driver(work.job_id):  # a group is awaited through no task
        sentences.append(f"The driver waits in {waiter.place.phrase}.")
    sentences.append(_advice(work, is_circular))
    waited = profile.started + profile.seconds - (work.since or profile.started)
    holder_count = sum(each.count for each in work.holders)
    figures = {"seconds": max(waited, profile.seconds), "count": work.count, "holders": holder_count}
    message = harmless(" ".join(sentences))
    if waiter is None:
        return Finding("unschedulable", "", None, "", message, figures=figures)
    frame, line = waiter.place.frame.name, waiter.place.line
    return Finding("unschedulable", waiter.key, waiter.subtask, frame, message, line, waiter.node_id, figures)


def _advice(work: Pending, is_circular: bool) -> str:
    short = lacking(work)
    if work.reason == pending.NO_NODE:
        if not work.free:
            return "Change what it asks for, or add nodes that fit."
        if not any(work.free.values()):
            return "Add a node that has it, or do not ask for it."
        return f"Ask for less, or add {'nodes' if work.kind == 'placement_group' else 'a larger node'}."
    option = " and ".join(dict.fromkeys(_OPTIONS.get(name, "`resources`") for name in short))
    room = "make the group larger" if work.group_ids and work.kind != "placement_group" else "add nodes"
    if is_circular:
        return f"Leave room for what they call: run fewer of them at once, lower their {option}, or {room}."
    kinds = {each.kind for each in work.holders}
    if "actor" not in kinds:
        return f"A group keeps its bundles until it is removed: call `remove_placement_group`, or {room}."
    return (
        "An actor keeps its resources for as long as it lives: "
        f"start fewer, lower their {option}, end them with `ray.kill` when they are done, or {room}."
    )
