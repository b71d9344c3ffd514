"""The whole head against simulated agents that fail, and under a load of its own."""

import asyncio
import json
import random
from functools import partial

import pytest

from coordinator.client.service import decode
from coordinator.head.rounds import heap
from coordinator.report import queries
from coordinator.request.messages import ProfileCluster, ProfileTask
from tests.head.scenes import attempts, causes, samples
from tests.support.simulated.gcs import task_event
from tests.support.simulated.world import EPOCH


def everywhere(world):
    return [world.run("work", node, ago=5) for node in range(len(world.node_ids))]


def kept_its_agents(world):
    return len(world.agents) == len(world.node_ids) and not any(each.was_killed for each in world.agents)


async def test_a_round_is_whole_and_on_time(world):
    tasks = everywhere(world)
    profile = await world.profile(ProfileCluster())
    assert (samples(profile, *tasks), causes(profile), profile.seconds) == ([100] * 3, [], pytest.approx(5))
    assert world.now < 1 + 5 + 0.1 and profile.is_recording is False


@pytest.mark.parametrize("at", [0.5, 3, 10.9, 11.001])
async def test_a_coordinator_that_stands_still_blames_nobody(world, at):
    tasks = everywhere(world)
    world.after(at, lambda: setattr(world.loop, "now", world.now + 70))
    profile = await world.profile(ProfileCluster(200))
    assert (samples(profile, *tasks), causes(profile)) == ([200] * 3, [])
    assert len(world.agents) == 3 and world.shop.book.counts["expiries"] == 0


async def test_a_coordinator_that_merges_slowly_blames_nobody(world):
    for _ in range(17):
        world.add_node()
    tasks, world.loop.merge_seconds = everywhere(world), 0.5
    profile = await world.profile(ProfileCluster())
    assert (samples(profile, *tasks), causes(profile)) == ([100] * 20, [])
    assert world.now > 30 and len(world.agents) == 20


@pytest.mark.parametrize("at", [4, 19, 20.9])
async def test_one_long_merge_blames_nobody(world, at):
    for _ in range(5):
        world.add_node()
    tasks = everywhere(world)
    world.after(at, lambda: world.loop.run_in_executor(world.shop.merge_thread, world.loop.block, 15))
    profile = await world.profile(ProfileCluster(400))
    assert (samples(profile, *tasks), causes(profile), len(world.agents)) == ([400] * 8, [], 8)


async def test_a_coordinator_that_never_catches_up_says_that_it_is_at_fault(world):
    for _ in range(17):
        world.add_node()
    everywhere(world)
    world.loop.merge_seconds = 1.5
    profile = await world.profile(ProfileCluster())
    assert set(causes(profile)) == {"coordinator_behind"}
    assert {each.outcome for each in attempts(profile).values()} == {"running"}


async def test_one_silent_stream_among_31_rounds_costs_no_other_its_agent(world):
    tasks = everywhere(world)
    ids = await asyncio.gather(*(world.head.begin(ProfileCluster(400 + extra)) for extra in range(31)))
    world.after(4, lambda: world.agent(1).muted_rounds.add(ids[0]))
    first, *others = [decode(await world.head.result(each)) for each in ids]
    assert {(each.cause, each.node_id) for each in first.problems} == {("no_answer", world.node_ids[1])}
    assert all(min(samples(each, *tasks)) > 400 and not each.problems for each in others)
    assert kept_its_agents(world)


@pytest.mark.parametrize(
    ("fault", "cause", "least"), [("die", "agent_lost", 520), ("freeze", "no_answer", 370)]
)
async def test_an_agent_at_fault_is_replaced(world, fault, cause, least):
    tasks = everywhere(world)
    world.after(
        4, lambda: world.agent(1).die() if fault == "die" else setattr(world.agent(1), "is_frozen", True)
    )
    profile = await world.profile(ProfileCluster(600))
    assert [(each.cause, each.node_id) for each in profile.problems] == [(cause, world.node_ids[1])]
    assert samples(profile, tasks[0], tasks[2]) == [600, 600] and samples(profile, tasks[1])[0] >= least
    assert attempts(profile)[tasks[1].id].outcome == "running" and len(world.agents) == 4


async def test_a_frozen_agent_does_not_hold_a_round_past_its_deadline(world):
    tasks = everywhere(world)
    world.after(2, lambda: setattr(world.agent(1), "is_frozen", True))
    profile = await world.profile(ProfileCluster(40))
    assert (samples(profile, *tasks), causes(profile)) == ([40, 0, 40], ["no_answer"])
    assert world.now < 1 + 2 + 5 + 3  # its start, the window, the grace, and Ray's word on the node


async def test_samples_are_not_missing_from_a_node_that_never_gets_the_task(world):
    """While a task has no place, agents stand by on all nodes."""
    task_id = world.pending("follow")
    world.after(3, lambda: [each.die() for each in world.agents])
    world.after(6, lambda: world.run("follow", 0, task_id=task_id))
    profile = await world.profile(ProfileTask(task_id, 200))
    assert [(each.cause, each.node_id) for each in profile.problems] == [("agent_lost", world.node_ids[0])]
    assert profile.samples == pytest.approx(100, abs=1)


