"""What is said of targets that have ended and of rounds that are shared, and how actors are numbered."""

import asyncio

import pytest

from coordinator.client.service import decode
from coordinator.request.errors import TargetNotFound
from coordinator.request.messages import ProfileTask
from rayflame_workers.ray_private.records import creation_task_of
from tests.head.scenes import causes
from tests.support.simulated.gcs import task_event
from tests.support.simulated.world import EPOCH, JOB

OTHER_JOB = "02000000"


@pytest.fixture(autouse=True)
def no_patience(monkeypatch):
    """The search for a new name waits by the real clock."""
    monkeypatch.setattr("coordinator.head.targets.finder.patiently.__kwdefaults__", {"seconds": 0})


async def test_a_vertex_of_a_job_that_has_ended_says_so_and_offers_none_of_rays_actors(world):
    world.gcs.add_job(OTHER_JOB)
    world.run("work", ago=5)
    world.run("_StatsActor.get", ago=5, actor=world.actor(0, "_StatsActor", OTHER_JOB))
    world.run("other", ago=5, job=OTHER_JOB)
    world.end_job()
    await asyncio.sleep(2)
    for typed in ("work", " WORK", f"work@{JOB}", f"unrecorded@{JOB}"):
        with pytest.raises(TargetNotFound, match=rf"^The job has ended \({JOB}\)"):
            await world.head.begin(ProfileTask(typed))
    with pytest.raises(TargetNotFound, match=r"The nearest names are 'other'\.$"):
        await world.head.begin(ProfileTask(f"work@{OTHER_JOB}"))


async def test_the_process_of_a_link_says_how_it_ended(world):
    task = world.run("work", ago=5)
    assert await world.head.find_process(task.work.pid, task.node_id) == task.work.worker_id
    world.end_worker(task.work.worker_id)
    with pytest.raises(TargetNotFound, match=r"has ended, so it cannot be sampled\. Its worker process died"):
        await world.head.find_process(task.work.pid, task.node_id)


@pytest.mark.parametrize(("if_alone", "problems"), [(True, []), (False, ["stopped_early"])])
async def test_those_who_share_a_round_are_told_and_keep_it_when_one_leaves(world, if_alone, problems):
    world.run("work", ago=5)
    first, second = [await world.head.begin(ProfileTask("work", 200)) for _ in range(2)]
    await asyncio.sleep(4)
    assert (second, (await world.head.status(first))["requests"]) == (first, 2)
    await world.head.end(first, if_alone)
    profile = decode(await world.head.result(second))
    assert (causes(profile), profile.seconds > 9) == (problems, if_alone)


@pytest.mark.parametrize("count", [4, 300])
@pytest.mark.parametrize("is_dump", [False, True])
async def test_actors_are_numbered_as_they_were_created(world, count, is_dump):
    actors = [world.actor(1) for _ in range(count)]
    created = actors[1::2] + actors[::2]
    for place, actor in enumerate(created):
        times = {"PENDING_ARGS_AVAIL": EPOCH - 900 + place, "FINISHED": EPOCH - 9}
        world.gcs.record(task_event(creation_task_of(actor), "Holder.__init__", **times))
        world.run("Holder.hold", 1, ago=5 + place / count, actor=actor)
    request = ProfileTask("Holder.hold", 5)
    profile = await (world.head.dump(request, lambda taken: taken) if is_dump else world.profile(request))
    assert [each.actor_id for each in profile.vertices["Holder.hold"].subtasks] == created
