"""`gpu_idle`: a subtask holds a GPU that does no useful work, and what it waits for meanwhile.

NVML counts a rank that spins in a collective as busy. So the time that a rank spends there beyond what its
slowest peer does counts as idle too.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.memory.culprit import Culprit
from coordinator.findings.spot_wording import who
from coordinator.findings.spots import Spot
from coordinator.findings.survey import Survey
from coordinator.profile.devices import Holding, holdings_of
from coordinator.profile.model import ProfileData
from coordinator.profile.places import Place
from coordinator.profile.waits.flow import Link
from coordinator.profile.wording import counted, duration, harmless, node_name
from rayflame_workers.protocol import AWAITING, SLOT_SECONDS

_LEAST_SECONDS = 2.0
_LEAST_IDLE = 0.4
_LEAST_AT_WORK = 0.25  # of the idle time. Below this, its holder has no call to run
_MOST_TOLD = 5


@dataclass
class _Holder:
    holding: Holding
    idle: Culprit | None  # where it was while the device was idle
    places: Counter[Place]  # microseconds, whatever the device did
    spinning: float = 0.0  # the part of the time that it waited for a peer with a busy device
    slowest: _Holder | None = None

    @property
    def wasted(self) -> float:
        return min(1 - self.holding.load + self.spinning, 1.0)

    @property
    def in_collectives(self) -> float:
        return (
            sum(micros for place, micros in self.places.items() if _is_collective(place))
            / self.places.total()
        )


def find(survey: Survey) -> list[Finding]:
    """Worst first. Devices that are idle for the same reason are one finding."""
    profile = survey.profile
    holders = [_holder(profile, each) for each in holdings_of(profile) if each.seconds >= _LEAST_SECONDS]
    teams: dict[str, list[_Holder]] = defaultdict(list)
    for holder in holders:
        if holder.idle:
            teams[holder.idle.key].append(holder)
    for team in teams.values():
        slowest = min(team, key=lambda each: each.in_collectives)
        for holder in team:
            if (excess := holder.in_collectives - slowest.in_collectives) >= _LEAST_IDLE / 2:
                holder.slowest = slowest
                holder.spinning = max(excess - (1 - holder.holding.load), 0.0)
    idle = sorted(
        (each for each in holders if each.wasted >= _LEAST_IDLE),
        key=lambda each: (bool(each.slowest), -each.wasted),
    )
    alike: dict[tuple[str, str], list[Finding]] = defaultdict(list)
    told: dict[object, Finding | None] = {}
    for holder in idle:
        reason = (holder.idle.key, holder.idle.place, id(holder.slowest)) if holder.idle else id(holder)
        if reason not in told:
            told[reason] = _tell(survey, holder)
        if finding := told[reason]:
            alike[finding.vertex if finding.frame else "", finding.frame].append(finding)
    return sorted(
        _joined(alike), key=lambda each: (not each.frame, -each.figures["seconds"] * each.figures["gpus"])
    )[:_MOST_TOLD]


def _joined(alike: dict[tuple[str, str], list[Finding]]) -> Iterator[Finding]:
    for first, *others in alike.values():
        more = f" So too: {counted(len(others), 'more GPU')}." * bool(others)
        yield replace(first, message=first.message + more, figures={**first.figures, "gpus": 1 + len(others)})


def _holder(profile: ProfileData, holding: Holding) -> _Holder:
    idle, places = Culprit(profile, Counter(), Counter()), Counter[Place]()
    size, table = len(profile.places.all), profile.places
    numbers = np.array([track.number for track in holding.tracks if track.role == "task"], np.int64)
    for tracks, rows in profile.columns.chunks(numbers):
        loads = holding.loads_at(rows.slot * SLOT_SECONDS)
        counts = ~np.isnan(loads) & table.are_own[rows.stack] & (rows.state & AWAITING == 0)
        # A little weight even where the device was busy, since that may have been a spin.
        weights = rows.micros * counts * (1.01 - np.nan_to_num(loads))
        places += table.named(np.bincount(table.numbers[rows.stack], rows.micros * counts, size))
        idle.places += table.named(np.bincount(table.numbers[rows.stack], weights, size))
        idle.tracks += Counter(dict(enumerate(np.bincount(tracks, weights).tolist())))
    return _Holder(holding, idle if idle.places else None, places)


def _is_collective(place: Place) -> bool:
    """A wait for the device itself is none."""
    frames = [place.table.frames[frame] for frame in place.outside]
    return place.meets_peers and not any("cuda" in frame.file for frame in frames)


def _tell(survey: Survey, holder: _Holder) -> Finding | None:
    profile, holding, idle = survey.profile, holder.holding, holder.idle
    device = (
        f"GPU {holding.device.device} ({holding.device.label}) of node {node_name(profile, holding.node_id)}"
    )
    figures = {
        "seconds": holder.wasted * holding.seconds,
        "idle_share": holder.wasted,
        "utilisation": holding.load,
    }
    figures["device"] = holding.device.device
    lost = f"{holder.wasted:.0%} of {duration(holding.seconds)}"
    if idle is None or idle.places.total() < _LEAST_AT_WORK * (1 - holding.load) * holding.seconds * 1e6:
        if profile.asked and idle is None:
            return None
        name, key = (idle.name, idle.key) if idle else (holding.label, holding.label)
        message = f"{device} is idle for {lost}. It is held by {name}, which mostly has no call to run."
        message += " Look at what its caller does between the calls, or let others share the device."
        index = idle.subtask.index if idle and idle.subtask else None
        return Finding("gpu_idle", key, index, "", harmless(message), 0, holding.node_id, figures)
    if sum(
        micros for place, micros in idle.places.items() if place.imports
    ) > idle.places.total() / 2 or idle.key.endswith(".__init__"):
        return None
    state = "does no useful work" if holder.spinning > 0.1 else "is idle"
    said = [f"{idle.name} holds {device}, which {state} for {lost}."]
    if holder.slowest and holder.slowest.idle:
        slow, its = holder.slowest.idle, holder.slowest.places
        waits = next(place for place, _ in holder.places.most_common() if _is_collective(place))
        cause = max(its, key=lambda place: its[place] - holder.places[place])
        spin = ", where NVML counts it as busy," * (holder.spinning > 0.1)
        said.append(f"It waits in {waits.chain}{spin} for {slow.name}, which is in {cause.chain}.")
    else:
        cause = idle.place
        said.append(f"For {idle.share:.0%} of that time it is in {cause.chain}.")
        if spot := _end_of_wait(survey, idle):
            cause = spot.place
            said.append(f"There it waits for {who(spot)}, which is in {cause.chain}.")
    finding = idle.finding("gpu_idle", said, **figures)
    return replace(finding, frame=cause.frame.name, line=cause.line)


def _end_of_wait(survey: Survey, idle: Culprit) -> Spot | None:
    """Where most of the critical time that passes through its place goes on to."""
    vertex = list(survey.profile.vertices).index(idle.key)

    def is_there(link: Link) -> bool:
        return link.stack >= 0 and link.vertex == vertex and survey.places[link.stack] is idle.place

    through = survey.spots.share(lambda chain: any(map(is_there, chain)))
    beyond = survey.spots.grouped(
        lambda chain, place: place.frame if place is not idle.place and any(map(is_there, chain)) else None
    )
    return beyond[0] if beyond and 2 * sum(each.share for each in beyond) > through else None
