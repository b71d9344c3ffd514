"""The worker hook, and a real denial: the cluster lacks SYS_PTRACE, and tasks become non-dumpable."""

import ctypes
import os
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import ray

import coordinator
from rayflame_workers.readers import inside
from tests.support.clusters import assert_nothing_pending, local_cluster
from tests.support.jobs import rest, spin
from tests.support.trees import function_of, samples_in, share

NOT_READ = "[stack not readable]"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")

PR_SET_DUMPABLE, PR_CAPBSET_DROP, CAP_SYS_PTRACE = 4, 24, 19


def prctl(option, value):
    return ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


@pytest.fixture(scope="module")
def cluster():
    # The bounding set belongs to a thread and its children. Ray's daemons end with that thread.
    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        assert thread.submit(prctl, PR_CAPBSET_DROP, CAP_SYS_PTRACE).result() == 0 or os.geteuid()
        with mock.patch("ray._private.utils.set_sigterm_handler"):  # which only the main thread may do
            made = thread.submit(stack.enter_context, local_cluster(nodes=1, connect=False)).result()
        yield made


@contextmanager
def job(cluster, runtime_env):
    with ray.init(cluster.address, runtime_env=runtime_env):
        coordinator.start(port=0)
        yield
        assert_nothing_pending()


def new_worker():
    """An agent can go on reading a worker that it opened in an earlier round."""
    return {"runtime_env": {"env_vars": {"ONLY_FOR": uuid.uuid4().hex}}}


def users_hook():
    os.environ["USERS_HOOK"] = "ran"


def hook_state():
    return os.environ.get("USERS_HOOK"), "rayflame-hook" in [thread.name for thread in threading.enumerate()]


@ray.remote
def shard(gate, work, is_shielded):
    prctl(PR_SET_DUMPABLE, not is_shielded)
    work(gate)


@ray.remote
class Shielded:
    def __init__(self):
        prctl(PR_SET_DUMPABLE, 0)

    def busy(self, gate):
        spin(gate)

    def idle(self, gate):
        rest(gate)

    def hold_gil(self, gate):
        gate.arrive()
        ctypes.PyDLL(None).sleep(600)


def causes(profile):
    return sorted(problem.cause for problem in profile.problems)


def test_without_the_hook_a_denied_worker_is_a_problem_and_the_others_arrive(cluster, gate):
    with job(cluster, None):
        refs = [
            shard.options(**new_worker()).remote(gate, rest, is_shielded) for is_shielded in (False, True)
        ]
        gate.wait_for_arrivals(2)
        profile = coordinator.profile_task(refs, max=20)
        gate.open()

        sampled = [subtask.task_id for subtask in profile.vertices["shard"].subtasks if subtask.samples]
        assert sampled == [refs[0].task_id().hex()]
        assert [(p.cause, p.task_id) for p in profile.problems] == [("denied", refs[1].task_id().hex())]
        assert "not dumpable" in profile.problems[0].message
        assert "coordinator.runtime_env()" in profile.problems[0].message
        assert ray.get(refs) == [None, None]


@pytest.fixture(scope="class")
def hooked_job(cluster):
    with job(cluster, coordinator.runtime_env({"worker_process_setup_hook": users_hook})):
        yield


def assert_all_read_samples_are_in(tree, function):
    """On a busy machine, the hook's answer can come too late for a tick."""
    assert samples_in(tree, function) == tree["value"] - samples_in(tree, NOT_READ) > 0


@pytest.mark.usefixtures("hooked_job")
class TestWithTheHook:
    def test_it_runs_beside_the_users_hook_and_in_the_driver(self):
        assert ray.get(ray.remote(hook_state).remote()) == ("ran", True)
        assert hook_state() == (None, True)

    def test_denied_tasks_are_sampled_from_inside(self, gate):
        plans = [(spin, True), (rest, True)]
        refs = [shard.options(**new_worker()).remote(gate, *plan) for plan in plans]
        gate.wait_for_arrivals(2)
        profile = coordinator.profile_task(refs, max=40)
        gate.open()
        subtasks = profile.vertices["shard"].subtasks

        assert [(a.task_id, a.number) for s in subtasks for a in s.attempts] == [
            (r.task_id().hex(), 0) for r in refs
        ]
        assert {function_of(child) for child in profile.flame()["children"]} - {NOT_READ} == {"shard"}
        for number, (work, _) in enumerate(plans):
            assert_all_read_samples_are_in(profile.flame("shard", number), work.__name__)
        assert share(profile.flame(view="on_cpu"), "spin") > 0.7
        assert share(profile.flame(view="off_cpu"), "rest") > 0.7
        assert [node.samplers for node in profile.nodes.values()] == [["inside"]]
        assert causes(profile) == ["sampled_inside"]
        assert inside.LIMITS in profile.problems[0].message
        assert ray.get(refs) == [None] * 2

    def test_each_thread_of_an_actor_has_its_own_call_and_mixed_mode_owns_up(self, gate):
        actor = Shielded.options(max_concurrency=2, **new_worker()).remote()
        calls = {"busy": actor.busy.remote(gate), "idle": actor.idle.remote(gate)}
        gate.wait_for_arrivals(2)
        profile = coordinator.profile_executor(actor, max=30, native=True)
        gate.open()

        for method, call in calls.items():
            (subtask,) = profile.vertices[f"Shielded.{method}"].subtasks
            assert [attempt.task_id for attempt in subtask.attempts] == [call.task_id().hex()]
            assert_all_read_samples_are_in(profile.flame(f"Shielded.{method}"), method)
        assert causes(profile) == ["native_failed", "sampled_inside"]

    def test_a_call_that_keeps_the_gil_is_explained(self, gate):
        actor = Shielded.options(**new_worker()).remote()
        call = actor.hold_gil.remote(gate)
        gate.wait_for_arrivals(1)
        profile = coordinator.profile_task(call, max=40)
        ray.kill(actor)

        (problem,) = profile.problems
        assert (problem.cause, problem.task_id) == ("denied", call.task_id().hex())
        assert "holds the GIL" in problem.message
        assert "runtime_env" not in problem.message
