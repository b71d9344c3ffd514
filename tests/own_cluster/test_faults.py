"""Faults in the middle of a round. Each call still returns, with what had arrived and the right cause."""

import asyncio
import os
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
import ray

import coordinator
from coordinator.client.service import decode
from coordinator.remote.calls import CoordinatorCalls
from coordinator.report import queries
from tests.support.clusters import add_node, assert_nothing_pending, local_cluster, on, stats
from tests.support.faults import drain, is_gone, kill_actor, own_actors, own_process, state
from tests.support.http import Client
from tests.support.jobs import rest, wait_for


@pytest.fixture(scope="module")
def cluster():
    with local_cluster() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def http(cluster):
    """After each fault the next request works, at the same address, and nothing stays pending."""
    client = Client(coordinator.start(port=0).url)
    yield client
    assert client.finished(client.start(max=1))["state"] == "done"
    assert_nothing_pending()


@ray.remote(max_retries=0)
def work(gate):
    rest(gate)
    return ray.get_runtime_context().get_task_id()


def start_work(gate, *nodes):
    refs = [work.options(**on(node)).remote(gate) for node in nodes]
    gate.wait_for_arrivals(len(refs))
    return refs


def so_far(profile_id):
    saved = coordinator.start()._ask(
        CoordinatorCalls.query, profile_id, partial(queries.export, format="rayflame")
    )
    return decode(saved)


def ended(http, profile_id):
    http.request("DELETE", f"api/profiles/{profile_id}")
    return coordinator.start()._result(profile_id)


def profile_through(fault, http, target, until=lambda: True):
    """Calls `fault` with each task's attempt once all have samples. The round goes on for a batch more."""
    profile_id = http.start(task_id=[ref.hex() for ref in target], max=6000)

    def attempts(profile):
        found = {a.task_id: a for v in profile.vertices.values() for s in v.subtasks for a in s.attempts}
        return [found.get(ref.task_id().hex()) for ref in target]

    before = wait_for(lambda: all(found := attempts(so_far(profile_id))) and found)
    fault(*before)
    survivor = attempts(so_far(profile_id))[0].samples
    wait_for(lambda: attempts(so_far(profile_id))[0].samples > survivor + 40 and until())
    profile = ended(http, profile_id)
    assert all(
        late.samples >= early.samples > 0 for early, late in zip(before, attempts(profile), strict=True)
    )
    return profile, attempts(profile)


def causes(profile):
    return {problem.cause for problem in profile.problems}


def assert_unharmed(gate, refs):
    """With no retries allowed, a result shows that the first attempt lived."""
    gate.open()
    assert ray.get(refs) == [ref.task_id().hex() for ref in refs]


def test_workers_killed_and_tasks_cancelled(http, gate):
    @ray.remote
    class Holder:
        def hold(self, gate):
            rest(gate)

    @ray.remote
    class Poller:
        async def poll(self):
            while True:
                time.sleep(0.05)
                await asyncio.sleep(0)

    holder, poller = Holder.remote(), Poller.remote()
    calls = [holder.hold.remote(gate), poller.poll.remote()]
    refs = start_work(gate, 0, 1, 1, 1)

    def fault(_, killed, *__):
        os.kill(killed.pid, signal.SIGKILL)
        ray.cancel(refs[2])
        ray.cancel(refs[3], force=True)
        ray.kill(holder)
        ray.cancel(calls[1])

    profile, attempts = profile_through(fault, http, [*refs, *calls])

    outcomes = [each.outcome for each in attempts]
    assert outcomes == ["running", "crashed", "cancelled", "cancelled", "killed", "cancelled"]
    assert attempts[1].diagnostics["exit_type"] == "SYSTEM_ERROR" and attempts[1].diagnostics["exit_detail"]
    assert attempts[1].samples < attempts[0].samples
    assert ("crashed", attempts[1].task_id) in {(each.cause, each.task_id) for each in profile.problems}
    assert_unharmed(gate, refs[:1])


@pytest.mark.parametrize(("sent", "cause"), [(signal.SIGKILL, "agent_lost"), (signal.SIGSTOP, "no_answer")])
def test_an_agent_killed_or_frozen_is_replaced(http, gate, sent, cause):
    refs, agents = start_work(gate, 0, 1), []

    def fault(_, remote):
        agents.append(own_process("Agent", remote.node_id))
        agents[0].send_signal(sent)

    def is_replaced():
        return is_gone(agents[0]) and len(own_actors("Agent")) == 2 and stats()["pending_requests"] == 4

    profile, attempts = profile_through(fault, http, refs, is_replaced)

    assert [(each.cause, each.node_id) for each in profile.problems] == [(cause, attempts[1].node_id)]
    assert_unharmed(gate, refs)


def test_a_frozen_worker_is_shown_although_it_silences_its_raylet(gate):
    refs = start_work(gate, 1)
    worker = psutil.Process(coordinator.dump(refs[0]).threads[0].pid)
    for agent in own_actors("Agent"):  # a new one has never heard from the raylet
        kill_actor(agent.actor_id)
    wait_for(lambda: not own_actors("Agent"))
    worker.suspend()
    try:
        threads = coordinator.dump(refs[0]).threads
    finally:
        worker.resume()

    assert [(each.vertex, each.state) for each in threads] == [("work", "stopped")]
    assert_unharmed(gate, refs)


