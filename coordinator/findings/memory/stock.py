"""`memory_growth` of what a node holds beside its processes: objects, spilled files and workers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.memory.culprit import Culprit
from coordinator.findings.memory.trend import Trend, trend_of
from coordinator.profile.gauges import Curve
from coordinator.profile.growth import Growth
from coordinator.profile.memory import Scales
from coordinator.profile.model import ProfileData
from coordinator.profile.wording import counted, duration, harmless, node_name, roughly, size
from rayflame_workers.gauges import MEMORY, OBJECTS, SPILLED, STORE, WORKERS

_LEAST_BYTES = 32e6
_SOON_SECONDS = 3600.0
_LEAST_OBJECTS = 4
_LEAST_WORKERS = 6
_LEAST_WORKER_SECONDS = 8.0
_SPILL_REST_SECONDS = 5.0
_MAKERS = ("put", "remote")


def find(profile: ProfileData) -> Iterator[Finding]:
    """At most one of each, for the node where it is fastest."""
    stores = [(c, t) for c, t in _trends(profile, STORE, _LEAST_BYTES) if _full_in(c, t) < _SOON_SECONDS]
    if any(each.kind == "data" for each in profile.vertices.values()):
        stores = []  # Ray Data fills a part of the store on purpose, and then holds back
    spills = _spills(profile)
    owners = _trends(profile, OBJECTS, _LEAST_OBJECTS) if stores or spills else []
    # Ray counts all that it ever spilled. The files pile up only if someone holds on to ever more objects.
    if spills and owners:
        curve, trend = spills[0]
        said = (
            f"Ray has spilled {size(trend.high - trend.low)} in {duration(trend.end - trend.start)} to the"
            f" disk of node {node_name(profile, curve.node_id)}"
        )
        yield _about_objects(
            profile, spills, owners, said, "The files stay while their objects do.", spilled=1
        )
    elif stores:
        curve, trend = stores[0]
        left = _full_in(curve, trend)
        node = node_name(profile, curve.node_id)
        said = f"The object store of node {node} grows by {size(trend.rate)} a second"
        outlook = (
            f"It holds {size(trend.high)} of {size(curve.gauge.total << 20)}. At this rate it is full in"
            f" {roughly(left)}, and Ray then spills to disk."
        )
        yield _about_objects(profile, stores, owners, said, outlook, object_store=1, seconds_to_limit=left)
    for curve, trend in _trends(profile, WORKERS, _LEAST_WORKERS):
        if _are_too_many(profile, curve, trend):
            yield _about_workers(profile, curve, trend)
            break


def _trends(profile: ProfileData, kind: str, least: float) -> list[tuple[Curve, Trend]]:
    """Of those that last to the end of the window, fastest first."""
    curves = (profile.gauges.curve(at, profile.bucket_seconds) for at in profile.gauges.risen(kind, least))
    found = [(curve, trend) for curve in curves if profile.lasts(curve) and (trend := trend_of(curve, least))]
    return sorted(found, key=lambda each: -each[1].rate)


def _spills(profile: ProfileData) -> list[tuple[Curve, Trend]]:
    """Ray spills in large lumps, so a window may have only one. Fastest first."""
    found = []
    for number in profile.gauges.risen(SPILLED, _LEAST_BYTES):
        curve = profile.gauges.curve(number, profile.bucket_seconds)
        lumps = np.flatnonzero(np.diff(curve.last) > 0) + 1
        if not (len(lumps) and profile.lasts(curve)):
            continue
        (start, end), (low, high) = curve.times[[0, -1]].tolist(), curve.last[[0, -1]].tolist()
        longest_rest = np.diff(curve.times[np.r_[0, lumps]]).max()
        if end - curve.times[lumps[-1]] <= max(1.5 * longest_rest, _SPILL_REST_SECONDS):
            found.append((curve, Trend(start, end, low, high, (high - low) / (end - start))))
    return sorted(found, key=lambda each: -each[1].rate)


def _are_too_many(profile: ProfileData, curve: Curve, trend: Trend) -> bool:
    """Workers also multiply while a job starts: up to its CPUs, or until the actors asked for are up.

    And they multiply when several jobs start one after the other.
    """
    node = profile.nodes.get(curve.node_id)
    if not (node and node.usage) or trend.end - trend.start < _LEAST_WORKER_SECONDS:
        return False
    cpus = max(node.usage[-1].cpu_limit or node.usage[-1].cores, profile.cpus / len(profile.nodes))
    is_starting = any(each.kind == "actor" and each.count >= _LEAST_WORKERS / 2 for each in profile.pending)
    jobs = Counter(each.gauge.job_id for each in _new_workers(profile, curve).values())
    is_one_jobs = not jobs or 2 * max(jobs.values()) > jobs.total()
    return trend.high > cpus + _LEAST_WORKERS and is_one_jobs and not is_starting


def _new_workers(profile: ProfileData, curve: Curve) -> dict[int, Curve]:
    """The memory of those that were sampled and are still there, by its gauge."""
    return {
        at: own
        for at in profile.gauges.numbers(MEMORY)
        if profile.gauges.nodes[at] == curve.node_id
        and (own := profile.gauges.curve(at, profile.bucket_seconds)).times[0] > curve.times[0]
        and own.gauge.pid == own.gauge.executor
        and profile.lasts(own)
    }


def _full_in(curve: Curve, trend: Trend) -> float:
    return max((curve.gauge.total << 20) - trend.high, 0) / trend.rate


def _about_objects(
    profile: ProfileData,
    nodes: list[tuple[Curve, Trend]],
    owners: list[tuple[Curve, Trend]],
    said: str,
    outlook: str,
    **figures: float,
) -> Finding:
    curve, trend = nodes[0]
    figures |= {
        "seconds": trend.end - trend.start,
        "bytes": trend.high - trend.low,
        "bytes_per_second": trend.rate,
    }
    outlook += f" So too: {counted(len(nodes) - 1, 'more node')}." * (len(nodes) > 1)
    remedy = "`ray memory` lists who refers to each object."
    if not owners:
        message = f"{said}. {outlook} No process that was sampled owns ever more objects. {remedy}"
        return Finding("memory_growth", "", None, "", harmless(message), 0, curve.node_id, figures)
    owned, more = owners[0]
    gauge = Scales(profile.gauges, profile.bucket_seconds).numbers.get((owned.node_id, owned.gauge.pid))
    owner = None if gauge is None else Culprit.of_time(profile, profile.derived(Growth).tracks_of(gauge))
    name = owner.name if owner else owned.gauge.label or f"process {owned.gauge.pid}"
    said += f", while {name} owns ever more objects"
    counts = f"Their number went from {more.low:,} to {more.high:,}: look for what keeps their references."
    if owner is None:
        message = f"{said}. {outlook} {counts} {remedy}"
        return Finding("memory_growth", "", None, "", harmless(message), 0, curve.node_id, figures)
    makers = Counter(
        {place: micros for place, micros in owner.places.items() if place.call.endswith(_MAKERS)}
    )
    puts = Counter({place: micros for place, micros in makers.items() if place.call.endswith("put")})
    owner.places = puts or makers or owner.places
    where = f"{'most likely made' if makers else 'and is mostly'} in {owner.place.chain}"
    return owner.finding("memory_growth", [f"{said}, {where}.", counts, outlook, remedy], **figures)


def _about_workers(profile: ProfileData, curve: Curve, trend: Trend) -> Finding:
    growth, new = profile.derived(Growth), _new_workers(profile, curve)
    said = (
        f"The number of workers on node {node_name(profile, curve.node_id)} grows by {trend.rate:.2g} a"
        f" second: from {trend.low:,} to {trend.high:,} in {duration(trend.end - trend.start)}."
    )
    each = sum(int(own.last[-1]) for own in new.values()) / (len(new) or 1)
    said += f" The new ones hold {size(each)} each." * bool(new)
    figures = {
        "seconds": trend.end - trend.start,
        "workers": trend.high,
        "bytes_per_second": trend.rate * each,
    }
    figures["bytes"] = (trend.high - trend.low) * each
    labels = [own.gauge.label for own in new.values() if own.gauge.label]
    if 2 * len(labels) > len(new):
        why = f"They are actors, such as {labels[-1]}: look for handles that are kept."
    else:
        why = "Ray starts one for each task that is ready while others wait in `ray.get` or use no CPU."
    doing = Culprit.of_time(profile, [track for at in new for track in growth.tracks_of(at)])
    if doing is None or not doing.place.is_own:
        return Finding("memory_growth", "", None, "", harmless(f"{said} {why}"), 0, curve.node_id, figures)
    doing.subtask = None
    return doing.finding(
        "memory_growth", [said, f"Most run `{doing.key}`, in {doing.place.chain}.", why], **figures
    )
