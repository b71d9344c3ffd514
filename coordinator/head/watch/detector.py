"""Reads the watch's samples, moment by moment, and says what looks wrong in each job. Free of I/O."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from coordinator.head.watch.pace import Pace
from coordinator.head.watch.rhythm import Routine, Stay
from coordinator.head.watch.sightings import Moment, Sighting
from coordinator.head.watch.stalls import find_stall, passes_on
from coordinator.profile.model import Alarm
from coordinator.profile.waits.wording import doing
from coordinator.profile.wording import counted, duration, harmless
from rayflame_workers.ray_private.records import actor_of

_CYCLE_SECONDS = 2.0
_GONE_SECONDS = 1.5
_FORGOTTEN_SECONDS = 3600.0


class Anchor(NamedTuple):
    """What an incident lasts as long as: a thread at a line or in a function, or a vertex's slowness."""

    who: str = ""
    where: str = ""
    at: float = 0.0
    node_id: str = ""


class Suspicion(NamedTuple):
    kind: str  # of the incident that it would be
    job_id: str
    since: float
    anchor: Anchor = Anchor()
    alarm: Alarm | None = None  # what the watch's own samples say of it


class _Job:
    def __init__(self) -> None:
        self.routine = Routine()
        self.paces: dict[str, Pace] = {}
        self.seen = 0.0


class Detector:
    def __init__(self) -> None:
        self.now = 0.0
        self._jobs: dict[str, _Job] = defaultdict(_Job)
        self._unheard: dict[str, float] = {}  # the nodes that were so lately, and when
        self._sure_from = 0.0  # before this, a thread that is not seen may just not have been sampled yet

    def observe(self, moment: Moment) -> list[Suspicion]:
        """`moment` begins where the last one ended."""
        start, now, spacing, sightings, unheard = moment
        if abs(start - self.now) > _GONE_SECONDS:  # nobody knows what happened meanwhile
            self._jobs.clear()
            self._sure_from = start + 2 * _GONE_SECONDS
        self.now = now
        by_job: dict[str, list[Sighting]] = defaultdict(list)
        for sighting in sightings:
            by_job[sighting.who.job_id].append(sighting)
        suspicions: list[Suspicion] = []
        for job_id in {*by_job, *self._jobs}:
            job = self._jobs[job_id]
            job.seen = now if by_job[job_id] else job.seen
            is_blind = job.routine.hold(unheard, now)
            job.routine.observe(by_job[job_id], now - max(_GONE_SECONDS, 3 * spacing))
            _note_paces(job, by_job[job_id], now)
            if not is_blind:
                suspicions += _suspicions(job_id, job, now)
            if now - job.seen > _FORGOTTEN_SECONDS:
                del self._jobs[job_id]
        lately = {key: at for key, at in self._unheard.items() if now - at < 2 * _GONE_SECONDS}
        self._unheard = lately | dict.fromkeys(unheard, now)
        return suspicions

    def holds(self, kind: str, job_id: str, anchor: Anchor) -> bool:
        """Whether what an incident is anchored to is still so, or may be."""
        job = self._jobs.get(job_id) or _Job()
        if kind == "slowdown":
            return anchor.who in job.paces and job.paces[anchor.who].slowdown is not None
        if (stay := job.routine.stays.get(anchor.who)) is None:
            return self.now < self._sure_from or anchor.node_id in self._unheard
        since = {stay.line.function: stay.in_function, stay.line.key: stay.at_line}.get(anchor.where)
        return since is not None and since <= max(anchor.at, stay.first)

    def note_incident(self, job_id: str, anchor: Anchor) -> None:
        if job_id in self._jobs and (stay := self._jobs[job_id].routine.stays.get(anchor.who)):
            stay.rhythm.alarms[anchor.where] += 1

    def is_at_work(self, job_id: str) -> bool:
        stays = self._jobs[job_id].routine.stays.values() if job_id in self._jobs else ()
        return any(not (stay.who.is_helper or passes_on(stay)) and _is_worker(stay) for stay in stays)


def _is_worker(stay: Stay) -> bool:
    return stay.who.kind != "driver"


def _note_paces(job: _Job, sightings: list[Sighting], now: float) -> None:
    for sighting in sightings:
        who = sighting.who
        if not who.is_helper and who.kind != "driver":
            if who.vertex not in job.paces:
                job.paces[who.vertex] = Pace(who, now)
            job.paces[who.vertex].add(sighting, now)
    for vertex, pace in list(job.paces.items()):
        pace.tick(job.routine.began[vertex], now)
        if now - pace.seen > _FORGOTTEN_SECONDS:
            del job.paces[vertex]


def _suspicions(job_id: str, job: _Job, now: float) -> Iterator[Suspicion]:
    if stay := _in_a_cycle(job.routine, now):
        yield Suspicion(
            "deadlock", job_id, stay.at_line, Anchor(stay.who.key, stay.line.key, now, stay.who.node_id)
        )
    if stall := find_stall(job.routine, now):
        stay, key, since, *_ = stall.stand
        rest = "awaits something that has not come" if stay.is_suspended else "is off CPU"
        state = doing(stay.wait) or ("is running" if stay.work > 0.5 else rest)
        others = f" So too, or waiting for it: {counted(stall.others, 'other')}." * (stall.others > 0)
        past = ", and the job's steps have stopped" * stall.stand.has_stopped_beats
        message = f"{_name(stay)} has stood in {stay.line.chain} for {duration(now - since)}{past}."
        figures = {"seconds": now - since, "peers": stall.others}
        alarm = _alarm("stuck", stay, f"{message} It {state}.{others}", figures)
        yield Suspicion("stall", job_id, since, Anchor(stay.who.key, key, now, stay.who.node_id), alarm)
    for slow in filter(None, (pace.slowdown for pace in job.paces.values())):
        message = (
            f"The steps of `{slow.who.vertex}` take {slow.times:.0f} times as long as they did. Most of the"
            f" added time is in {slow.line.chain}, which has {slow.shares[1]:.0%} of the time, and had"
            f" {slow.shares[0]:.0%}."
        )
        figures = {"seconds": now - slow.since, "times": slow.times}
        alarm = Alarm("slowdown", slow.who.vertex, "", *slow.line.path[-1], harmless(message), None, figures)
        yield Suspicion("slowdown", job_id, slow.since, Anchor(slow.who.vertex), alarm)


def _name(stay: Stay) -> str:
    who = stay.who
    name = "the driver" if who.kind == "driver" else f"`{who.vertex}`"
    if who.kind != "driver" and who.label not in who.vertex:
        name = f"{who.label[:80]} of {name}"
    return f"A helper of {name}" if who.is_helper else name.replace("the driver", "The driver")


def _alarm(kind: str, stay: Stay, message: str, figures: dict[str, float]) -> Alarm:
    who = stay.who
    return Alarm(kind, who.vertex, who.subtask, *stay.line.path[-1], harmless(message), who.node_id, figures)


def _in_a_cycle(routine: Routine, now: float) -> Stay | None:
    """A rough test, by actors and tasks. Whether it is a deadlock is for the findings to say."""
    waiters: dict[str, Stay] = {}
    edges: dict[str, set[str]] = defaultdict(set)
    for stay in routine.stays.values():
        wait, owner = stay.wait, stay.who.actor_id or stay.who.task_id
        if owner and wait.tasks and not (wait.timed or wait.any_one) and now - stay.at_line >= _CYCLE_SECONDS:
            waiters.setdefault(owner, stay)
            edges[owner].update(actor_of(task) or task for task in wait.tasks)
    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return max((waiters[owner] for owner in error.args[1]), key=lambda stay: stay.at_line)
    return None
