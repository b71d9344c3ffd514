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
from coordinator.findings.spots import Spot, Spots
from coordinator.findings.survey import Survey
from coordinator.profile.columns import Array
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
_SYNCING_CALLS = (".item", ".cpu", ".tolist", "ynchronize", "block_until_ready")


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
        inside = sum(micros for place, micros in self.places.items() if _is_collective(place))
        return inside / self.places.total()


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
    syncing_waits, syncing_places = profile.derived(_waits_for_the_device)
    for tracks, rows in profile.columns.chunks(numbers):
        loads, at = holding.loads_at(rows.slot * SLOT_SECONDS), table.numbers[rows.stack]
        micros = rows.micros * (~np.isnan(loads) & table.are_own[rows.stack] & (rows.state & AWAITING == 0))
        # A little weight even where the device was busy, since that may have been a spin.
        weights = micros * (1.01 - np.nan_to_num(loads))
        weights[syncing_waits[rows.wait] | syncing_places[at]] /= 100
        places += table.named(np.bincount(at, micros, size))
        idle.places += table.named(np.bincount(at, weights, size))
        idle.tracks += Counter(dict(enumerate(np.bincount(tracks, weights).tolist())))
    return _Holder(holding, idle if idle.places else None, places)


def _waits_for_the_device(profile: ProfileData) -> tuple[Array, Array]:
    """For each wait and each place. These take time only while the device works, so they never starve it.

    A step is mostly shorter than NVML's period, so the load alone does not tell them from the rest.
    """
    waits = [each.kind == "c_call" and each.detail.endswith(_SYNCING_CALLS) for each in profile.columns.waits]
    return np.array(waits, bool), np.array(list(map(_syncs, profile.places.all)), bool)


def _syncs(place: Place) -> bool:
    frames = (place.table.frames[frame] for frame in place.outside)
    return any(
        frame.function.endswith("block_until_ready")
        or ("cuda" in frame.file and "synchronize" in frame.function)
        for frame in frames
    )


def _is_collective(place: Place) -> bool:
    return place.meets_peers and not _syncs(place)


def _tell(survey: Survey, holder: _Holder) -> Finding | None:
    profile, holding, idle = survey.profile, holder.holding, holder.idle
    device = (
        f"GPU {holding.device.device} ({holding.device.label}) of node {node_name(profile, holding.node_id)}"
    )
    lost = f"{holder.wasted:.0%} of {duration(holding.seconds)}"
    figures = {
        "seconds": holder.wasted * holding.seconds,
        "idle_share": holder.wasted,
        "utilisation": holding.load,
        "device": holding.device.device,
    }
    if idle is None or holder.places.total() < _LEAST_AT_WORK * (1 - holding.load) * holding.seconds * 1e6:
        if profile.asked and idle is None:  # its calls may only have been left out
            return None
        name, key = (idle.name, idle.key) if idle else (holding.label, holding.label)
        message = (
            f"{device} is idle for {lost}. It is held by {name}, which mostly has no call to run. Look at"
            " what its caller does between the calls, or let others share the device."
        )
        index = idle.subtask.index if idle and idle.subtask else None
        return Finding("gpu_idle", key, index, "", harmless(message), 0, holding.node_id, figures)
    if idle.imports or idle.key.endswith(".__init__"):
        return None
    spins = holder.spinning > 0.1
    cause, meanwhile, detail = _meanwhile(survey, holder, idle)
    said = [
        f"{idle.name} holds {device}, which {'does no useful work' if spins else 'is idle'} for {lost}, while"
        f" it {meanwhile} in {cause.chain}.",
        detail + ", where NVML counts the device as busy" * spins + ".",
    ]
    return replace(idle.finding("gpu_idle", said, **figures), frame=cause.frame.name, line=cause.line)


def _meanwhile(survey: Survey, holder: _Holder, idle: Culprit) -> tuple[Place, str, str]:
    """The place to change, the words that lead to it, and a sentence on the holder's own place."""
    if holder.slowest and holder.slowest.idle:
        its = holder.slowest.places
        waits = next(place for place, _ in holder.places.most_common() if _is_collective(place))
        cause = max(its, key=lambda place: its[place] - holder.places[place])
        return cause, f"waits for {holder.slowest.idle.name}", f"It waits in {waits.chain}"
    if spot := _end_of_wait(survey, idle):
        return spot.place, f"waits for {who(spot)}", f"It waits in {idle.place.chain}"
    return idle.place, "is", f"That function has {idle.share:.0%} of the idle time"


def _end_of_wait(survey: Survey, idle: Culprit) -> Spot | None:
    """Where most of the critical time that passes through its place goes on to."""
    profile, spots = survey.profile, survey.spots
    vertex, place = list(profile.vertices).index(idle.key), idle.place.number

    def passes(chain: list[Link]) -> bool:
        own = (link.stack for link in chain if link.stack >= 0 and link.vertex == vertex)
        return any(profile.places.numbers[stack] == place for stack in own)

    if not spots.share(passes) and idle.subtask and idle.track.rows.wait.any():
        # Nothing waits for the holder, so the job's path misses it. It has a path of its own.
        spots = Spots(replace(profile, asked=[idle.subtask.key]))
    beyond = spots.grouped(lambda chain, end: end.frame if end.number != place and passes(chain) else None)
    return beyond[0] if beyond and 2 * sum(each.share for each in beyond) > spots.share(passes) else None
