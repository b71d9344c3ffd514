"""The closer look at a job that is suspected, and the profile that is kept of an incident."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from coordinator.findings import find, memory
from coordinator.findings.alarm import as_alarm
from coordinator.head.history.choice import of_job
from coordinator.head.history.look_back import as_profile, clock_time, extent, gap_problems
from coordinator.head.history.stretch import Stretch, ceil_to, combine, cut, floor_to
from coordinator.head.history.thinning import thinned
from coordinator.head.rounds.numbering import Numbering
from coordinator.head.rounds.runner import Runner
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.plan import Plan
from coordinator.head.watch.detector import Anchor, Suspicion
from coordinator.head.watch.sightings import sight
from coordinator.profile.merge import Snapshot
from coordinator.profile.model import Alarm, ProfileData
from coordinator.request.errors import ProfilerError
from rayflame_workers.protocol import SLOT_SECONDS, Selection

BEFORE_SECONDS = 60.0
_INTERVAL, _SAMPLES = 0.02, 75
_STILL = 0.9
_SPARE_TRACKS = 10_000


class CloseLook(NamedTuple):
    profile: ProfileData
    stretch: Stretch


async def look_closely(shop: Workshop, job_id: str) -> CloseLook | None:
    """None if no round can be had just now."""
    try:
        round_, _ = shop.book.request(
            Plan(f"incident in job {job_id}", Selection(job_id), _INTERVAL, _SAMPLES)
        )
    except ProfilerError:
        return None
    runner = Runner(shop, round_)
    merger = runner.intake.merger
    try:
        profile = await runner.run()
    except ProfilerError:
        return None
    finally:
        shop.book.finish(round_)
    return CloseLook(
        profile, _as_stretch(merger.snapshot(), profile, frozenset().union(*merger.running.values()))
    )


def confirm(suspicion: Suspicion, close: ProfileData) -> Suspicion | None:
    """What the closer look makes of it: the same, a hang of another kind, or nothing."""
    if suspicion.kind in ("slowdown", "memory", "worker_lost"):
        return suspicion
    hangs = [each for each in find(close) if each.kind in ("deadlock", "unschedulable")]
    for finding in hangs:
        if finding.kind == suspicion.kind or (suspicion.kind == "stall" and finding.frame):
            anchor = Anchor() if finding.kind == "unschedulable" else suspicion.anchor
            return suspicion._replace(kind=finding.kind, anchor=anchor, alarm=as_alarm(close, finding))
    return suspicion if suspicion.kind == "stall" and _still_stands(suspicion.anchor, close) else None


def recall(recent: Iterable[Stretch], start: float, end: float) -> Stretch | None:
    parts = [cut(each, start, end) for each in recent if each.end > start and each.start < end]
    return combine(parts) if parts else None


def evidence(
    suspicion: Suspicion, recent: Sequence[Stretch], close: CloseLook | None, now: float
) -> ProfileData:
    """The minute before and the closer look, as one profile whose first finding is the incident's message."""
    turn = close.stretch.start if close else ceil_to(now, SLOT_SECONDS)
    parts = [recall(recent, turn - BEFORE_SECONDS, turn), close and close.stretch]
    whole = of_job(combine([each for each in parts if each]), suspicion.job_id)
    whole = replace(
        whole, losses=[loss for each in recent for loss in each.losses if loss.job_id == suspicion.job_id]
    )
    start, end = extent(whole)
    whole = thinned(cut(whole, start, ceil_to(end, SLOT_SECONDS)), start, SLOT_SECONDS, _SPARE_TRACKS)
    profile = as_profile(whole, start, end, Numbering())
    profile.title = f"job {suspicion.job_id}, {suspicion.kind} at {clock_time(suspicion.since)} UTC"
    profile.problems[:0] = gap_problems(whole, start, end)
    alarm: Alarm | None = suspicion.alarm
    if suspicion.kind == "worker_lost":  # the samples know where it was, and whether it had grown
        deaths = (each for each in memory.find(profile) if "died_at" in each.figures)
        alarm = next((as_alarm(profile, each) for each in deaths), alarm)
    profile.alarms = [alarm] if alarm else []
    return profile


def _still_stands(anchor: Anchor, close: ProfileData) -> bool:
    for sighting in (each for each in sight(close) if each.who.key == anchor.who):
        lines = sum(sighting.slots.values(), Counter())
        there = sum(count for line, count in lines.items() if anchor.where in (line.key, line.function))
        below = sum(count for line, count in lines.items() if line.is_under(anchor.where))
        is_still = there > below and there + below >= _STILL * lines.total()
        return is_still and sighting.seconds >= close.seconds / 2
    return False


def _as_stretch(snapshot: Snapshot, profile: ProfileData, running: frozenset[str]) -> Stretch:
    start = floor_to(profile.started, SLOT_SECONDS)
    end = start + profile.seconds
    return Stretch(
        start,
        end,
        profile.interval,
        stacks=snapshot.head.stacks,
        segments=[
            each._replace(start=start + each.slots_after(profile.started) * SLOT_SECONDS)
            for each in snapshot.segments
        ],
        nodes={
            key: replace(node, usage=[each._replace(end=start + each.end) for each in node.usage])
            for key, node in profile.nodes.items()
        },
        running=running,
        watched=[(start, end)],
        problems=snapshot.head.problems,
        pending=profile.pending,
        cpus=profile.cpus,
    )