async def test_an_agent_that_froze_while_idle_costs_the_next_round_only_time(world):
    tasks = everywhere(world)
    await world.profile(ProfileCluster(1))
    world.agent(1).is_frozen = True
    profile = await world.profile(ProfileCluster())
    assert (samples(profile, *tasks), causes(profile)) == ([100] * 3, [])


async def test_a_recording_outlasts_many_lost_agents(world):
    (task, *_), recording = everywhere(world), await world.head.begin_recording(ProfileCluster(1, 0.5))
    for _ in range(5):
        await asyncio.sleep(40)
        world.agent(0).die()
    await asyncio.sleep(40)
    await world.head.end(recording)
    profile = decode(await world.head.result(recording))
    assert samples(profile, task)[0] * 0.5 > 215 and profile.is_recording


async def test_reading_holds_up_neither_merging_nor_leases(world):
    def slow(profile):
        world.loop.block(35)
        return queries.tree(profile)

    tasks, profile_id = everywhere(world), await world.head.begin(ProfileCluster(1200))
    await asyncio.sleep(5)
    reads = asyncio.gather(*(world.head.query(profile_id, partial(slow)) for _ in range(3)))
    await asyncio.sleep(20)
    assert (await world.head.status(profile_id))["samples"] > 3 * 400 and not reads.done()
    profile = decode(await world.head.result(profile_id))
    assert (samples(profile, *tasks), causes(profile)) == ([1200] * 3, []) and kept_its_agents(world)
    await reads


async def test_a_reader_loses_no_sample_while_a_large_round_is_concluded(world, monkeypatch):
    trims = []
    monkeypatch.setattr(heap, "LARGE_SAMPLES", 0)
    monkeypatch.setattr(heap, "_TRIM", lambda _: trims.append(world.loop.block(1)))
    everywhere(world)
    profile_id, totals = await world.head.begin(ProfileCluster()), []
    while world.now < 10:
        totals.append(json.loads(await world.head.query(profile_id, partial(queries.tree)))["value"])
        await asyncio.sleep(0.2)
    assert (totals, totals[-1], len(trims)) == (sorted(totals), 300, 2)


async def test_no_raylet_is_asked_once_the_window_has_closed(world):
    everywhere(world)
    world.loop.merge_seconds = 0.4
    asking = asyncio.create_task(world.profile(ProfileCluster(10)))
    await asyncio.sleep(1.45)
    world.calls.clear()
    await asking
    assert world.now > 2.5 and not world.calls["GetNodeStats"]


async def test_a_round_goes_on_without_the_gcs(world):
    tasks = everywhere(world)
    world.after(2, setattr, world, "gcs_is_down", True)
    profile = await world.profile(ProfileCluster())
    assert (samples(profile, *tasks), causes(profile)) == ([100] * 3, ["no_records"] * 2)


async def test_a_draining_node_is_sampled_if_its_agent_is_there_and_else_says_why_not(world):
    tasks = everywhere(world)
    await world.profile(ProfileTask(tasks[1].id, 1))
    world.drain(1)
    world.drain(2)
    profile = await world.profile(ProfileCluster())
    assert samples(profile, *tasks) == [100, 100, 0] and len(world.agents) == 3
    assert [(each.cause, each.node_id) for each in profile.problems] == [("node_draining", world.node_ids[2])]


async def test_a_task_on_an_unread_node_is_not_called_pending_because_its_record_lags(world):
    task = world.run("work", 1, ago=5, recorded=False)
    world.gcs.record(task_event(task.id, "work", node_id=task.node_id, SUBMITTED_TO_WORKER=EPOCH))
    world.drain(1)
    assert causes(await world.profile(ProfileTask(task.id, 1))) == ["node_draining"]


@pytest.mark.parametrize("seed", range(20))
async def test_under_seeded_faults_each_node_is_whole_or_named_and_no_other_is_blamed(world, seed):
    rng, hit = random.Random(seed), set()
    world.add_node()
    tasks = everywhere(world)

    def strike(fault, node):
        if fault == "stall":
            world.loop.now += rng.uniform(1, 30)
        elif any(each.node_id == world.node_ids[node] for each in world.agents):
            hit.add(world.node_ids[node])
            if fault == "freeze":
                world.agent(node).is_frozen = True
            else:
                world.agent(node).die() if fault == "die" else world.lose_node(node)

    async def ask(number):
        await asyncio.sleep(rng.uniform(0, 5))
        most = rng.choice([10, 100, 300]) + number
        request = rng.choice(
            [ProfileCluster(most), ProfileTask("work", most), ProfileTask([t.id for t in tasks], most)]
        )
        return most, await world.profile(request)

    for _ in range(3):
        world.after(
            rng.uniform(0, 15), strike, rng.choice(["stall", "freeze", "die", "lose"]), rng.randrange(4)
        )
    for most, profile in await asyncio.gather(*map(ask, range(4))):
        named = {each.node_id for each in profile.problems}
        assert named <= hit
        for task, count in zip(tasks, samples(profile, *tasks), strict=True):
            is_alive = not world.gcs.nodes[task.node_id].state
            assert count == most or (count < most and (task.node_id in named or not is_alive))
    await asyncio.sleep(16)  # for the faults that are still to come
