"""Which of a profile's workers died while they were sampled. The call that was cut off may have no sample."""

from __future__ import annotations

from coordinator.head.targets.bulk import Bulk
from coordinator.head.targets.exit_causes import explain_exit
from coordinator.profile.gauges import LAST
from coordinator.profile.memory import DEADLY, Death
from coordinator.profile.model import ProfileData
from rayflame_workers.gauges import ENDED
from rayflame_workers.ray_private.cluster import Cluster

_MOST_ASKED = 64  # of the workers that ended, those that had most memory


def deaths_in(profile: ProfileData, cluster: Cluster, bulk: Bulk) -> list[Death]:
    """This blocks."""
    gauges = profile.gauges
    ended = sorted(gauges.numbers(ENDED), key=lambda at: -gauges.points_of(at)[-1, LAST])[:_MOST_ASKED]
    workers = bulk.workers({gauges.gauges[at].label for at in ended}) if ended else {}
    odd = [each for each in workers.values() if each.exit_type and not each.exit_type.startswith("INTENDED")]
    nodes, jobs = (cluster.nodes(), cluster.jobs()) if odd else ({}, {})
    causes = [
        explain_exit(None, each, None, nodes.get(each.node_id), jobs.get(each.job_id)).cause for each in odd
    ]
    return [
        Death(each.node_id, each.pid, cause)
        for each, cause in zip(odd, causes, strict=True)
        if cause in DEADLY
    ]
