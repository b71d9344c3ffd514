"""`overhead`: on the critical path, Ray's own work outweighs the user's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from coordinator.findings.finding import Finding
from coordinator.findings.spot_wording import finding_at, waiter
from coordinator.findings.spots import Spot, last_stack
from coordinator.findings.survey import Survey
from coordinator.profile.model import ProfileData
from coordinator.profile.waits.flow import COLLECTOR, Link
from coordinator.profile.waits.routes import OVERHEAD
from coordinator.profile.wording import duration
from rayflame_workers.ray_private import names

_LEAST_SHARE = 0.25
_LEAST_SAMPLES = 10
_TINY_SECONDS = 0.005
_MANY_CALLS = 20
_MOST_CALL_COST_SECONDS = 0.01
_CALLS_ON_RECORD = 1000
_LEAST_GENERATIONS = 3
_LEAST_COPY_SECONDS = 0.004  # submitting a call with small arguments takes a tenth of this
PICKLING, SUBMITTING, SCHEDULING, RUNNING = "pickling", "submitting", "scheduling", "running"
EXPORTING = "exporting"


def is_rays_work(profile: ProfileData, chain: list[Link]) -> str:
    """Which of Ray's chores a chain ends in, if any."""
    if chain[-1].mark:
        return SCHEDULING * (chain[-1].mark == OVERHEAD)
    stack, table = chain[-1].stack, profile.stacks
    place = profile.places[stack]
    called = place.called_file
    is_around_a_call = not place.is_own and table.frames[table.shown(stack)[0].frame].kind == "ray"
    if not (called.startswith(names.PACKAGE) or table.is_chore(stack) or is_around_a_call) or place.imports:
        return ""
    rays = [frame for frame, _ in table.trace(stack) if frame.kind == "ray"]
    if any(frame.function.rpartition(".")[2] in names.EXPORTERS for frame in rays):
        return EXPORTING
    if any(frame.file.startswith(names.SERIALIZATION_FILES) for frame in rays):
        return PICKLING
    return SUBMITTING if called.startswith(names.SUBMISSION_FILES) else RUNNING * is_around_a_call


def find(survey: Survey) -> Iterator[Finding]:
    profile, spots = survey.profile, survey.spots
    jobs: dict[Link, dict[str, list[Spot]]] = {}
    for spot in spots.grouped(
        lambda chain, place: ((chore := is_rays_work(profile, chain)) and (chore, place)) or None
    ):
        jobs.setdefault(spot.chain[0], {}).setdefault(is_rays_work(profile, spot.chain), []).append(spot)
    own_work = spots.grouped(lambda chain, _: is_users(profile, chain) or chain[-1].mark == COLLECTOR or None)
    for root, chores in jobs.items():
        shares = {chore: sum(each.share for each in own) for chore, own in chores.items()}
        users = sum(spot.share for spot in own_work if spot.chain[0] == root)
        is_large = sum(shares.values()) >= max(
            _LEAST_SHARE, users, _LEAST_SAMPLES * profile.interval / profile.seconds
        )
        if is_large and (finding := _judge(survey, chores, shares, users)):
            yield finding


def is_users(profile: ProfileData, chain: list[Link]) -> bool:
    """Whether a chain ends in the user's own work, unlike start-up, Ray's chores and waits for Ray."""
    if chain[-1].mark or is_rays_work(profile, chain):
        return False
    place = profile.places[last_stack(chain).stack]
    return (
        (place.is_own or chain[-1].helper == "child")
        and not place.imports
        and not place.call.startswith("ray.")
    )


def _cost(profile: ProfileData, share: float) -> tuple[str, dict[str, float]]:
    """The beginning of a sentence, and its figures."""
    seconds = share * profile.seconds
    lead = f"{share:.0%} of the job's time ({duration(seconds)}) goes to"
    return lead, {"share": share, "seconds": seconds, "saved_seconds": seconds}


def _judge(
    survey: Survey, chores: dict[str, list[Spot]], shares: dict[str, float], users: float
) -> Finding | None:
    """`users` is the share of the user's own work."""
    profile, share = survey.profile, sum(shares.values())
    lead, figures = _cost(profile, share)
    if 2 * shares.get(EXPORTING, 0.0) >= share:
        return _exporting(chores[EXPORTING], lead, figures)
    if 2 * shares.get(PICKLING, 0.0) >= share:
        return _pickling(chores[PICKLING], lead, figures)
    if 2 * shares.get(SUBMITTING, 0.0) >= share and _copies_much(chores[SUBMITTING][0]):
        return _pickling(chores[SUBMITTING], lead, figures)
    callers = chores.get(SUBMITTING) or chores.get(SCHEDULING)
    spot = callers[0] if callers else max(chores.values(), key=lambda own: own[0].share)[0].at_waiters()
    # Routing is most of any light request, and batching calls is no remedy for that.
    if not spot.place.is_own or spot.vertex.kind == "serve":
        return None
    if spot.place.called_file.startswith((names.DATA_PACKAGE, *names.RUNNER_PACKAGES)):
        return None  # the library starts its own actors, and the user made none of those calls
    # Without many short calls it is a job's start, when workers start and import.
    tiny = _tiny_vertex(profile, spot.vertex.job_id, figures["seconds"])
    mostly_waits = tiny is None and 2 * shares.get(SCHEDULING, 0.0) >= share
    if mostly_waits and (churn := _new_workers(survey, spot.vertex.job_id)):
        spot = chores[SCHEDULING][0]
        lead, figures = _cost(profile, 1 - users)  # with the imports of each new worker
        sentence = f"{lead} starting workers: {waiter(profile, last_stack(spot.chain))} waits for {churn}"
        return finding_at(spot, "overhead", [sentence], **figures)
    awaited = sum(map(_distinct_waits, chores.get(SCHEDULING, ())))
    per_call = shares.get(SUBMITTING, 0.0) + shares.get(RUNNING, 0.0)
    if tiny is None and 3 * per_call < share and awaited < _MANY_CALLS:
        return None
    size = f" A call to `{tiny[0]}` runs for about {duration(tiny[1])}." if tiny else ""
    sentences = [
        f"{lead} Ray's submitting and scheduling of the calls from {waiter(profile, last_stack(spot.chain))},"
        f" and less to the calls themselves.{size}",
        "They are too small for their cost: give each a batch of items.",
    ]
    return finding_at(spot, "overhead", sentences, **figures)


