"""Which of a profile's workers died while they were sampled. The call that was cut off may have no sample.

An agent reports each worker that it finds gone. But Ray's memory monitor kills the newest workers first, and
so often the agent along with the worker that grew. Then only Ray's records tell.
"""

from __future__ import annotations

from collections.abc import Collection

from coordinator.head.targets.bulk import Bulk
from coordinator.head.targets.exit_causes import explain_exit
from coordinator.profile.gauges import LAST, SLOT
from coordinator.profile.memory import DEADLY, Death, Scales
from coordinator.profile.model import ProfileData
from rayflame_workers.gauges import ENDED
from rayflame_workers.protocol import SLOT_SECONDS
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import WorkerRecord

_MOST_ASKED = 64  # of the workers that ended, those that had most memory
_MOST_UNSEEN_SECONDS = 10.0  # older samples say little about a death


def deaths_in(profile: ProfileData, cluster: Cluster, bulk: Bulk, unheard: Collection[str]) -> list[Death]:
    """`unheard` are the nodes whose agent was lost. This blocks."""
    gauges = profile.gauges
    gone = sorted(gauges.numbers(ENDED), key=lambda at: -gauges.points_of(at)[-1, LAST])[:_MOST_ASKED]
    reported = bulk.workers({gauges.gauges[at].label for at in gone}).values()
    unseen = _ended_unseen(profile, cluster, unheard) | dict.fromkeys(reported, 0.0)
    odd = [each for each in unseen if each.exit_type and not each.exit_type.startswith("INTENDED")]
    nodes, jobs = (cluster.nodes(), cluster.jobs()) if odd else ({}, {})
    deaths = []
    for worker in odd:
        cause = explain_exit(None, worker, None, nodes.get(worker.node_id), jobs.get(worker.job_id)).cause
        if cause in DEADLY:
            deaths.append(Death(worker.node_id, worker.pid, cause, unseen[worker]))
    return deaths


def _ended_unseen(
    profile: ProfileData, cluster: Cluster, unheard: Collection[str]
) -> dict[WorkerRecord, float]:
    """With the seconds from each one's last reading to its end."""
    numbers = Scales(profile.gauges, profile.bucket_seconds).numbers if unheard else {}
    found = {}
    for worker in cluster.workers(with_dead=True) if numbers else ():
        number = numbers.get((worker.node_id, worker.pid))
        if worker.node_id in unheard and worker.ended and number is not None:
            read = int(profile.gauges.points_of(number)[-1, SLOT]) * SLOT_SECONDS
            ended, latest = worker.ended - profile.started, read + profile.bucket_seconds
            if read - 1 <= ended <= min(profile.seconds + 1, latest + _MOST_UNSEEN_SECONDS):
                found[worker] = max(ended - latest, 0.0)
    return found
