"""Incidents from their first sign to their end, with the whole head on the simulated cluster."""

import asyncio

import pytest

from coordinator.client.service import decode
from coordinator.request.watching import Range, WatchRequest
from tests.head.scenes import causes
from tests.support.simulated.stepping import FOR_EVER, SOCKET, Job, hang_after
from tests.support.simulated.world import EPOCH, JOB

HOOK = "https://chat.example.com/hooks/T0K3N"


async def watched(world, script):
    """Returns the list that the webhook's posts go to."""
    posts = []

    async def post(url, text):
        posts.append(text)
        return 200

    world.play(script)
    world.head._watcher.notifier._post = post
    await world.head.watch(WatchRequest(notify=HOOK))
    return posts


async def incidents_at(world, moment):
    await asyncio.sleep(moment - world.now)
    return await world.head.incidents()


@pytest.mark.parametrize(
    ("hang", "kind"), [("a_sleep_inside_a_step", "stall"), ("two_ranks_call_each_other", "deadlock")]
)
async def test_a_hang_of_many_ranks_is_one_incident_which_ends_with_it(world, hang, kind):
    posts = await watched(world, hang_after(Job(world, ranks=6), hang, 10, lasting=15))
    (incident,) = await incidents_at(world, 20)
    assert (incident["kind"], incident["job_id"], incident["ended"]) == (kind, JOB, None)
    assert incident["started"] - EPOCH == pytest.approx(10, abs=1)

    profile = decode(await world.head.result(incident["profile_id"]))
    first = profile.findings[0]
    assert (first.message, first.frame.split()[0]) == (incident["message"], "planted")
    assert profile.started - EPOCH < 3 and causes(profile) == []

    (incident,) = await incidents_at(world, 32)
    assert 25 <= incident["ended"] - EPOCH <= 30
    assert [kind in text and incident["id"] in text for text in posts] == [True, True]
    past = decode(await world.head.result((await world.head.look_back(Range(-29.0)))["id"]))
    assert [incident["message"] in each.message for each in past.problems] == [True]


async def test_an_open_incident_outlives_the_head_and_is_not_opened_again(world):
    await watched(world, hang_after(Job(world), "every_rank_on_a_lock", 10, lasting=25))
    (before,) = await incidents_at(world, 20)
    await world.kill_head()
    world.head._watcher.notifier._post = lambda *_: asyncio.sleep(0, 200)
    assert await incidents_at(world, 33) == [before]
    (after,) = await incidents_at(world, 42)
    assert after["id"] == before["id"] and after["ended"] - EPOCH >= 35


async def test_a_lost_worker_and_the_hang_of_its_peers_are_one_incident(world):
    job = Job(world)

    def script():
        yield from job.steps(10)
        yield FOR_EVER, job.everyone(7, "all_reduce", wait=SOCKET)[:-1]

    await watched(world, script())
    world.after(10.5 - world.now, world.end_worker, job.workers[-1])
    (incident,) = await incidents_at(world, 60)
    assert (incident["kind"], incident["ended"]) == ("worker_lost", None)
    assert "rank 3 of `Trainer.train`" in incident["message"] and "process died" in incident["message"]


async def test_a_job_that_ends_or_kills_its_actors_has_lost_nothing(world):
    job = Job(world)
    await watched(world, job.steps(10))
    world.after(10.5 - world.now, world.end_actor, job.actors[0], "RAY_KILL")
    world.after(12 - world.now, world.end_job)
    assert await incidents_at(world, 25) == []


async def test_a_silent_agent_is_no_stall(world):
    await watched(world, Job(world, in_calls=True).steps(FOR_EVER))
    await asyncio.sleep(10)
    world.agent(1).is_frozen = True
    assert await incidents_at(world, 40) == []


async def test_unwatch_ends_what_is_open(world):
    await watched(world, hang_after(Job(world), "every_rank_on_a_lock", 10))
    await asyncio.sleep(20)
    await world.head.unwatch()
    assert [each["ended"] for each in await world.head.incidents()] == [
        pytest.approx(EPOCH + world.now, abs=1)
    ]
