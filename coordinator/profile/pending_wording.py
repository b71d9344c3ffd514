"""Pending work in a sentence: what it is, what it asks for, and what stands in its way."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from coordinator.profile import pending
from coordinator.profile.pending import Holder, Pending, Resources
from coordinator.profile.wording import counted

_MOST_HOLDERS = 3
_BYTES = ("memory", "object_store_memory")
# For one and for several.
_WAITS = {
    pending.ARGUMENT: ("waits for an argument", "wait for their arguments"),
    pending.ACTOR_BUSY: ("is queued at its actor", "are queued at their actors"),
    pending.ACTOR_NOT_UP: ("waits for its actor to start", "wait for their actors to start"),
    pending.PLACEMENT_GROUP: ("waits for its placement group", "wait for their placement group"),
    pending.RUNTIME_ENV: (
        "has room, and waits for its runtime env",
        "have room, and wait for their runtime env",
    ),
    pending.AUTOSCALER: ("waits for the autoscaler", "wait for the autoscaler"),
    pending.UNKNOWN: (
        "has not started, and Ray does not say why",
        "have not started, and Ray does not say why",
    ),
}


def pending_as_json(work: Pending) -> dict[str, Any]:
    holders = [holder._asdict() for holder in work.holders]
    return work._asdict() | {"holders": holders, "message": pending_message(work)}


def pending_message(work: Pending, for_good: bool = False) -> str:
    """`for_good` says that its holders are known not to let go."""
    several = work.count > 1
    if work.reason == pending.NO_NODE:
        said = f"cannot start: {_joined([_wish(work), _absence(work)], ', and ')}"
    elif work.reason == pending.RESOURCES_TAKEN:
        verb = "cannot start" if for_good or work.is_shut_out else ("waits", "wait")[several] + " for room"
        said = f"{verb}: {_joined([_wish(work), *_taken(work)], ', and ')}"
    elif work.reason == pending.AUTOSCALER:
        said = f"{_WAITS[work.reason][several]}: {_wish(work)}"
    elif work.reason == pending.UNKNOWN and work.detail:
        said = ("has", "have")[several] + " not started"
    else:  # a later release may have saved a reason that this one lacks
        said = _WAITS.get(work.reason, _WAITS[pending.UNKNOWN])[several]
    return f"{_subject(work)} {said}. {work.detail}".rstrip()


def lacking(work: Pending) -> Resources:
    """The part of what it wants that it cannot get."""
    names = (
        work.free.keys() or {name for holder in work.holders for name in holder.holds} or work.wants.keys()
    )
    return {name: amount for name, amount in work.wants.items() if name in names}


def _joined(parts: Iterable[str], last_joint: str = " and ") -> str:
    *first, last = [*filter(None, parts)] or [""]
    return f"{', '.join(first)}{last_joint}{last}" if first else last


def _number(name: str, amount: float) -> str:
    digits = f"{amount / 2**30:,.2f}" if name in _BYTES else f"{amount:,.4f}"
    return digits.rstrip("0").rstrip(".") + " GiB" * (name in _BYTES)


def _amounts(resources: Resources) -> str:
    return _joined(
        f"{_number(name, amount)} {name}{'s' * (amount != 1)}"
        if name in ("CPU", "GPU")
        else f"{_number(name, amount)} of {name if name in _BYTES else f'`{name}`'}"
        for name, amount in resources.items()
    )


def _briefly(resources: Resources, wanted: Resources) -> str:
    """Where one resource is at issue, it has just been named."""
    if len(wanted) > 1 or resources.keys() != wanted.keys():
        return _amounts(resources)
    return _joined(_number(name, amount) for name, amount in resources.items())


def _things(kind: str, name: str, count: int, quality: str = "") -> str:
    noun = kind.replace("_", " ") + "s" * (count > 1)
    return " ".join(filter(None, [f"{count:,}", quality, name and f"`{name}`", noun]))


def _subject(work: Pending) -> str:
    if work.library == "data":
        things = f"{counted(work.count, work.kind)} of the Ray Data operator `{work.name}`"
    else:
        things = _things(
            "call" if work.kind == "task" and work.actor_ids else work.kind, work.name, work.count
        )
    return things if work.exact else f"At least {things}"


def _wish(work: Pending) -> str:
    wanted = _amounts(lacking(work))
    return wanted and (f"they want {wanted} each" if work.count > 1 else f"it wants {wanted}")


def _absence(work: Pending) -> str:
    if not work.free:
        return "no node will do"
    if not any(work.free.values()):
        return "no node has one" if work.free.keys() <= {"GPU"} else "no node has any"
    there = _briefly(work.free, lacking(work))
    return (
        f"there is room for only {there}"
        if work.kind == "placement_group"
        else f"no node has more than {there}"
    )


def _taken(work: Pending) -> list[str]:
    wanted = lacking(work)
    clauses = []
    if any(work.free.values()):
        is_one = [*work.free.values()] == [1]
        clauses.append(f"{_briefly(work.free, wanted)} {'is' if is_one else 'are'} free")
    if not work.holders:
        return clauses or ["there is none free"]
    held = {name: sum(each.holds.get(name, 0.0) for each in work.holders) for name in wanted}
    # Where the idle holders alone leave no room, the others are not listed.
    is_all = not clauses and len(work.free) == 1 and max(wanted.values()) <= 1 and not work.detail
    amount = _briefly({name: amount for name, amount in held.items() if amount}, wanted)
    if is_all:
        amount = "the only one" if amount == "1" else f"all {amount}"
    verb = "holds" if sum(each.count for each in work.holders) == 1 else "hold"
    return [*clauses, f"{_holders(work)} {verb} {amount}"]


def _holders(work: Pending) -> str:
    named = [_holder(work, each) for each in work.holders[:_MOST_HOLDERS]]
    others = sum(each.count for each in work.holders[_MOST_HOLDERS:])
    return _joined([*named, counted(others, "other") if others else ""])


def _holder(work: Pending, holder: Holder) -> str:
    is_alike = (holder.job_id, holder.kind, holder.name) == work[:3]
    quality = " ".join(["other"] * is_alike + ["idle"] * holder.idle)
    job = f" of job {holder.job_id}" * (holder.job_id != work.job_id)
    return _things(holder.kind, holder.name, holder.count, quality) + job
