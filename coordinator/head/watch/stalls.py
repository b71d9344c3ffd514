"""Decides whether a job has stopped, and which thread is to blame. Free of I/O.

Standing still is not enough: something that repeated must have stopped at that time. A thread that waits for
other work is never the cause. How long the cause may stand depends on how much it looks like a hang, and
on how long it has stood there before. Work that began elsewhere in the job at that time explains a pause.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from coordinator.head.watch.rhythm import AT_WORK, Beat, Rhythm, Routine, Stay
from coordinator.head.watch.sightings import Line

QUICK, SLOW, BESIDE_OTHERS, WITHOUT_PAST = 4.0, 20.0, 60.0, 600.0  # seconds of patience
NEVER = math.inf
_TIMES_BEFORE = 3
_SAME_TIME_SECONDS = 3.0
_PASSING_WAITS = ("tasks", "deployment", "channel")
_LOCKS = ("lock", "file_lock")


class Stand(NamedTuple):
    stay: Stay
    key: str  # of its line, or of its function
    since: float
    is_usual: bool  # the job's routine passes there
    has_stopped_beats: bool


class Stall(NamedTuple):
    stand: Stand
    others: int  # that stand with it, or wait for it


def passes_on(stay: Stay) -> bool:
    return stay.wait.kind in _PASSING_WAITS or stay.line.passes_on


def find_stall(routine: Routine, now: float) -> Stall | None:
    stays = list(routine.stays.values())
    standing = [stand for stay in stays if now - stay.in_function >= QUICK and (stand := _stand(stay, now))]
    halted = [each for each in standing if each.has_stopped_beats]
    if not any(not each.stay.who.is_helper for each in halted):
        return _without_a_past(stays, now)
    scene = _Scene(stays, halted, now)
    if reporter := _reports_alone(halted, now):
        return Stall(reporter, len(halted) - 1)
    ends = [each for each in halted if scene.may_be_the_cause(each)]
    newcomers = [each for each in scene.newcomers() if scene.workers_stand or each.stay.work >= AT_WORK]
    if any(_is_worker(each) and not each.stay.line.meets_peers for each in ends):
        # A barrier that has always been passed at once looks new when it first holds someone.
        newcomers = [each for each in newcomers if not (each.stay.is_suspended and scene.holds_workers(each))]
    unusual = [each for each in (*ends, *newcomers) if not each.is_usual]
    if unusual:
        is_stalled = all(now - each.since >= scene.patience(each) for each in unusual)
    else:
        least = min((scene.innocence(each)[0] for each in ends), default=False)
        ends = [each for each in ends if scene.innocence(each)[0] == least]  # peers only wait for the others
        ends = [each for each in ends if now - each.since >= scene.patience(each)]
        is_stalled = bool(ends) and not scene.waits_for_something_new()
    if not is_stalled:
        return None
    return Stall(min(unusual or ends, key=scene.innocence), len(halted) - 1)


def _reports_alone(halted: list[Stand], now: float) -> Stand | None:
    """A rank that waits for its peers in `report`, while they all wait for it in a collective."""
    reporters = [each for each in halted if each.stay.line.is_report and each.stay.wait.kind == "tasks"]
    for stand in [*filter(_is_worker, reporters)][:1]:
        rhythm = stand.stay.rhythm
        peers = [stay for stay, *_ in halted if stay.rhythm is rhythm and not stay.line.is_report]
        are_held = all(s.line.meets_peers or (s.line.reduces and s.work < AT_WORK) for s in peers)
        before = rhythm.longest.get(stand.stay.line.key, 0.0)
        if peers and are_held and now - stand.since >= _TIMES_BEFORE * before:
            return stand
    return None


def _stand(stay: Stay, now: float) -> Stand | None:
    """A call, or a function that is new to the job, stands as a whole. In a loop only one line can."""
    rhythm, line = stay.rhythm, stay.line
    usual = _usual_lines(rhythm, stay.in_function)
    is_new = stay.in_function > rhythm.born + _SAME_TIME_SECONDS and all(
        each.function != line.function for each in usual
    )
    if rhythm.calls and rhythm.has_calls:
        has_stopped = rhythm.calls.has_stopped(stay.in_function, now)
        if has_stopped or _is_a_step(stay):
            return Stand(stay, line.function, stay.in_function, not is_new, has_stopped)
    key, since = (line.function, stay.in_function) if is_new else (line.key, stay.at_line)
    if now - since < QUICK:
        return None
    usual = _usual_lines(rhythm, since)
    has_stopped = any(beat.has_stopped(since, now) for beat in usual.values())
    return Stand(stay, key, since, line in usual, has_stopped)


def _is_a_step(stay: Stay) -> bool:
    """Whether it is one of many short calls, and not a long one with a loop inside."""
    calls = stay.rhythm.calls
    return calls is not None and calls.is_routine and stay.in_function - stay.first <= calls.patience


def _usual_lines(rhythm: Rhythm, before: float) -> dict[Line, Beat]:
    beats = rhythm.lines.items()
    return {
        line: beat for line, beat in beats if beat.is_routine and beat.first < before - _SAME_TIME_SECONDS
    }


class _Scene:
    def __init__(self, stays: list[Stay], halted: list[Stand], now: float) -> None:
        self._stays = stays
        self._halted = {id(each.stay): each for each in halted}
        self._since = min(each.since for each in halted)
        self._teams: dict[Rhythm, Counter[str]] = defaultdict(Counter)  # how many stand where
        for each in halted:
            self._teams[each.stay.rhythm][each.key] += 1
        self.workers_stand = any(not s.who.is_helper and s.who.kind != "driver" for s, *_ in halted)
        self._has_waiters = any(map(passes_on, stays))
        # Calls come and go in another part of the job.
        self._flows = any(
            stay.rhythm not in self._teams
            and stay.rhythm.has_calls
            and stay.samples >= 2
            and stay.first > now - QUICK
            and stay.line in _usual_lines(stay.rhythm, self._since)
            for stay in stays
            if not passes_on(stay)
        )

    def may_be_the_cause(self, stand: Stand) -> bool:
        stay = stand.stay
        if passes_on(stay) or (stay.who.is_helper and not self.workers_stand):
            return False
        if stay.who.kind == "driver":  # it may sleep, or read the keyboard, for as long as it likes
            return stay.wait.kind in (*_LOCKS, "socket") and _is_in_the_loop(stand)
        return True

    def newcomers(self) -> list[Stand]:
        """Threads that have gone where the job does not usually go, but whose own vertex has not stopped."""
        return [
            Stand(stay, stay.line.function, stay.in_function, False, False)
            for stay in self._stays
            if id(stay) not in self._halted
            and not passes_on(stay)
            and (stay.who.kind != "driver" or stay.work >= AT_WORK)
            and stay.samples >= 3
            and self._is_new(stay)
        ]

    def waits_for_something_new(self) -> bool:
        """Such as one rank that has called a task, while its peers stand at their barrier."""
        stands = self._halted.values()
        return any(
            not each.is_usual and each.stay.wait.kind == "tasks" for each in stands if _is_worker(each)
        )

    def patience(self, stand: Stand) -> float:
        before = stand.stay.rhythm.longest.get(stand.key, 0.0)
        return max(self._least_patience(stand), _TIMES_BEFORE * before, BESIDE_OTHERS * self._flows)

    def innocence(self, stand: Stand) -> tuple[bool, bool, bool, int, float]:
        stay = stand.stay
        crowd = self._teams[stay.rhythm][stand.key]
        is_relay = stay.wait.kind in ("child", "thread")
        meets_peers = stay.line.meets_peers or self._is_a_meeting_place(stand)
        return meets_peers, is_relay, stay.who.kind == "driver", crowd, stand.since

    def _least_patience(self, stand: Stand) -> float:
        stay, team = stand.stay, self._teams[stand.stay.rhythm]
        is_at_work = stay.work >= AT_WORK
        # Its name excuses nothing if every step passes there quickly.
        is_pause = stay.line.is_pause and (not stand.is_usual or stand.key in stay.rhythm.longest)
        if is_pause and not is_at_work and _moves_data(stay):
            return WITHOUT_PAST
        if is_pause or not stand.has_stopped_beats:
            return NEVER if is_at_work else SLOW
        holds_up_peers = team.total() > team[stand.key]
        if stay.line.meets_peers:  # in some collectives, those that wait spin
            return QUICK
        if self._is_a_meeting_place(stand):  # the rank that does not come may have stopped a moment later
            return QUICK + _SAME_TIME_SECONDS
        is_step = _is_a_step(stay)
        if is_at_work:
            is_left_behind = is_step and stay.who.actor_id and len(stay.rhythm.subtasks) > team.total() == 1
            if (holds_up_peers and team[stand.key] == 1) or is_left_behind:
                return QUICK
            return SLOW if is_step or (not stand.is_usual and _is_in_the_loop(stand)) else NEVER
        if holds_up_peers or is_step:
            return QUICK
        if stand.is_usual:  # a loop may have lost its other lines, as when a cache has filled
            return NEVER if stay.woke > stand.since + _SAME_TIME_SECONDS else QUICK
        if _is_in_the_loop(stand) or (stay.wait.kind in _LOCKS and self._has_waiters):
            return QUICK
        return SLOW if self._has_waiters or stay.wait.kind != "sleep" else NEVER

    def _is_a_meeting_place(self, stand: Stand) -> bool:
        return stand.is_usual and self.holds_workers(stand)

    def holds_workers(self, stand: Stand) -> bool:
        """Whether it is a call that workers wait for, and that waits within its own actor."""
        stay = stand.stay
        waiters = (each for each in self._stays if each.who.kind != "driver")
        is_inward = stay.is_suspended or stay.wait.kind in ("lock", "sleep")
        return is_inward and any(stay.who.task_id in each.wait.tasks for each in waiters)

    def _is_new(self, stay: Stay) -> bool:
        usual = _usual_lines(stay.rhythm, self._since)
        has_moved = stay.in_function >= self._since - _SAME_TIME_SECONDS
        return has_moved and all(line.function != stay.line.function for line in usual)


def _moves_data(stay: Stay) -> bool:
    """A transfer keeps waking its thread, and a peer that has fallen silent does not."""
    return stay.wait.kind in ("socket", "pipe", "disk") and stay.last - stay.woke < _SAME_TIME_SECONDS


def _is_worker(stand: Stand) -> bool:
    return stand.stay.who.kind != "driver"


def _is_in_the_loop(stand: Stand) -> bool:
    """Whether its line comes before one of the routine's, or is inside a function that the routine calls."""
    path = stand.stay.line.path
    paths = [line.path for line in _usual_lines(stand.stay.rhythm, stand.since)]
    for depth, (frame, number) in enumerate(path):
        numbers = {each[depth][1] for each in paths if len(each) > depth and each[depth][0] == frame}
        if numbers and (number < max(numbers) or (number in numbers and len(numbers) > 1)):
            return True
        paths = [each for each in paths if each[: depth + 1] == path[: depth + 1]]
    return False


def _without_a_past(stays: list[Stay], now: float) -> Stall | None:
    """All of a job has been blocked for long, in a call that something waits for."""
    own = [stay for stay in stays if not stay.who.is_helper and stay.who.kind not in ("driver", "serve")]
    if any(now - stay.at_line < BESIDE_OTHERS or stay.work >= AT_WORK for stay in own):
        return None
    ends = [stay for stay in own if not passes_on(stay)]
    if not any(map(passes_on, stays)) or any(stay.wait.kind == "sleep" for stay in ends):
        return None
    for stay in sorted(ends, key=lambda stay: (stay.line.meets_peers, stay.at_line))[:1]:
        least = BESIDE_OTHERS if stay.wait.kind in _LOCKS else WITHOUT_PAST
        if now - stay.at_line >= max(least, _TIMES_BEFORE * stay.rhythm.longest.get(stay.line.key, 0.0)):
            return Stall(Stand(stay, stay.line.key, stay.at_line, False, False), len(own) - 1)
    return None
