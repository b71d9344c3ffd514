"""From the watch's stretches to suspicions of every kind, and to whether an incident is over. Free of I/O."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from coordinator.findings import memory, unschedulable
from coordinator.findings.alarm import as_alarm
from coordinator.head.history.choice import of_job
from coordinator.head.history.look_back import as_profile
from coordinator.head.history.stretch import Loss, Stretch, floor_to, only
from coordinator.head.rounds.numbering import Numbering
from coordinator.head.watch.detector import Anchor, Detector, Suspicion
from coordinator.head.watch.incidents import Incident
from coordinator.head.watch.inquiry import BEFORE_SECONDS, recall
from coordinator.head.watch.pressure import Pressure
from coordinator.head.watch.sightings import as_moment
from coordinator.profile.model import Alarm, ProfileData
from coordinator.profile.pending import NO_NODE, RESOURCES_TAKEN
from rayflame_workers.protocol import SLOT_SECONDS

_CALM_SECONDS = 30.0  # without a new loss or a threat to memory, which ends such an incident
_SHUT_OUT_SECONDS = 60.0  # for pending work that does not hold up its job
_PENDING_LAG_SECONDS = 10.0  # Ray's scheduler must be looked at twice
_MEMORY_CHECK_SECONDS = 5.0
_MOMENT_SECONDS = 3.0


class Judge:
    def __init__(self) -> None:
        self.detector = Detector()
        self.suspicions: list[Suspicion] = []
        self._pressure = Pressure()
        self._latest: Stretch | None = None
        self._began = self._memory_checked = 0.0
        self._shut_out: dict[str, float] = {}  # since when, by job
        self._losses: dict[str, tuple[Loss, float]] = {}  # by job: a run's first, and its latest's time
        self._threats: dict[str, float] = {}  # when each node's memory was last in danger

    def review(self, recent: Sequence[Stretch], horizon: float) -> None:
        """`recent` has all since the last call, oldest first. Every node was heard up to `horizon`."""
        news = recent[recent.index(self._latest) + 1 :] if self._latest in recent else recent
        self._latest, end = recent[-1], floor_to(horizon, SLOT_SECONDS)
        self._began = self._began or end
        for stretch in news:
            self._pressure.add(stretch.nodes.values())
            for loss in stretch.losses:
                self._losses[loss.job_id] = self._losses.get(loss.job_id, (loss, end))[0], end
        start = self.detector.now if 0 <= end - self.detector.now < BEFORE_SECONDS else end - SLOT_SECONDS
        if end <= start or not (moment := recall(recent, start, end)):
            return
        unheard = {each.node_id or "" for each in moment.lapses if each.start < end and each.end > start}
        self.suspicions = [
            *self._of_losses(end),
            *self.detector.observe(as_moment(as_profile(moment, start, end, Numbering()), unheard)),
            *self._of_pending(recent, end),
            *self._of_memory(recent, end),
        ]

    def is_over(self, incident: Incident) -> bool:
        kind, job_id, now = incident.kind, incident.job_id, self.detector.now
        if kind == "worker_lost":  # the hang of those that are left is part of it
            is_hung = any(
                s.job_id == job_id and s.kind in ("stall", "unschedulable") for s in self.suspicions
            )
            return job_id not in self._losses and not is_hung
        if kind == "memory":
            return now - self._threats.get(incident.anchor.node_id, self._began) > _CALM_SECONDS
        if kind == "unschedulable":
            pending = self._latest.pending if self._latest else ()
            waits = any(
                w.job_id == job_id and w.reason in (NO_NODE, RESOURCES_TAKEN) and w.stalled for w in pending
            )
            return not waits and now - self._began > _PENDING_LAG_SECONDS
        return now > 0 and not self.detector.holds(kind, job_id, incident.anchor)

    def _of_losses(self, now: float) -> Iterator[Suspicion]:
        self._losses = {key: each for key, each in self._losses.items() if now - each[1] < _CALM_SECONDS}
        for job_id, (first, _) in self._losses.items():
            alarm = Alarm("died", "", "", "", 0, first.message, first.node_id, {"seconds": 0.0})
            yield Suspicion("worker_lost", job_id, first.at, alarm=alarm)

    def _of_pending(self, recent: Sequence[Stretch], now: float) -> Iterator[Suspicion]:
        pending = recent[-1].pending
        jobs = {work.job_id for work in pending if work.stalled and work.reason in (NO_NODE, RESOURCES_TAKEN)}
        before, self._shut_out = self._shut_out, {}
        if not jobs or not (moment := recall(recent, now - _MOMENT_SECONDS, now)):
            return
        profile = as_profile(moment, now - _MOMENT_SECONDS, now, Numbering())
        for job_id in jobs:
            profile.pending = [work for work in pending if work.job_id == job_id]
            if found := list(unschedulable.find(profile)):
                since = self._shut_out[job_id] = before.get(job_id, now - _MOMENT_SECONDS)
                holds_up = any(each.frame for each in found) and not self.detector.is_at_work(job_id)
                if holds_up or now - since >= _SHUT_OUT_SECONDS:
                    yield Suspicion("unschedulable", job_id, since)

    def _of_memory(self, recent: Sequence[Stretch], now: float) -> Iterator[Suspicion]:
        endangered = self._pressure.endangered(now)
        threats = self._threats | dict.fromkeys(endangered, now)
        self._threats = {key: at for key, at in threats.items() if now - at < 2 * _CALM_SECONDS}
        if not endangered or abs(now - self._memory_checked) < _MEMORY_CHECK_SECONDS:
            return
        self._memory_checked = now
        if minute := recall(recent, now - BEFORE_SECONDS, now):
            there = only(minute, lambda node_id, _: node_id in endangered)
            for job_id in {track.work.job_id for track in there.tracks}:
                profile = as_profile(of_job(there, job_id), now - BEFORE_SECONDS, now, Numbering())
                yield from _growing(profile, job_id, now)


def _growing(profile: ProfileData, job_id: str, now: float) -> list[Suspicion]:
    found = [each for each in memory.find(profile) if each.vertex and "died_at" not in each.figures]
    return [
        Suspicion("memory", job_id, now, Anchor(node_id=each.node_id or ""), as_alarm(profile, each))
        for each in found[:1]
    ]
