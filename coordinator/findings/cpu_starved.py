"""`cpu_starved`: work on a node is ready to run, but has no core."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.survey import Survey
from coordinator.profile.columns import TIMES, Array, total
from coordinator.profile.model import Node, Usage
from coordinator.profile.wording import duration, harmless, node_name
from rayflame_workers.protocol import ON_CPU, NodeUsage

_LEAST_SHARE = 1 / 3  # of the time in which the work wanted a core
_LEAST_CORES = 0.4  # missing, on average over the window
_MOSTLY_NATIVE = 0.5
_LEAST_NATIVE_CORES = 0.1  # Ray's own threads use less
_LEAST_SECONDS = 0.25
_THROTTLED_SHARE = 0.25  # of the quota's periods
_FULL_SHARE = 0.85


def find(survey: Survey) -> Iterator[Finding]:
    owners, queued = survey.owners, survey.profile.columns.times[:, TIMES.index("queued")]
    nodes: dict[str, int] = {}
    node_of = np.array([nodes.setdefault(track.node_id, len(nodes)) for track in owners.tracks], np.int64)
    missed = np.bincount(node_of, queued, len(nodes))
    least = max(_LEAST_CORES * survey.profile.seconds, _LEAST_SECONDS)
    for node_id, number in nodes.items():
        if missed[number] >= least and (
            finding := _judge(survey, node_id, np.flatnonzero(node_of == number))
        ):
            yield finding


def _judge(survey: Survey, node_id: str, tracks: Array) -> Finding | None:
    profile, vertex_of = survey.profile, survey.owners.vertex[tracks]
    times = profile.columns.times[tracks]
    usage = Usage(*times.sum(axis=0).tolist())
    ran = usage.user + usage.system
    share = usage.queued / (usage.queued + ran)
    if share < _LEAST_SHARE:
        return None
    worst = int(np.bincount(vertex_of, times[:, TIMES.index("queued")]).argmax())
    key, places = list(profile.vertices)[worst], survey.places
    ready = places.named(
        sum(
            total(places.numbers[rows.stack], rows.samples * (rows.state & ON_CPU), len(places.all))
            for _, rows in profile.columns.chunks(tracks[vertex_of == worst])
        )
        + np.zeros(len(places.all), np.int64)
    )
    own = Counter({place: count for place, count in ready.items() if place.is_own and not place.imports})
    if 2 * own.total() <= ready.total():
        return None  # workers were starting, or it was Ray's own work
    [(place, _)] = own.most_common(1)
    remedy = _native_remedy(usage, profile.seconds) or _remedy(profile.nodes.get(node_id), ran)
    message = (
        f"On node {node_name(profile, node_id)}, work waited {duration(usage.queued)} for a core and ran for"
        f" {duration(ran)}. {key} waited most, in {place.phrase}. {remedy}"
    )
    figures = {"seconds": usage.queued, "cpu_seconds": ran, "share": share}
    return Finding(
        "cpu_starved", key, None, place.frame.name, harmless(message), place.line, node_id, figures
    )


def _native_remedy(usage: Usage, seconds: float) -> str:
    share = usage.native / (usage.user + usage.system or 1)
    return (
        f"Native threads used {share:.0%} of the CPU time, so there are more of them than cores: set"
        " `OMP_NUM_THREADS` to each task's `num_cpus`, or cap the pools with `threadpoolctl`."
    ) * (share >= _MOSTLY_NATIVE and usage.native >= _LEAST_NATIVE_CORES * seconds)


def _remedy(node: Node | None, ran: float) -> str:
    fewer = "Run less at once: raise `num_cpus`, cap thread pools, or add nodes."
    stretches = node.usage if node else []
    if limit := _limit_reached(stretches):
        return f"{limit} Raise the limit, or give Ray no more CPUs than that and cap thread pools."
    busy = sum(each.user + each.system + each.interrupts for each in stretches)
    stolen = sum(each.steal for each in stretches)
    whole = busy + stolen + sum(each.idle + each.iowait for each in stretches)
    if not whole:
        return fewer
    load = f"The machine's {stretches[-1].cores:g} cores were {busy / whole:.0%} busy"
    if stolen > 0.2 * whole:
        return f"{load}, and its host took {stolen / whole:.0%}. Move to dedicated cores."
    if busy < 0.75 * whole:
        if any(each.idle + each.iowait < 0.1 * each.cores * each.seconds for each in stretches):
            return f"{load}, and full for part of the window. {fewer}"
        if busy > 0.6 * whole:
            return f"{load}, so the work probably comes in bursts. {fewer}"
        return f"{load}, so look for an affinity mask, or a CPU quota outside the node's container."
    if ran < 0.5 * busy:
        return f"{load}, mostly with work outside this profile."
    return f"{load}. {fewer}"


def _limit_reached(stretches: list[NodeUsage]) -> str:
    """A sentence, if the node's control group ran into its limit. A pod's machine may be idle meanwhile."""
    limited = [each for each in stretches if each.cpu_limit and each.seconds]
    if not limited:
        return ""
    limit, seconds = limited[-1].cpu_limit, sum(each.seconds for each in limited)
    used = sum(each.group_cpu for each in limited) / seconds
    throttled = sum(each.throttled_periods for each in limited) / max(
        sum(each.quota_periods for each in limited), 1
    )
    of_machine = f"{limit:g} of the machine's {limited[-1].cores:g} cores"
    if throttled >= _THROTTLED_SHARE:
        return (
            f"The node has a CPU quota of {of_machine}, and was throttled in {throttled:.0%} of its periods."
        )
    if used >= _FULL_SHARE * limit:
        return f"The node is limited to {of_machine}, and used {used:.1f}."
    return ""
