"""`blocked_event_loop`: a synchronous call holds up an async actor or a Serve replica.

A coroutine that sleeps while it holds the loop is at fault if that takes much of the window, or if one call
does it for long. One that computes is at fault only in long steps, and samples do not show where a step ends.
So computing counts only where one call keeps the loop, without ever being seen suspended, and short steps are
ruled out or others stand waiting.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from coordinator.findings.activity import Activity
from coordinator.findings.finding import Finding
from coordinator.findings.sums import ACTIVE
from coordinator.findings.survey import Strand, Survey
from coordinator.profile.places import Place
from coordinator.profile.wording import counted, duration
from rayflame_workers.protocol import AWAITING, IN_LOOP, SLOT_SECONDS, STATE_UNKNOWN
from rayflame_workers.ray_private import names

_LEAST_SAMPLES = 5
_LEAST_WINDOW_SHARE = 0.15
_LONG_STEP_SECONDS = 0.2
_FULL = 0.9  # of a time bucket

Hold = tuple[Place, int, int]  # place, bucket, microseconds


def find(survey: Survey) -> Iterator[Finding]:
    for process in survey.loops:
        if finding := _judge(survey, survey.strands(process)):
            yield finding


def _judge(survey: Survey, strands: list[Strand]) -> Finding | None:
    profile = survey.profile
    asleep: Counter[tuple[Activity, Place]] = Counter()
    naps: Counter[tuple[Place, int]] = Counter()  # by call
    computing: dict[int, list[Hold]] = defaultdict(list)  # these three by call
    suspended: dict[int, set[int]] = defaultdict(set)
    owners: dict[int, Strand] = {}
    for strand in strands:
        call = id(strand.attempt or strand.track)
        for stack, state, slot, _, micros in strand.track:
            place, bucket = survey.places[stack], int(slot * SLOT_SECONDS // profile.bucket_seconds)
            if state == AWAITING:
                suspended[call].add(bucket)
            elif state & IN_LOOP and place.is_own:
                owners[call] = strand
                if state & (ACTIVE | STATE_UNKNOWN):  # either may be many short steps
                    computing[call].append((place, bucket, micros))
                else:
                    asleep[strand.activity, place] += micros
                    naps[place, call] += micros * bool(strand.attempt and not place.imports)
    held = asleep.copy()
    crowded = set().union(*suspended.values())
    for call, holds in computing.items():
        for place, _, micros in _long_steps(survey, owners[call], holds, suspended.get(call, set()), crowded):
            held[owners[call].activity, place] += micros
    functions: Counter[int] = Counter()
    for (_, place), micros in held.items():
        functions[place.path[-1].frame] += micros
    seconds = max(functions.values(), default=0) / 1e6
    if seconds < _LEAST_SAMPLES * profile.interval:
        return None
    activity, place = max(held, key=lambda each: (functions[each[1].path[-1].frame], held[each]))
    is_rare = seconds < _LEAST_WINDOW_SHARE * profile.seconds
    least_nap = max(_LONG_STEP_SECONDS, _LEAST_SAMPLES * profile.interval) * 1e6
    long_naps = [micros for (at, _), micros in naps.items() if at is place and micros >= least_nap]
    if is_rare and not (long_naps and len(owners.keys() | suspended.keys()) > len(long_naps)):
        return None
    share = min(1.0, seconds / max(profile.seconds, profile.interval))
    sleeps = 2 * asleep[activity, place] > held[activity, place]
    verb = "holds" if not activity.has_run_state else "blocks" if sleeps else "computes on"
    message = (
        f"In {activity.name}, {place.chain} {verb} the event loop for"
        f" {duration(seconds)}, {share:.0%} of the window, and no other call can run meanwhile. "
    )
    if is_rare:
        message += (
            f"It is rare ({counted(len(long_naps), 'call')}, for up to {duration(max(long_naps) / 1e6)}),"
            " so it shows in the slowest requests and not in the usual one. "
        )
    if sleeps:
        message += "Await an asynchronous form of the call, or move it to `asyncio.to_thread`."
    else:
        message += "Move it to a task or a thread, or break it up with `await`."
    return activity.finding(
        "blocked_event_loop", place, place.path[-1], message, seconds=seconds, share=share
    )


def _long_steps(
    survey: Survey, strand: Strand, holds: list[Hold], suspended: set[int], crowded: set[int]
) -> list[Hold]:
    """`suspended` are the buckets in which this call was seen suspended, `crowded` those for any call."""
    profile, attempt = survey.profile, strand.attempt
    by_bucket: Counter[int] = Counter()
    for _, bucket, micros in holds:
        by_bucket[bucket] += micros
    if by_bucket.total() < max(_LONG_STEP_SECONDS, 3 * profile.interval) * 1e6:
        return []
    is_serve = strand.activity.vertex.kind == "serve"
    if (
        attempt
        and not is_serve
        and not suspended
        and (attempt.outcome != "running" or _is_plain(survey, strand))
    ):
        return holds
    full = {bucket for bucket, micros in by_bucket.items() if micros >= _FULL * profile.bucket_seconds * 1e6}
    if attempt and full & suspended:
        return []  # it yields so briefly that it may do so all the time
    counting = full - suspended if is_serve else full & crowded
    return [hold for hold in holds if hold[1] in counting]


def _is_plain(survey: Survey, strand: Strand) -> bool:
    table = survey.profile.stacks
    stack = next(row[0] for row in strand.track if row[1] & IN_LOOP and survey.places[row[0]].is_own)
    return any(frame.file == names.PLAIN_METHOD_FILE for frame, _ in table.trace(stack, ray_frames=True))
