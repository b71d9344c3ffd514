"""`memory_growth` of what a node holds beside its processes: objects, spilled files and workers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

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
_MAKERS = ("put", "remote")


def find(profile: ProfileData) -> Iterator[Finding]:
    """At most one of each, for the node where it is fastest."""
    stores = [(c, t) for c, t in _trends(profile, STORE, _LEAST_BYTES) if _full_in(c, t) < _SOON_SECONDS]
    spills = _trends(profile, SPILLED, _LEAST_BYTES)
    owners = _trends(profile, OBJECTS, _LEAST_OBJECTS) if stores or spills else []
    # Ray counts all that it ever spilled. The files pile up only if someone holds on to ever more objects.
    if spills and owners:
        curve, trend = spills[0]
        what = (
            f"Ray spills {size(trend.rate)} a second to the disk of node {node_name(profile, curve.node_id)}"
        )
        said = f"{what}, {size(trend.high - trend.low)} in {duration(trend.end - trend.start)}."
        yield _about_objects(
            profile, spills, owners, f"{said} The files stay while their objects do.", spilled=1
        )
    elif stores:
        curve, trend = stores[0]
        left = _full_in(curve, trend)
        said = (
            f"The object store of node {node_name(profile, curve.node_id)} grows by {size(trend.rate)} a"
            f" second, to {size(trend.high)} of {size(curve.gauge.total << 20)}. At this rate it is full in"
            f" {roughly(left)}, and Ray then spills to disk."
        )
        yield _about_objects(profile, stores, owners, said, object_store=1, seconds_to_limit=left)
    for curve, trend in _trends(profile, WORKERS, _LEAST_WORKERS):
        node = profile.nodes.get(curve.node_id)
        if (
            node
            and node.usage
            and trend.high > (node.usage[-1].cpu_limit or node.usage[-1].cores) + _LEAST_WORKERS
        ):
            yield _about_workers(profile, curve, trend)
            break


def _trends(profile: ProfileData, kind: str, least: float) -> list[tuple[Curve, Trend]]:
    """Of those that last to the end of the window, fastest first."""
    curves = (profile.gauges.curve(at, profile.bucket_seconds) for at in profile.gauges.risen(kind, least))
    found = [(curve, trend) for curve in curves if profile.lasts(curve) and (trend := trend_of(curve, least))]
    return sorted(found, key=lambda each: -each[1].rate)


def _full_in(curve: Curve, trend: Trend) -> float:
    return max((curve.gauge.total << 20) - trend.high, 0) / trend.rate


def _about_objects(
    profile: ProfileData,
    nodes: list[tuple[Curve, Trend]],
    owners: list[tuple[Curve, Trend]],
    said: str,
    **figures: float,
) -> Finding:
    curve, trend = nodes[0]
    figures |= {
        "seconds": trend.end - trend.start,
        "bytes": trend.high - trend.low,
        "bytes_per_second": trend.rate,
    }
    said += f" So too: {counted(len(nodes) - 1, 'more node')}." * (len(nodes) > 1)
    remedy = "`ray memory` lists who refers to each object."
    if not owners:
        message = f"{said} No process that was sampled owns ever more objects. {remedy}"
        return Finding("memory_growth", "", None, "", harmless(message), 0, curve.node_id, figures)
    owned, more = owners[0]
    gauge = Scales(profile.gauges, profile.bucket_seconds).numbers.get((owned.node_id, owned.gauge.pid))
    owner = None if gauge is None else Culprit.of_time(profile, profile.derived(Growth).tracks_of(gauge))
    owns = f"owns ever more objects: {more.low:,} at first, and {more.high:,} at the end."
    if owner is None:
        message = f"{said} {owned.gauge.label or f'Process {owned.gauge.pid}'} {owns} {remedy}"
        return Finding("memory_growth", "", None, "", harmless(message), 0, curve.node_id, figures)
    makers = Counter(
        {place: micros for place, micros in owner.places.items() if place.call.endswith(_MAKERS)}
    )
    owner.places = makers or owner.places
    where = f"It makes them in {owner.place.chain}." if makers else f"It is mostly in {owner.place.chain}."
    advice = f"Look for a list or a dict that keeps their references. {remedy}"
    return owner.finding("memory_growth", [said, f"{owner.name} {owns}", where, advice], **figures)


def _about_workers(profile: ProfileData, curve: Curve, trend: Trend) -> Finding:
    growth = profile.derived(Growth)
    new = {
        at: own
        for at in profile.gauges.numbers(MEMORY)
        if profile.gauges.nodes[at] == curve.node_id
        and (own := profile.gauges.curve(at, profile.bucket_seconds)).times[0] > curve.times[0]
        and own.gauge.pid == own.gauge.executor
        and profile.lasts(own)
    }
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
