"""A spot of the critical path in words: whose it is, and who waits for it."""

from __future__ import annotations

from coordinator.findings.finding import Finding
from coordinator.findings.spots import Spot, last_stack
from coordinator.profile.model import ProfileData
from coordinator.profile.waits.flow import Link
from coordinator.profile.waits.routes import INFERRED, QUEUED
from coordinator.profile.waits.wording import doing
from coordinator.profile.wording import capitalized, counted, duration, harmless, subtask_name
from rayflame_workers.protocol import STATE_UNKNOWN

_MOST_WAITERS = 4


def finding_at(spot: Spot, kind: str, sentences: list[str], **figures: float) -> Finding:
    subtask, place = spot.subtask, spot.place
    figures = {
        "seconds": spot.seconds,
        "share": spot.share,
        "saved_seconds": spot.seconds,
        "inferred": spot.share_via(INFERRED),
        **figures,
    }
    index, message = subtask.index if subtask else None, harmless(" ".join(sentences))
    return Finding(kind, spot.key, index, place.frame.name, message, place.line, spot.node_id, figures)


def elapsed(spot: Spot) -> str:
    return f"{spot.share:.0%} of the job's time ({duration(spot.seconds)}) goes"


def circumstance(spot: Spot) -> str:
    """Such as ", where it waits for a lock". Empty if the call's name says it, or nothing is known."""
    if spot.place.signal:
        return ""
    is_known = not (spot.time.state & STATE_UNKNOWN).any()
    state = doing(spot.wait) if spot.wait else ("runs" if spot.is_running else "is off CPU") * is_known
    return f", where it {state}" * bool(state)


def who(spot: Spot) -> str:
    vertex, subtask, helper = spot.vertex, spot.subtask, last_stack(spot.chain).helper
    name = "the driver" if vertex.kind == "driver" else f"`{spot.key}`"
    is_alike = subtask and (subtask.label in spot.key or vertex.kind == "data")
    if subtask and vertex.kind != "driver" and (len(vertex.subtasks) > 1 or not is_alike):
        name = f"{subtask_name(vertex, subtask)} of {name}"
    if helper == "thread" and vertex.kind == "data":  # Ray's doing, and no news to the user
        return name
    return f"a {'child process' if helper == 'child' else helper} of {name}" if helper else name


def waiters(spot: Spot) -> str:
    """Such as "The driver at job.py:9 waits for `a` at job.py:4, which waits for it."."""
    profile, chain = spot.profile, spot.chain
    stacks = [at for at, link in enumerate(chain) if link.stack >= 0]
    stacks[1:-1] = [at for at in stacks[1:-1] if profile.places[chain[at].stack].is_own]
    if len(stacks) < 2:
        return ""
    clauses = []
    for at in stacks[1:]:
        target = "it" if at == stacks[-1] else waiter(profile, chain[at])
        via = chain[at - 1].mark
        clauses.append(f"waits for {'a call that is queued behind ' * (via == QUEUED)}{target}")
    if len(clauses) > _MOST_WAITERS:
        clauses[1:-2] = [f"waits through {counted(len(clauses) - 3, 'more call')} for one"]
    first = waiter(profile, chain[stacks[0]])
    inferred = " That is inferred: no reference names it." * (spot.share_via(INFERRED) > 0.5)
    return f"{capitalized(first)} {', which '.join(clauses)}.{inferred}"


def waiter(profile: ProfileData, link: Link) -> str:
    key, vertex = list(profile.vertices.items())[link.vertex]
    name = "the driver" if vertex.kind == "driver" else f"`{key}`"
    return f"{f'a {link.helper} of ' * bool(link.helper)}{name} at {profile.places[link.stack].position}"
