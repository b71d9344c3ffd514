"""Which nodes a round goes to, when it closes, and what it says when it has seen nothing."""

import asyncio
from functools import partial

import pytest

from coordinator.client.service import decode
from coordinator.report import queries
from coordinator.request.messages import ProfileCluster, ProfileExecutor, ProfileTask
from tests.head.scenes import attempts, causes, samples
from tests.support.simulated.world import JOB, JOB_END


async def test_only_nodes_with_work_get_agents(world):
    task, waiting = world.run("work", 1, ago=5), world.pending("later")
    for request in (
        ProfileCluster(5),
        ProfileCluster(5, job_id=JOB),
        ProfileTask("work", 5),
        ProfileTask(task.id, 5),
    ):
        await world.profile(request)
    for request in (ProfileCluster(1), ProfileTask(waiting, 1)):
        await world.head.dump(request, partial(queries.dump))
    assert {each.node_id for each in world.agents} == {task.node_id}


async def test_a_node_that_gets_work_joins_and_leaves_again(world):
    world.run("work", 0, ago=5)
    profile_id = await world.head.begin(ProfileCluster(1200))
    await asyncio.sleep(5)
    task = world.run("late", 2, seconds=10)
    profile = decode(await world.head.result(profile_id))
    assert 160 < samples(profile, task)[0] < 200 and causes(profile) == ["late_agent"]
    assert world.agent(2).is_dead and not world.agent(0).is_dead


@pytest.mark.parametrize(
    "kind", ["cluster", "job", "vertex", "task", "call", "actor", "worker", "node", "recording"]
)
async def test_the_end_of_the_job_closes_the_round_and_is_no_crash(world, kind):
    actor = world.actor(1)
    task, call = world.run("work", 1, ago=5), world.run("Holder.hold", 1, ago=5, actor=actor)
    targets = {"vertex": "work", "task": task.id, "call": call.id}
    executors = {"actor": actor, "worker": task.work.worker_id, "node": task.node_id}
    request = ProfileCluster(1200, job_id=None if kind == "cluster" else JOB)
    request = ProfileTask(targets[kind], 1200) if kind in targets else request
    request = ProfileExecutor(executors[kind], 1200) if kind in executors else request
    world.after(6, world.end_job)
    begin = world.head.begin_recording if kind == "recording" else world.head.begin
    profile = decode(await world.head.result(await begin(request)))

    assert {each.outcome for each in attempts(profile).values()} == {"job_ended"}
    (problem,) = profile.problems
    assert problem.cause == "job_ended" and problem.message.startswith("The job has ended")
    assert profile.seconds < 8


async def test_a_worker_that_outlasts_its_job_by_a_moment_ended_with_it(world):
    task = world.run("work", ago=5)
    worker = world.gcs.workers[task.work.worker_id]
    worker.job_id = b""  # so that the job's end spares it
    world.after(3, world.end_job)
    world.after(4.5, world.end_worker, task.work.worker_id, JOB_END)
    profile = await world.profile(ProfileCluster(1200, job_id=JOB))
    assert attempts(profile)[task.id].outcome == "job_ended" and profile.seconds < 4.5


async def test_a_crash_just_before_the_end_of_the_job_is_still_a_crash(world):
    crashing, other = world.run("work", ago=5), world.run("work", ago=5)
    world.after(4, world.end_worker, crashing.work.worker_id)
    world.after(4.1, world.end_job)
    profile = await world.profile(ProfileCluster(job_id=JOB))
    assert [attempts(profile)[each.id].outcome for each in (crashing, other)] == ["crashed", "job_ended"]


async def test_work_that_outlives_a_job_is_sampled_to_the_end(world):
    world.gcs.add_job("02000000")
    actor = world.actor(1)
    call, other = world.run("Holder.hold", 1, ago=5, actor=actor), world.run("other", ago=5, job="02000000")
    world.after(3, world.end_job, JOB, [actor])
    own, cluster = await asyncio.gather(
        *(world.profile(ProfileCluster(200, job_id=each)) for each in (JOB, None))
    )
    assert samples(own, call) + samples(cluster, call, other) == [200] * 3


async def test_a_detached_actor_that_rests_does_not_keep_the_round_open(world):
    world.run("work", ago=5)
    world.after(3, world.end_job, JOB, [world.actor(1)])
    profile = await world.profile(ProfileCluster(1200, job_id=JOB))
    assert causes(profile) == ["job_ended"] and profile.seconds < 8


@pytest.mark.parametrize("ended_early", [False, True])
async def test_nothing_was_running_is_not_said_of_a_node_that_was_not_read(world, ended_early):
    world.run("work", 1, ago=5)
    world.start_seconds[world.node_ids[1]] = 25
    profile_id = await world.head.begin(ProfileCluster())
    if ended_early:
        await world.head.end(profile_id)
    profile = decode(await world.head.result(profile_id))
    assert [(each.cause, each.node_id) for each in profile.problems] == [("late_agent", world.node_ids[1])]


async def test_an_empty_profile_counts_the_targets_own_pending_tasks(world):
    actor = world.actor(1)
    for name, count in {"few": 2, "many": 40}.items():
        for _ in range(count):
            world.pending(name)
    world.pending("Holder.hold", actor)
    requests = ProfileTask("few", 1), ProfileExecutor(actor, 1), ProfileCluster(1)
    assert [each.message for request in requests for each in (await world.profile(request)).problems] == [
        "Nothing was running in vertex few. 2 tasks are pending.",
        f"Nothing was running in actor Holder {actor[:8]}. 1 task is pending.",
        "Nothing was running in the cluster. 43 tasks are pending.",
    ]


async def test_each_of_many_named_tasks_is_found_at_once(world):
    for _ in range(37):
        world.add_node()
    finished = [world.run("work", ago=9, seconds=1) for _ in range(300)]
    running = [world.run("work", node % 40, ago=5) for node in range(300)]
    profile = await world.profile(ProfileTask([each.id for each in finished + running], 10))
    assert samples(profile, *running) == [10] * 300
    assert set(causes(profile)) == {"already_ended"} and profile.problems[-1].message.startswith("280 more")
