"""Incidents from their first sign to their end, with the whole head on the simulated cluster."""

import asyncio
import re

import pytest

from coordinator.client.service import decode
from coordinator.request.watching import WatchRequest
from rayflame_workers.gauges import KEPT, MEMORY, Gauge, new_numbers
from rayflame_workers.protocol import SLOT_SECONDS, trace_key
from tests.head.scenes import causes, look_back
from tests.support.profiles import node_usage
from tests.support.simulated.stepping import FOR_EVER, SOCKET, Job, hang_after
from tests.support.simulated.world import EPOCH, JOB

HOOK = "https://chat.example.com/hooks/T0K3N"
OTHER_JOB = "02000000"
GB = 10**9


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
    past = await look_back(world)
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


def with_memory(world, job, size_at, others=0):
    """The last rank's memory follows `size_at(seconds)`, on a node of 8 GB with `others` in other use."""
    work, keeps = job.works[-1], trace_key(job.doing(-1, 4, "forward").trace)

    def amend(batch, since, until):
        usage = node_usage(until, until - since, memory_used=GB, memory_total=8 * GB)
        is_alive = world.gcs.workers[work.worker_id].is_alive
        if batch.node_id != world.node_ids[job.nodes[-1]] or keeps not in batch.stack_keys or not is_alive:
            return batch._replace(usage=usage)
        points, steps = new_numbers(), new_numbers()
        for slot in range(round(since / SLOT_SECONDS), round(until / SLOT_SECONDS)):
            low, high = (size_at(world.now - until + at * SLOT_SECONDS) // 1024 for at in (slot, slot + 1))
            points.extend((0, slot, low, high, high))
            steps.extend((0, slot, batch.stack_keys.index(keeps) // len(keeps), KEPT, low, high - low))
        return batch._replace(
            usage=usage._replace(memory_used=others + size_at(world.now)),
            gauges=[Gauge(MEMORY, work.pid, work.pid, job_id=job.job)],
            points=points.tobytes(),
            steps=steps.tobytes(),
        )

    world.amend = amend


def leak(seconds):
    return int(GB + 0.1 * GB * seconds)


async def test_a_leak_is_told_before_the_kill_which_is_the_same_incident(world):
    job = Job(world)
    with_memory(world, job, leak, others=3 * GB)
    posts = await watched(world, job.steps(30))
    (warning,) = await incidents_at(world, 29)
    assert warning["kind"] == "memory"
    assert re.search(r"rank 3 .* grows by 95.4 MiB a second.*`forward`.* it is full", warning["message"])

    await asyncio.sleep(1)
    world.end_worker(job.workers[-1], ("NODE_OUT_OF_MEMORY", "It was killed."))
    (kill,) = await incidents_at(world, 40)
    assert (kill["id"], kill["kind"], kill["ended"]) == (warning["id"], "worker_lost", None)
    assert re.search("rank 3 .* killed by Ray for lack of memory .* after growing by", kill["message"])
    assert len(posts) == 2


async def test_growth_with_room_to_spare_is_no_incident_and_is_in_its_own_jobs_past_only(world):
    job = Job(world)
    world.gcs.add_job(OTHER_JOB)
    world.run("other", job.nodes[-1], job=OTHER_JOB)
    with_memory(world, job, leak)
    await watched(world, job.steps(FOR_EVER))
    assert await incidents_at(world, 20) == []
    own, other = [await look_back(world, target=each) for each in (JOB, OTHER_JOB)]
    assert "memory_growth" in [each.kind for each in own.findings]
    assert (len(own.gauges.gauges), len(other.gauges.gauges)) == (1, 0)


async def test_a_crash_that_ends_the_job_is_still_told(world):
    job = Job(world, in_calls=True)
    await watched(world, job.steps(10))
    world.after(10 - world.now, world.end_worker, job.workers[0])
    world.after(10.2 - world.now, world.end_job)
    (incident,) = await incidents_at(world, 50)
    assert (incident["kind"], "rank 0" in incident["message"]) == ("worker_lost", True)
    assert incident["ended"] and decode(await world.head.result(incident["profile_id"])).samples > 300


async def test_a_lost_node_is_one_incident(world):
    job = Job(world, ranks=6)
    await watched(world, job.steps(FOR_EVER))
    world.after(10 - world.now, world.lose_node, 1)
    (incident,) = await incidents_at(world, 25)
    assert (incident["kind"], "node" in incident["message"].partition("is lost.")[2]) == ("worker_lost", True)
