"""The words for what a round lacks."""

from __future__ import annotations

from coordinator.head.rounds.nodes import Gap
from coordinator.head.targets.bulk import MOST_LISTED
from coordinator.head.targets.catalog import read_catalog
from coordinator.head.targets.exit_causes import SENTENCES, node_cause
from coordinator.head.targets.plan import Plan
from coordinator.head.targets.unfinished import read_unfinished
from coordinator.profile.model import ProfileData
from rayflame_workers.protocol import Problem, Selection
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import NodeRecord, actor_of, job_of

RECORDS_CUT = Problem(
    "records_cut",
    f"Ray's list of tasks was cut at {MOST_LISTED:,}, so some attempts lack their start time or outcome. "
    "Profile one job or one node.",
)
STOPPED_FOR_ALL = Problem(
    "stopped_early",
    "Several equal requests shared this profile, and someone stopped it for all of them before its window"
    " was over. Ask again for a whole window.",
)
_REMEDIES = {
    "agent_lost": "Its log is with the node's other worker logs.",
    "no_answer": "The node may be overloaded or cut off. An agent that answers no request is replaced.",
    "late_agent": "Ask again: agents stay up for a few seconds.",
    "coordinator_behind": "The node is not at fault. Run fewer rounds at once, or profile one vertex.",
}
_UNREAD = ("denied", "unsupported", "no_attribution")


def on_gap(node: NodeRecord, gap: Gap) -> Problem:
    name = f"{node.node_id[:8]} ({node.hostname})"
    if not node.alive:
        cause = node_cause(node)
        fate = SENTENCES[cause].replace("Its node", f"Node {name}")
        return Problem(cause, f"{fate} Its last samples are missing.", node.node_id)
    if node.is_draining and gap.cause == "refused":
        message = f"Node {name} is being drained, and Ray starts no agent there, so its samples are missing."
        return Problem("node_draining", f"{message} Profile its work once that has moved.", node.node_id)
    if gap.cause == "refused":
        message = f"Ray would start no agent on node {name}: {gap.reason.rstrip('.')}."
        return Problem("agent_lost", f"{message} The node may be shutting down.", node.node_id)
    message = f"Samples are missing from the agent on node {name}: {gap.reason.rstrip('.')}."
    return Problem(gap.cause, f"{message} {_REMEDIES[gap.cause]}", node.node_id)


def on_job_end(job_id: str) -> Problem:
    return Problem("job_ended", f"The job has ended ({job_id}), and Ray has stopped what it still ran.")


def on_emptiness(cluster: Cluster, plan: Plan, profile: ProfileData) -> list[Problem]:
    """Says why a round with no other problem has no work in it. This blocks."""
    is_driver = plan.selection.worker_id or plan.selection.vertex == "(driver)"
    kinds = {vertex.kind for vertex in profile.vertices.values()}
    if kinds - ({"ray"} if is_driver else {"ray", "driver"}) or any(
        p.cause in _UNREAD for p in profile.problems
    ):
        return []
    if unread := [node.node_id for node in profile.nodes.values() if not node.effort.ticks]:
        message = "The window closed before the agent on node {} took a sample. Ask for a longer one."
        return [Problem("late_agent", message.format(node_id[:8]), node_id) for node_id in unread]
    pending, is_exact = _count_pending(cluster, plan.selection)
    count = {0: "No task is", 1: "1 task is"}.get(pending, f"{pending:,} tasks are") + " pending"
    if not is_exact:
        count = f"At least {count}" if pending else "Whether a task is pending is not known"
    subject = "the cluster" if plan.title == "cluster" else plan.title
    where = " in the cluster" if plan.node_id or plan.selection.worker_id else ""
    return [Problem("nothing_running", f"Nothing was running in {subject}. {count}{where}.")]


def _count_pending(cluster: Cluster, selection: Selection) -> tuple[int, bool]:
    """The target's own pending tasks, and whether that is all of them."""
    if selection.actor_id:
        unfinished = read_unfinished(cluster, job_of(selection.actor_id), cluster.jobs(), with_running=False)
        calls = [task for task in unfinished.tasks.values() if actor_of(task.task_id) == selection.actor_id]
        return sum(task.state == "PENDING" for task in calls), not unfinished.unlisted["PENDING"]
    if selection.task_ids:  # each one that is pending has a problem of its own
        return 0, True
    catalog = read_catalog(cluster, selection.job_id)
    if selection.vertex is None:
        return catalog.pending, True
    entries = [entry for entry in catalog.entries.values() if entry.name == selection.vertex]
    return sum(entry.pending for entry in entries), not any(entry.pending_is_cut for entry in entries)
