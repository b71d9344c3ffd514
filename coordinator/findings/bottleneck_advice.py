"""What else there is to say of a bottleneck, and what to do about it."""

from __future__ import annotations

from coordinator.findings.crowding import (
    MAY_NEVER_END,
    NARROW,
    at_work_meanwhile,
    call_seconds,
    standing,
    width,
)
from coordinator.findings.spots import Spot
from coordinator.findings.survey import Survey
from coordinator.profile.pending import ACTOR_BUSY, RESOURCES_TAKEN
from coordinator.profile.waits.routes import QUEUED, is_full_pool
from coordinator.profile.wording import counted, duration

_OFTEN = 0.3  # of the spot's time
_MOST_CPUS = 0.7
_FEW_AT_WORK = 0.25
_AWAITS_EXIT = ("Popen.wait", "wait", "call", "check_call")


def circumstances(survey: Survey, spot: Spot) -> str:
    subtask = spot.subtask
    if spot.vertex.kind == "driver" and not spot.chain[-1].helper:
        return f"The cluster is {'mostly ' * (at_work_meanwhile(spot) >= _FEW_AT_WORK)}idle meanwhile."
    running = (
        [each for each in subtask.attempts if each.outcome == "running" and each.started] if subtask else []
    )
    if len(running) == 1 and subtask and len(subtask.attempts) == 1:
        seconds = spot.profile.started + spot.profile.seconds - (running[0].started or 0.0)
        others = [each for each in survey.activities[spot.key] if each.subtask is not subtask]
        is_alone = not any(each.end >= spot.profile.seconds for each in others)
        return f"The call has run for {duration(seconds)}{', and no other like it is running' * is_alone}."
    if (count := standing(survey, spot)) > 1:
        return f"{count:,} subtasks have stood there for the whole window."
    return ""


def advice(survey: Survey, spot: Spot) -> str:
    kind = spot.wait.kind if spot.wait else ""
    if spot.vertex.kind == "driver" and not spot.chain[-1].helper:
        return "Move that work into tasks, or submit the next tasks before it."
    if spot.place.signal and not spot.is_running:
        return f"Find what should call `{spot.place.signal}` on it, and why that is late or never comes."
    if spot.share_via(QUEUED) > _OFTEN or (spot.vertex.kind == "actor" and _has_a_queue(survey, spot)):
        more = "replicas" if spot.vertex.kind == "serve" else "actors"
        return f"Calls queue up for it: make it faster, or spread them over more {more}."
    if spot.vertex.kind == "data":
        return _operator_advice(spot)
    if spot.place.meets_peers:
        return "No rank is anywhere else: look for one that has died or never started, and at the network."
    if kind == "pipe" and spot.chain[-1].helper == "child" and spot.at_waiters().place.call in _AWAITS_EXIT:
        return (
            "Its parent only waits for it to end. If that pipe is the child's input or output, call"
            " `communicate()` in place of that wait."
        )
    if kind in ("file_lock", "lock"):
        return "Find who holds it, and have that let go sooner."
    if kind in MAY_NEVER_END:
        return "Look at the other end, give the call a timeout, or make several at once."
    return "Nothing else shortens the job until that is faster or split up."


def _operator_advice(spot: Spot) -> str:
    profile, vertex = spot.profile, spot.vertex
    lead = "This operator limits the pipeline"
    if _has_pending(spot, RESOURCES_TAKEN):
        return f"{lead}, and lacks resources: make it faster, or add nodes."
    if is_full_pool(vertex, profile.seconds):
        actors = counted(len(vertex.subtasks), "actor")
        return f"{lead}, and its pool of {actors} never rests: make it faster, or raise its `concurrency`."
    operators = (each for each in profile.vertices.values() if each.kind == "data")
    running = sum(map(call_seconds, operators)) / profile.seconds
    if not profile.cpus:
        return f"{lead}: make it faster, or give it more of the cluster."
    if running >= _MOST_CPUS * profile.cpus:
        return f"{lead}, and lacks CPUs: nearly all {profile.cpus:g} work. Make it faster, or add nodes."
    return (
        f"{lead}, but only {running:.1f} of {profile.cpus:g} CPUs are at work: make it faster, raise its"
        " `concurrency`, or give it more blocks."
    )


def _has_a_queue(survey: Survey, spot: Spot) -> bool:
    """Whether its calls end while others are lined up, or more wait for it at once than are there."""
    calls = (call for subtask in spot.vertex.subtasks for call in subtask.attempts)
    if any(call.is_done for call in calls) and _has_pending(spot, ACTOR_BUSY):
        return True
    callers = spot.at_waiters()
    waited = (survey.blocked[callers.key] + survey.suspended[callers.key])[callers.place] / 1e6
    return not spot.chain[-1].helper and waited / spot.seconds > NARROW * max(width(survey, spot), 1)


def _has_pending(spot: Spot, reason: str) -> bool:
    own = spot.vertex.job_id, spot.vertex.name, reason
    return any((work.job_id, work.name, work.reason) == own for work in spot.profile.pending)
