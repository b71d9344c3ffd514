"""Workers that die between two samples of their calls, with and without their node's agent."""

import pytest

from coordinator.request.messages import ProfileCluster
from rayflame_workers.gauges import ENDED, MEMORY, Gauge
from rayflame_workers.protocol import SLOT_SECONDS
from rayflame_workers.sampling.levels import pack_levels
from tests.support.levels import series
from tests.support.simulated.world import CRASH

OUT_OF_MEMORY = ("NODE_OUT_OF_MEMORY", "The node is running low on memory.")
ON_PURPOSE = ("INTENDED_USER_EXIT", "The actor has exited.")


def measure_memory(world, task, sees_the_end):
    """As an agent does, for one worker."""
    work = task.work

    def amend(batch, since, until):
        is_alive = world.gcs.workers[work.worker_id].is_alive
        if batch.node_id != task.node_id or not (is_alive or sees_the_end):
            return batch
        gauge = Gauge(
            MEMORY if is_alive else ENDED, work.pid, work.pid, label=work.worker_id * (not is_alive)
        )
        own = series(gauge, [2**20] * round((until - since) / SLOT_SECONDS), since)
        points, steps = pack_levels([own], id)
        return batch._replace(gauges=[gauge], points=points, steps=steps)

    world.amend = amend


@pytest.mark.parametrize("loses_agent", [False, True])
@pytest.mark.parametrize(
    ("how", "causes"), [(OUT_OF_MEMORY, ["out_of_memory"]), (CRASH, ["crashed"]), (ON_PURPOSE, [])]
)
async def test_a_death_leads_although_every_sampled_call_has_finished(world, how, causes, loses_agent):
    world.run("Other.run", 1, ago=5)
    task = world.run("Holder.step", 1, ago=5, seconds=9, actor=world.actor(1))
    measure_memory(world, task, sees_the_end=not loses_agent)
    world.after(6.5, world.end_worker, task.work.worker_id, how)
    if loses_agent:
        world.after(6.5, lambda: world.agent(1).die())

    profile = await world.profile(ProfileCluster(200))

    assert [each.cause for each in profile.deaths] == causes
    assert profile.vertices["Holder.step"].subtasks[0].attempts[0].outcome == "finished"
    leading = [each.vertex for each in profile.findings[:1] if each.kind == "died"]
    assert leading == ["Holder.step"] * len(causes)
    assert all((each.unseen > 1) == loses_agent for each in profile.deaths)
