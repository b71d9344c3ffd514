"""How attempts ended, and how long they and their siblings ran: the same answer at every size."""

import asyncio
from collections import Counter

import pytest

from coordinator.head.rounds import logbook
from coordinator.head.targets import bulk
from coordinator.request.messages import ProfileCluster, ProfileExecutor, ProfileTask
from tests.head.scenes import attempts, causes
from tests.support.simulated.world import EPOCH, JOB


def outcomes(profile):
    return Counter(each.outcome for each in attempts(profile).values())


@pytest.mark.parametrize("size", [8, 300, 5000])
async def test_a_straggler_is_named_at_every_size(world, size):
    """Only its start time gives it away: within the window, it is like the others."""
    for _ in range(size // 2):
        world.run("shard", ago=60, seconds=10)
    others = [world.run("shard", number % 3, ago=2) for number in range(size // 2 - 1)]
    straggler = world.run("shard", 1, ago=300)
    profile = await world.profile(ProfileCluster(6, 0.5))

    vertex = profile.vertices["shard"]
    (finding,) = [each for each in profile.findings if each.kind == "straggler"]
    assert next(each.task_id for each in vertex.subtasks if each.index == finding.subtask) == straggler.id
    assert vertex.finished_seconds == pytest.approx([10] * (size // 2), abs=1e-3)
    assert [attempts(profile)[each.id].started for each in others] == pytest.approx(
        [EPOCH - 2] * len(others), abs=0.01
    )
    assert not profile.problems and world.calls["GetTaskEvents"] < 170


async def test_the_long_lists_are_read_before_the_window_closes(world):
    for number in range(1400):
        world.run("shard", number % 3, ago=60, seconds=10 if number > 300 else None)
    asking = asyncio.create_task(world.profile(ProfileCluster(10, 0.5)))
    await asyncio.sleep(5.9)
    world.calls.clear()
    assert all(each.started for each in attempts(await asking).values())
    assert world.calls["GetTaskEvents"] == 0


@pytest.mark.parametrize("own_names", [False, True])
async def test_no_number_of_other_tasks_hides_a_vertexs_finished_siblings(world, monkeypatch, own_names):
    monkeypatch.setattr(logbook, "RECENT_TASKS", 50)
    for name, count in {"shard": 7, "chatter": 200}.items():
        for _ in range(count):
            world.run(name, ago=60, seconds=10)
    task = world.run("shard", ago=300)
    task.work = task.work._replace(task_name="shard of Monday" if own_names else "shard")
    profile = await world.profile(ProfileTask(task.id, 10))
    assert len(profile.vertices["shard"].finished_seconds) == 7 and not profile.problems


async def test_a_list_that_is_too_long_becomes_a_problem(world, monkeypatch):
    for module in (bulk, logbook):
        monkeypatch.setattr(module, "MOST_LISTED", 20)
    for _ in range(300):
        world.run("shard", ago=5)
    assert causes(await world.profile(ProfileCluster(1))) == ["records_cut"]


@pytest.mark.parametrize("size", [3, 300])
async def test_each_of_any_number_of_killed_actors_is_explained(world, size):
    actors = [world.actor(number % 3) for number in range(size)]
    for number, actor in enumerate(actors):
        world.run("Holder.hold", number % 3, ago=5, actor=actor)
        world.after(2.8, world.end_actor, actor, "RAY_KILL", ("SYSTEM_ERROR", ""))
    assert outcomes(await world.profile(ProfileCluster(4, 0.5))) == {"killed": size}


@pytest.mark.parametrize("size", [3, 300])
async def test_the_indexes_of_any_number_of_ended_subtasks_are_free_again(world, size):
    actors = [world.actor(0) for _ in range(size)]
    for actor in actors:
        world.run("Holder.hold", ago=5, actor=actor)
    await world.profile(ProfileCluster(1))
    for actor in actors:
        world.end_actor(actor, "RAY_KILL")
        world.run("Holder.hold", actor=world.actor(0))
    profile = await world.profile(ProfileCluster(1))
    assert [each.index for each in profile.vertices["Holder.hold"].subtasks] == list(range(size))


def calls_without_records(world, actor, last_seconds):
    for number in range(40):
        seconds = 0.05 if number < 39 else last_seconds
        world.run("Holder.add", ago=-1.01 - number * 0.05, seconds=seconds, actor=actor, recorded=False)
    world.run("other", ago=5)


@pytest.mark.parametrize("reason", ["REF_DELETED", "OUT_OF_SCOPE", "RAY_KILL"])
async def test_calls_that_were_over_are_not_killed_with_their_actor(world, reason):
    actor = world.actor(0)
    calls_without_records(world, actor, 0.05)
    world.after(3.05, world.end_actor, actor, reason)
    profile = await world.profile(ProfileCluster(job_id=JOB))
    assert (outcomes(profile), causes(profile)) == ({"unknown": 40, "running": 1}, [])


@pytest.mark.parametrize(("last_seconds", "crashed"), [(None, 1), (0.05, 0)])
async def test_a_crash_is_reported_and_laid_only_on_a_call_that_it_cut_off(world, last_seconds, crashed):
    actor = world.actor(0)
    calls_without_records(world, actor, last_seconds)
    world.after(5.5, world.end_actor, actor, "WORKER_DIED", ("SYSTEM_ERROR", "connection error code 2"))
    profile = await world.profile(ProfileExecutor(world.node_ids[0]))
    assert outcomes(profile) == Counter(unknown=40 - crashed, crashed=crashed, running=1)
    assert causes(profile) == ["crashed"]
