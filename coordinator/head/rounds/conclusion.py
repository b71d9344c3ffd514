"""The last step of a round: outcomes, indexes, and a problem for everything that is missing."""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, field

from coordinator.head.rounds import outcomes
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.catalog import count_pending
from coordinator.head.targets.exit_causes import SENTENCES, node_cause
from coordinator.head.targets.plan import Plan
from coordinator.head.targets.whereabouts import Watch
from coordinator.profile.merge import Merger
from coordinator.profile.model import Node, ProfileData
from rayflame_workers.protocol import Problem
from rayflame_workers.ray_private.cluster import Cluster, NoAnswer

_REMEDIES = {
    "agent_lost": "Its log is with the node's other worker logs.",
    "no_answer": "The node may be overloaded or cut off. The next request starts a new agent.",
    "late_agent": "Ask again: agents stay up for a few seconds.",
}


@dataclass
class Aftermath:
    """What became of a round's agents."""

    dispatched: set[str] = field(default_factory=set)
    failures: dict[str, tuple[str, str]] = field(default_factory=dict)  # node id -> cause, reason
    silent: set[str] = field(default_factory=set)  # lease keys


async def conclude(
    shop: Workshop, plan: Plan, merger: Merger, watch: Watch, aftermath: Aftermath
) -> ProfileData:
    numbering = shop.numbering
    profile = await shop.in_merge_thread(merger.snapshot().profile)
    vertices = list(profile.vertices.values())
    absent = set().union(*map(numbering.absent, vertices))
    # Samples tell of a task's arrival before Ray's records do.
    for node_id in watch.bystanders(aftermath.failures.keys() - merger.sampled_nodes):
        del aftermath.failures[node_id]
    ended: set[str] = set()
    try:
        # Not in the merge thread, since this waits for Ray's records and other rounds must go on.
        problems = await asyncio.to_thread(_ask_ray, shop.cluster, plan, merger, watch, aftermath, profile)
        ended = await asyncio.to_thread(
            outcomes.ended_subtasks, shop.cluster, absent, plan.covers_whole_vertices
        )
    except NoAnswer as error:
        problems = [Problem("no_records", f"{error}. The outcomes of attempts may be out of date.")]
        problems += [_agent_problem(node_id, "", *failure) for node_id, failure in aftermath.failures.items()]

    def finish() -> ProfileData:
        for problem in problems:
            merger.note(problem)
        profile.problems = merger.problems()
        for vertex in vertices:
            numbering.assign(vertex, ended)
            vertex.subtasks.sort(key=lambda subtask: subtask.index)
        return profile

    return await shop.in_merge_thread(finish)


def _ask_ray(
    cluster: Cluster, plan: Plan, merger: Merger, watch: Watch, aftermath: Aftermath, profile: ProfileData
) -> list[Problem]:
    vertices = list(profile.vertices.values())
    problems = _node_problems(cluster, profile, aftermath)
    if not plan.dump:
        running = frozenset().union(*merger.running.values())
        problems += outcomes.settle_outcomes(cluster, vertices, running, aftermath.silent)
        outcomes.add_finished_siblings(cluster, vertices)
    named = plan.selection.task_ids and {a.task_id for v in vertices for s in v.subtasks for a in s.attempts}
    problems += watch.problems(named)
    is_driver = plan.selection.worker_id or plan.selection.vertex == "(driver)"
    has_work = any(vertex.kind != "ray" and (is_driver or vertex.kind != "driver") for vertex in vertices)
    if not has_work and not merger.has_noted("denied", "unsupported", "no_attribution") and not problems:
        pending = count_pending(cluster, plan.selection.job_id)
        count = {0: "No task is", 1: "1 task is"}.get(pending, f"{pending:,} tasks are")
        problems.append(
            Problem("nothing_running", f"Nothing was running in {_subject(plan)}. {count} pending.")
        )
    return problems


def _subject(plan: Plan) -> str:
    return "the cluster" if plan.title == "cluster" else plan.title


def _node_problems(cluster: Cluster, profile: ProfileData, aftermath: Aftermath) -> list[Problem]:
    # An agent dies with its node, and Ray takes a moment to say so.
    lost = [node_id for node_id, (cause, _) in aftermath.failures.items() if cause != "late_agent"]
    deadline = time.monotonic() + outcomes.SETTLE_SECONDS
    nodes = cluster.nodes()
    while (
        any(nodes[each].alive for each in aftermath.silent.intersection(lost)) and time.monotonic() < deadline
    ):
        time.sleep(0.2)
        nodes = cluster.nodes()
    for node_id in aftermath.dispatched & nodes.keys():
        profile.nodes.get(node_id, Node(node_id)).hostname = nodes[node_id].hostname
    problems = []
    for node_id, failure in aftermath.failures.items():
        node = nodes.get(node_id)
        if node and not node.alive:
            cause = node_cause(node)
            fate = SENTENCES[cause].replace("Its node", f"Node {node_id[:8]} ({node.hostname})")
            problems.append(Problem(cause, f"{fate} Its last samples are missing.", node_id))
        else:
            problems.append(_agent_problem(node_id, node.hostname if node else "", *failure))
    return problems


def _agent_problem(node_id: str, hostname: str, cause: str, reason: str) -> Problem:
    node = f"{node_id[:8]} ({hostname})" if hostname else node_id[:8]
    message = f"Samples are missing from the agent on node {node}: {reason.rstrip('.')}. {_REMEDIES[cause]}"
    return Problem(cause, message, node_id)
