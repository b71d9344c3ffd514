"""A request for one piece of work follows its waits."""

import asyncio
from functools import partial
from itertools import pairwise

import pytest

from coordinator.request.messages import FlinkKey, ProfileExecutor, ProfileTask
from tests.head.scenes import attempts, causes, samples
from tests.support.simulated.world import JOB


async def dump(world, request):
    return await world.head.dump(request, partial(lambda profile: profile))


def cycle(world, nodes):
    """A task waits for a call, which waits for another, which waits for one queued behind the first."""
    while len(world.node_ids) < nodes:
        world.add_node()
    scheduler, registry = world.actor(1, "Scheduler"), world.actor(2, "Registry")
    main = world.run("main", 0, ago=5)
    assign = world.run("Scheduler.assign", 1, ago=5, actor=scheduler)
    lookup = world.run("Registry.lookup", 2, ago=5, actor=registry)
    main.waits_for, assign.waits_for = [assign.id], [lookup.id]
    lookup.waits_for = [world.pending("Scheduler.load", scheduler)]
    for node in range(nodes):
        world.run("unrelated", node, ago=5)
    return main, assign, lookup


async def test_a_task_that_waits_for_nothing_is_sampled_alone(world):
    task = world.run("work", ago=5)
    world.run("work", ago=5), world.run("work", 1, ago=5)
    profile = await world.profile(ProfileTask(task.id))
    assert (list(attempts(profile)), profile.samples, profile.asked, causes(profile)) == (
        [task.id],
        100,
        [task.id],
        [],
    )
    assert [request.selection.task_ids for agent in world.agents for request in agent.requests] == [
        (task.id,)
    ]


@pytest.mark.parametrize("nodes", [3, 40])
@pytest.mark.parametrize("kind", ["task", "vertex"])
async def test_waits_are_followed_across_nodes_and_to_nothing_else(world, kind, nodes):
    main, *others = cycle(world, nodes)
    profile = await world.profile(ProfileTask(main.id if kind == "task" else "main", 300))
    assert set(attempts(profile)) == {each.id for each in (main, *others)} and profile.asked == [main.id]
    assert samples(profile, main) == [300] and min(samples(profile, *others)) > (260 if nodes == 3 else 230)
    assert kind == "vertex" or (causes(profile), len(world.agents)) == (["late_agent"] * 2, 3)
    assert {each.outcome for each in attempts(profile).values()} == {"running"}


@pytest.mark.parametrize("nodes", [3, 40])
async def test_a_dump_looks_again_until_a_cycle_is_whole(world, nodes):
    main, assign, lookup = cycle(world, nodes)
    of_task = await dump(world, ProfileTask(main.id, 1))
    of_actor = await dump(world, ProfileExecutor(lookup.work.actor_id, 1))
    assert (samples(of_task, main, assign, lookup), of_task.samples, causes(of_task)) == ([1, 1, 1], 3, [])
    assert (set(attempts(of_actor)), of_actor.asked) == ({assign.id, lookup.id}, [lookup.work.actor_id])


async def test_a_dump_says_where_it_stops_following(world):
    for _ in range(37):
        world.add_node()
    chain = [world.run("link", node, ago=5) for node in range(12)]
    for task, following in pairwise(chain):
        task.waits_for = [following.id]
    assert causes(await dump(world, ProfileTask(chain[0].id, 1))) == ["waits_cut"]


async def test_tasks_that_are_over_before_their_waiter_reports_are_kept(world):
    """The other node's batches come first, and each holds tasks that have ended."""
    main = world.run("main", 0, ago=5)
    world.run("unrelated", 1, ago=5)
    main.waits_for = [world.pending("step")]
    asking = asyncio.create_task(world.profile(ProfileTask(main.id, 200)))
    await asyncio.sleep(5.4)
    steps = [world.run("step", 1, ago=-0.2 * number, seconds=0.2) for number in range(5)]
    world.after(1.5, setattr, main, "waits_for", [each.id for each in steps])
    profile = await asking
    assert samples(profile, *steps) == [4] * 5 and set(profile.vertices) == {"main", "step"}


async def test_mixed_mode_pauses_nothing_but_its_target(world):
    main, *_ = cycle(world, 3)
    assert list(attempts(await world.profile(ProfileTask(main.id, native=True)))) == [main.id]


async def test_flinks_tree_holds_only_its_vertex(world):
    cycle(world, 3)
    await world.profile(ProfileTask("main"))
    tree = await world.head.flink(FlinkKey(JOB, "main"), "full", False)
    assert b"main (job.py" in tree and b"Scheduler" not in tree
