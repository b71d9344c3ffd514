"""`cpu_starved`: work on a node is ready to run, but has no core."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from coordinator.findings.finding import Finding
from coordinator.findings.survey import Strand, Survey
from coordinator.profile.model import Node, usage_of
from coordinator.profile.places import Place
from coordinator.profile.wording import duration, harmless, node_name
from rayflame_workers.protocol import ON_CPU

_LEAST_SHARE = 1 / 3  # of the time in which the work wanted a core
_LEAST_CORES = 0.4  # missing, on average over the window
_LEAST_SECONDS = 0.25


def find(survey: Survey) -> Iterator[Finding]:
    by_node: dict[str, list[Strand]] = defaultdict(list)
    for (node_id, _), strands in survey.processes.items():
        by_node[node_id] += strands
    for node_id, strands in by_node.items():
        if finding := _judge(survey, node_id, strands):
            yield finding


def _judge(survey: Survey, node_id: str, strands: list[Strand]) -> Finding | None:
    profile = survey.profile
    queued: dict[str, float] = defaultdict(float)
    for activity, _, track in strands:
        queued[activity.key] += track.usage.queued
    if sum(queued.values()) < max(_LEAST_CORES * profile.seconds, _LEAST_SECONDS):
        return None
    usage = usage_of([strand.track for strand in strands])
    ran = usage.user + usage.system
    share = usage.queued / (usage.queued + ran)
    key = max(queued, key=queued.__getitem__)
    places: Counter[Place] = Counter()
    for activity, _, track in strands:
        if activity.key == key:
            for stack, state, _, count, _ in track:
                places[survey.places[stack]] += count if state & ON_CPU else 0
    if share < _LEAST_SHARE or not places:
        return None
    [(place, _)] = places.most_common(1)
    message = (
        f"On node {node_name(profile, node_id)}, work waited {duration(usage.queued)} for a core and ran for"
        f" {duration(ran)}. {key} waited most, in {place.phrase}. {_remedy(profile.nodes.get(node_id), ran)}"
    )
    figures = {"seconds": usage.queued, "cpu_seconds": ran, "share": share}
    return Finding(
        "cpu_starved", key, None, place.frame.name, harmless(message), place.line, node_id, figures
    )


def _remedy(node: Node | None, ran: float) -> str:
    fewer = "Run less at once: raise `num_cpus`, cap thread pools, or add nodes."
    stretches = node.usage if node else []
    busy = sum(each.user + each.system + each.interrupts for each in stretches)
    stolen = sum(each.steal for each in stretches)
    total = busy + stolen + sum(each.idle + each.iowait for each in stretches)
    if not total:
        return fewer
    load = f"The machine's {stretches[-1].cores:g} cores were {busy / total:.0%} busy"
    if stolen > 0.2 * total:
        return f"{load}, and its host took {stolen / total:.0%}. Move to dedicated cores."
    if busy < 0.75 * total:
        if any(each.idle + each.iowait < 0.1 * each.cores * each.seconds for each in stretches):
            return f"{load}, and full for part of the window. {fewer}"
        return f"{load}, so look for a CPU quota or an affinity mask."
    if ran < 0.5 * busy:
        return f"{load}, mostly with work outside this profile."
    return f"{load}. {fewer}"
