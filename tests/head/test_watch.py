"""The watch's sampling and its past, on the simulated cluster."""

import asyncio
import sqlite3
from unittest import mock

import pytest

from coordinator.head.history.database import Database
from coordinator.request.errors import TargetNotFound
from coordinator.request.messages import ProfileTask
from coordinator.request.watching import Range, WatchRequest
from tests.head.scenes import attempts, causes, look_back, samples
from tests.support.simulated.world import EPOCH, JOB

OTHER_JOB = "02000000"


async def gaps(world):
    drawn = await world.head.timeline(Range(EPOCH + 2), 100)
    return [(gap["cause"], gap["start"] - EPOCH, gap["end"] - EPOCH) for gap in drawn["gaps"]]


def live_agents(world):
    return [world.node_ids.index(each.node_id) for each in world.agents if not each.is_dead]


async def test_a_range_has_its_own_samples_after_the_job_has_ended_and_the_head_was_killed(world):
    first = world.run("load", 1, seconds=10)
    await world.head.watch(WatchRequest())
    await asyncio.sleep(10 - world.now)
    second = world.run("train", 1, seconds=10)
    await asyncio.sleep(14)
    world.end_job()
    await world.kill_head()
    profile = await look_back(world, 6, 16)
    assert (samples(profile, first, second), profile.started - EPOCH, profile.seconds) == ([40, 60], 6, 10)
    assert [each.outcome for each in attempts(profile).values()] == ["ended", "running"]
    assert causes(profile) == []


async def test_agents_come_and_go_with_work_and_an_idle_node_gets_none(world):
    await world.head.watch(WatchRequest())
    await asyncio.sleep(5)
    assert not world.agents
    world.add_node()
    world.gcs.add_job(OTHER_JOB)
    task = world.run("late", 3, seconds=10, job=OTHER_JOB)
    await asyncio.sleep(10)
    assert live_agents(world) == [3]
    await asyncio.sleep(35)
    assert (live_agents(world), len(world.agents)) == ([], 1)
    assert samples(await look_back(world), task)[0] >= 75


async def test_it_resumes_after_a_kill_and_the_time_between_is_a_gap(world):
    task = world.run("work", 1)
    await world.head.watch(WatchRequest(0.05, JOB))
    await asyncio.sleep(10 - world.now)
    await world.kill_head(for_seconds=10)
    await asyncio.sleep(10)
    status, ((cause, start, end),) = await world.head.watch_status(), await gaps(world)
    assert (status["watching"], status["interval"], status["job_id"]) == (True, 0.05, JOB)
    assert cause == "not_watched" and 7 <= start <= 10 and 20 <= end <= 22
    profile = await look_back(world, 2, 28)
    assert causes(profile) == ["not_watched"]
    assert samples(profile, task)[0] * 0.05 == pytest.approx(26 - (end - start), abs=0.1)


async def test_after_unwatch_a_new_head_does_not_watch_and_the_past_stays(world):
    task = world.run("work", 1)
    await world.head.watch(WatchRequest())
    await asyncio.sleep(5)
    await world.head.unwatch()
    await world.kill_head()
    await asyncio.sleep(5)
    assert not (await world.head.watch_status())["watching"] and not live_agents(world)
    assert samples(await look_back(world, 0), task) == [pytest.approx(50, abs=1)]


async def test_a_second_watch_changes_nothing_and_a_request_shares_the_agent(world):
    task = world.run("work", 1, ago=5)
    first = await world.head.watch(WatchRequest(notify="http://127.0.0.1:9/hook"))
    await asyncio.sleep(3)
    second = await world.head.watch(WatchRequest())
    assert (second["since"], second["notifies"]) == (first["since"], True)
    assert samples(await world.profile(ProfileTask(task.id, 40)), task) == [40]
    assert (len(world.agents), await gaps(world)) == (1, [])


@pytest.mark.parametrize(("fault", "cause"), [("is_dead", "agent_lost"), ("is_frozen", "no_answer")])
async def test_a_node_that_is_not_heard_has_a_gap_and_the_others_have_none(world, fault, cause):
    tasks = [world.run("work", node) for node in (1, 2)]
    await world.head.watch(WatchRequest())
    await asyncio.sleep(5)
    setattr(world.agent(2), fault, True)
    await asyncio.sleep(25)
    profile = await look_back(world, 2, 28)
    missing = sum(end - start for _, start, end in await gaps(world))
    assert {(each.cause, each.node_id) for each in profile.problems} == {(cause, world.node_ids[2])}
    assert samples(profile, *tasks) == [260, pytest.approx(260 - 10 * missing, abs=2)]


