"""`deadlock`: calls that wait for each other. `profile/waits/cycles.py` has the rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from coordinator.findings.finding import Finding
from coordinator.profile.model import ProfileData
from coordinator.profile.waits.cycles import HOLD_SECONDS, Cycle, Stand, find_cycles
from coordinator.profile.wording import capitalized, counted, duration, harmless, subtask_name
from rayflame_workers.protocol import AWAITING, IN_LOOP

_MOST_STEPS = 6


def find(profile: ProfileData) -> Iterator[Finding]:
    """Cycles through the same lines are one finding."""
    alike: dict[frozenset[object], list[Cycle]] = defaultdict(list)
    for cycle in profile.derived(find_cycles):
        alike[frozenset(profile.places[step.stand.stack].path[-1] for step in cycle)].append(cycle)
    for cycles in alike.values():
        yield _finding(profile, cycles[0], len(cycles))


def _finding(profile: ProfileData, cycle: Cycle, count: int) -> Finding:
    # It begins with the call that holds its actor, since that is where the cycle was entered.
    first = next((at for at in range(len(cycle)) if cycle[at - 1].is_queued), 0)
    cycle = cycle[first:] + cycle[:first]
    head = cycle[0].stand
    targets = [_at(profile, step.stand) for step in cycle[1 : _MOST_STEPS + 1]]
    targets += [_name(profile, head)] * (len(cycle) <= _MOST_STEPS)
    if _is_own_pool(cycle):
        targets = ["itself"]
    waits = [
        f"waits for {'a call that is queued behind ' * step.is_queued}{target}"
        for step, target in zip(cycle, targets, strict=False)
    ]
    message = f"{_at(profile, head)} {', which '.join(waits)}"
    message += f", and so on round {len(cycle):,} calls." if len(cycle) > _MOST_STEPS else "."
    seconds = min(step.stand.seconds for step in cycle)
    if seconds >= HOLD_SECONDS:
        message += f" No wait has a timeout, and none has ended in {duration(seconds)}."
    message += f" {_advice(cycle)}"
    if count > 1:
        message += f" So too: {counted(count - 1, 'more cycle')}."
    key, _, subtask = profile.owners.subtasks[profile.owners.subtask[head.track.number]]
    place, figures = profile.places[head.stack], {"seconds": seconds, "calls": len(cycle), "cycles": count}
    return Finding(
        "deadlock",
        key,
        subtask.index,
        place.frame.name,
        harmless(capitalized(message)),
        place.line,
        head.track.node_id,
        figures,
    )


def _name(profile: ProfileData, stand: Stand) -> str:
    key, vertex, subtask = profile.owners.subtasks[profile.owners.subtask[stand.track.number]]
    name = f"`{key}`" + f" of {subtask_name(vertex, subtask)}" * (len(vertex.subtasks) > 1)
    return f"a thread of {name}" if stand.track.role == "thread" else name


def _at(profile: ProfileData, stand: Stand) -> str:
    return f"{_name(profile, stand)} at {profile.places[stand.stack].position}"


def _is_own_pool(cycle: Cycle) -> bool:
    """Python refuses a thread that joins itself, so what it waits for is a future that only it can run."""
    return len(cycle) == 1 and not cycle[0].is_queued and cycle[0].stand.track.role == "thread"


def _advice(cycle: Cycle) -> str:
    head = cycle[0].stand
    if _is_own_pool(cycle):
        return "It has given work to its own thread pool: call that function directly, or use a second pool."
    if not cycle[-1].is_queued:
        return "Take out one of these waits."
    if head.state & AWAITING or (head.track.tid != head.track.pid and not head.state & IN_LOOP):
        return "Its actor has no room for another call: raise `max_concurrency`, or do not call it back."
    if head.state & IN_LOOP:
        return "That wait blocks its actor's event loop: `await` the reference in place of `ray.get`."
    return (
        "An actor runs one call at a time: pass the value along in place of calling back, return the"
        " reference without waiting for it, or make the actor async."
    )