@pytest.mark.parametrize("cause", ["node_lost", "node_drained", "preempted"])
def test_a_node_that_goes_away(cluster, http, gate, cause):
    node = add_node(cluster, f"node{cause}")
    refs = start_work(gate, 0, cause)

    def fault(*_):
        if cause == "preempted":
            assert drain(node.node_id, cause)
        cluster.remove_node(node, allow_graceful=cause == "node_drained")

    profile, attempts = profile_through(fault, http, refs, lambda: not state().nodes()[node.node_id].alive)

    assert [each.outcome for each in attempts] == ["running", cause]
    assert causes(profile) == {cause}
    assert_unharmed(gate, refs[:1])


def test_an_idle_node_gets_no_agent_and_one_that_had_work_can_scale_down(cluster, gate):
    node = add_node(cluster, "nodespare")
    assert node.node_id not in coordinator.profile_cluster(max=1).nodes
    assert node.node_id not in {each.node_id for each in own_actors("Agent")}
    refs = start_work(gate, "spare")
    assert node.node_id in coordinator.profile_cluster(max=1).nodes
    assert_unharmed(gate, refs)
    wait_for(lambda: not own_actors("Agent"))
    wait_for(lambda: drain(node.node_id, "idle"))
    wait_for(lambda: not state().nodes()[node.node_id].alive)
    cluster.remove_node(node)


def test_a_draining_node_that_has_no_agent_says_so(cluster, gate):
    node = add_node(cluster, "nodedraining")
    refs = start_work(gate, "draining")
    assert drain(node.node_id, "preempted")
    wait_for(lambda: state().nodes()[node.node_id].is_draining)
    problems = coordinator.profile_task(refs, max=1).problems
    cluster.remove_node(node)

    assert [(each.cause, each.node_id) for each in problems] == [("node_draining", node.node_id)]


JOB = """
import sys, time, ray
ray.init(sys.argv[1], log_to_driver=False)

@ray.remote
def nap():
    time.sleep(600)

@ray.remote
class Holder:
    def hold(self, seconds):
        time.sleep(seconds)

holder, quiet = Holder.remote(), Holder.options(enable_task_events=False).remote()
left_running = nap.remote(), holder.hold.remote(600)
ray.get(quiet.hold.remote(0))
print(ray.get_runtime_context().get_job_id(), flush=True)
input()
ray.get([quiet.hold.remote(0.2) for _ in range(5)])
del quiet
time.sleep(0.3)
"""


def test_a_job_that_ends_normally_closes_the_round_and_nothing_is_called_killed(cluster, http):
    command = [sys.executable, "-c", JOB, cluster.address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        profile_id = http.start(job_id=job.stdout.readline().strip(), max=60_000)
        wait_for(lambda: {"nap", "Holder.hold"} <= so_far(profile_id).vertices.keys())
        job.communicate("\n")
    profile = coordinator.start()._result(profile_id)

    outcomes = [a.outcome for v in profile.vertices.values() for s in v.subtasks for a in s.attempts]
    assert set(outcomes) == {"job_ended", "unknown"} and outcomes.count("job_ended") == 2
    assert causes(profile) - {"late_agent", "rate_lowered"} == {"job_ended"}


RECORDER = """
import sys, time, ray, coordinator
ray.init(sys.argv[1])
with coordinator.record():
    print("recording", flush=True)
    time.sleep(600)
"""


def test_a_recording_ends_and_is_kept_when_its_caller_is_gone(cluster, http):
    with subprocess.Popen(
        [sys.executable, "-c", RECORDER, cluster.address], stdout=subprocess.PIPE
    ) as caller:
        caller.stdout.readline()
        profile_id = wait_for(
            lambda: (last := http.get("api/profiles")["profiles"][0])["samples"] and last["id"]
        )
        caller.kill()

    assert http.finished(profile_id)["vertices"]["(driver)"]["samples"] > 0


@pytest.mark.parametrize("victim", ["Coordinator", "WebServer"])
def test_the_coordinator_or_the_server_killed(http, gate, victim):
    refs = start_work(gate, 0, 1)
    earlier = coordinator.profile_task(refs, max=5)
    agents = [psutil.Process(each.pid) for each in own_actors("Agent")]
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(coordinator.profile_task, refs, 60)
        wait_for(lambda: stats()["pending_requests"] == 4)
        process = own_process(victim)
        process.kill()

    if victim == "Coordinator":
        with pytest.raises(coordinator.ProfilerError, match="ended before it answered"):
            pending.result()
        wait_for(lambda: all(map(is_gone, agents)))
    else:
        assert pending.result().vertices["work"].samples > 60
        wait_for(lambda: [each for each in own_actors(victim) if each.pid != process.pid] and http.answers())
    assert http.get(f"api/profiles/{earlier.id}/flame") == earlier.flame()
    assert_unharmed(gate, refs)


def test_a_full_disk_costs_only_the_copy_in_the_history(http, gate):
    refs = start_work(gate, 0)
    coordinator.profile_task(refs, max=1)
    process, folder = own_process("Coordinator"), Path(os.environ["XDG_STATE_HOME"], "rayflame")
    before, limit = set(folder.iterdir()), process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (100, limit[1]))  # writes fail part-way, as on a full disk
    try:
        profile = coordinator.profile_task(refs, max=5)
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, limit)

    assert causes(profile) == {"not_saved"} and profile.samples > 0
    assert set(folder.iterdir()) == before
    assert http.get(f"api/profiles/{profile.id}/flame") == profile.flame()