def _pickling(spots: list[Spot], lead: str, figures: dict[str, float]) -> Finding:
    profile = spots[0].profile
    # The line that passes the value is the one to change, though more time may go to reading it.
    senders = [spot for spot in spots if spot.place.is_own and spot.place.call not in ("ray.get", "ray.wait")]
    if senders and senders[0].place.call != "ray.put":
        spot, where = senders[0], waiter(profile, last_stack(senders[0].chain))
        sentences = [
            f"{lead} pickling and unpickling: {where} passes a large argument by value,"
            " so it is pickled for every call.",
            "If it is the same each time, `ray.put` it once and pass the reference.",
        ]
    else:
        spot = (senders or spots)[0]
        spot = spot if spot.place.is_own else spot.at_waiters()
        sentences = [
            f"{lead} pickling and unpickling what {waiter(profile, last_stack(spot.chain))} passes or"
            " waits for.",
            "Pass less, or pass NumPy arrays or Arrow tables, which are not copied.",
        ]
    return finding_at(spot, "overhead", sentences, **figures)


def _copies_much(submitting: Spot) -> bool:
    """Ray copies an array into the object store below its last frame, so only the time per call shows it."""
    profile = submitting.profile
    vertices = (each for each in profile.vertices.values() if each.job_id == submitting.vertex.job_id)
    calls = [
        max(len(each.finished_seconds), sum(len(s.attempts) for s in each.subtasks)) for each in vertices
    ]
    is_counted = 0 < sum(calls) < _CALLS_ON_RECORD and submitting.place.is_own
    return is_counted and submitting.is_running and submitting.seconds / sum(calls) >= _LEAST_COPY_SECONDS


def _exporting(spots: list[Spot], lead: str, figures: dict[str, float]) -> Finding:
    spot = next((each for each in spots if each.place.is_own), None) or spots[0].at_waiters()
    sentences = [
        f"{lead} sending the code of a remote function or class to the workers, for"
        f" {waiter(spot.profile, last_stack(spot.chain))}. Ray does that each time it is defined, with all"
        " that it refers to.",
        "Define it once, outside any loop, and pass large values to it through `ray.put`.",
    ]
    return finding_at(spot, "overhead", sentences, **figures)


def _tiny_vertex(profile: ProfileData, job_id: str, seconds: float) -> tuple[str, float] | None:
    """One with enough calls to account for `seconds` of Ray's work, and its typical run time."""
    enough = min(max(_MANY_CALLS, seconds / _MOST_CALL_COST_SECONDS), _CALLS_ON_RECORD)
    for key, vertex in profile.vertices.items():
        times = vertex.finished_seconds
        if vertex.job_id == job_id and len(times) >= enough and median(times) <= _TINY_SECONDS:
            return key, median(times)
    return None


def _new_workers(survey: Survey, job_id: str) -> str:
    """The end of a sentence, if a vertex uses each process briefly and then takes a new one."""
    for key, activities in survey.activities.items():
        vertex = survey.profile.vertices[key]
        if vertex.job_id != job_id or vertex.kind not in ("task", "actor"):
            continue
        lives: dict[tuple[str, int], list[float]] = defaultdict(list)
        for each in activities:
            lives[each.subtask.tracks[0].node_id, each.subtask.tracks[0].pid] += each.start, each.end
        generations, free_at = 0, 0.0
        for end, start in sorted((max(times), min(times)) for times in lives.values()):
            if start >= free_at:
                generations, free_at = generations + 1, end
        is_brief = all(2 * (max(times) - min(times)) < survey.profile.seconds for times in lives.values())
        # Ray gives a task to a worker that has had one before, if that is still there.
        if generations >= _LEAST_GENERATIONS and is_brief and len(lives) == len(activities):
            advice = (
                "Keep the actors and call them again."
                if vertex.kind == "actor"
                else "Raise `max_calls`, which is 1 by default for tasks with a GPU, or use actors."
            )
            return f"`{key}`, which ran in {len(lives):,} processes that did not last. {advice}"
    return ""


def _distinct_waits(spot: Spot) -> int:
    """How often the line was seen to wait anew."""
    return len(set(spot.time.wait.tolist()))