async def test_a_full_disk_stops_the_storing_says_so_and_stops_nothing_else(world):
    task = world.run("work", 1, ago=5)
    await world.head.watch(WatchRequest())
    await asyncio.sleep(5)
    real_open = Database._open

    def open_without_room(database, path):
        link = real_open(database, path)
        link.execute("PRAGMA max_page_count = 1")
        return link

    with mock.patch.object(Database, "_open", open_without_room):
        await asyncio.sleep(50)
        (problem,) = (await world.head.watch_status())["problems"]
        assert problem["cause"] == "not_saved" and "disk is full" in problem["message"]
        assert samples(await world.profile(ProfileTask(task.id, 20)), task) == [20]
        assert "not_saved" in causes(await look_back(world))
    await asyncio.sleep(12)
    assert (await world.head.watch_status())["problems"] == []
    assert samples(await look_back(world, 58, 66), task) == [80]


async def test_a_damaged_stretch_is_a_gap_and_a_damaged_file_is_set_aside(world):
    task, path = world.run("work", 1), world.head._watcher._keeper.store.database.path
    await world.head.watch(WatchRequest())
    await asyncio.sleep(10)
    link = sqlite3.connect(path, isolation_level=None)
    link.execute("UPDATE stretches SET body = x'00' WHERE start <= ?1 AND end > ?1", [EPOCH + 5])
    link.close()
    assert causes(await look_back(world)) == ["damaged"]
    path.write_bytes(b"not a database" * 1000)
    await asyncio.sleep(20)
    assert [each["cause"] for each in (await world.head.watch_status())["problems"]] == ["damaged"]
    assert path.with_suffix(".damaged").exists() and samples(await look_back(world, 22, 26), task) == [40]


async def test_a_target_is_found_by_any_of_its_names_with_what_it_waited_for(world):
    world.gcs.add_job(OTHER_JOB)
    actor = world.actor(1, "Store")
    call, outer = world.run("Store.get", 1, actor=actor), world.run("outer", 2)
    other = world.run("other", 2, job=OTHER_JOB)
    outer.waits_for = [call.id]
    await world.head.watch(WatchRequest())
    await asyncio.sleep(5)
    expected = {
        None: {call, outer, other},
        OTHER_JOB: {other},
        "OUTER": {outer, call},
        f"outer@{JOB}": {outer, call},
        actor[:12]: {call},
        (call.id, other.id): {call, other},
        world.node_ids[2]: {outer, other},
    }
    for target, tasks in expected.items():
        assert attempts(await look_back(world, target=target)).keys() == {task.id for task in tasks}, target
    with pytest.raises(TargetNotFound, match=r"no samples of 'outr'.*'outer'"):
        await look_back(world, target="outr")


async def test_a_range_without_samples_says_what_there_is(world):
    await asyncio.sleep(60)
    with pytest.raises(TargetNotFound, match="Turn it on"):
        await look_back(world)
    world.run("work", 1)
    await world.head.watch(WatchRequest())
    await asyncio.sleep(5)
    with pytest.raises(TargetNotFound, match="The store has what it saw from 2023-11-14 22:14:2"):
        await look_back(world, 1, 30)
    with pytest.raises(ValueError, match="since lies in the future"):
        await look_back(world, 1000)


async def test_clusters_that_share_a_folder_are_not_mixed(world):
    world.run("earlier", 1, seconds=6)
    await world.head.watch(WatchRequest())
    await asyncio.sleep(8)
    world.session = "second"
    await world.kill_head()
    world.run("later", 1)
    await asyncio.sleep(8)
    for since, until, vertex in ((2, 14, "later"), (2, 6, "earlier")):
        profile = await look_back(world, since, until)
        assert list(profile.vertices) == [vertex] and "other_cluster" in causes(profile)


@pytest.mark.parametrize("jump", [-3600, 3600])
async def test_it_follows_the_heads_clock_when_that_is_set(world, jump):
    task = world.run("work", 1)
    await world.head.watch(WatchRequest())
    await asyncio.sleep(10)
    world.epoch += jump
    await asyncio.sleep(12)
    profile = await look_back(world, jump + 15, jump + 20)
    assert (samples(profile, task), causes(profile)) == ([50], [])
    assert await world.head.incidents() == []
