"""Each kind of Ray work lands under the right vertex, subtask and attempt, with no hook."""

import asyncio
import json
import multiprocessing
import subprocess
import sys
import threading
import time
from functools import partial

import pytest
import ray

import coordinator
from coordinator.remote.calls import CoordinatorCalls
from coordinator.report import queries
from tests.support.clusters import add_node, on
from tests.support.jobs import burn, left, rest, right, spin, wait_for
from tests.support.trees import samples_in, share


def only_subtask(profile, vertex):
    (subtask,) = profile.vertices[vertex].subtasks
    return subtask


def test_tasks_workers_and_nodes_that_appear_during_the_window(cluster, gate):
    with coordinator.record(0.05) as recording:
        node = add_node(cluster, "node2")
        ref = ray.remote(rest).options(**on(2)).remote(gate)
        gate.wait_for_arrivals(1)
        wait_for(lambda: samples_so_far(recording, "rest"))
        gate.open()
        ray.get(ref)
    cluster.remove_node(node)

    assert only_subtask(recording.profile, "rest").attempts[0].node_id == node.node_id


def samples_so_far(recording, function):
    return samples_in(
        json.loads(coordinator.start()._ask(CoordinatorCalls.query, recording._id, partial(queries.tree))),
        function,
    )


def test_a_retry_is_two_attempts_of_one_subtask(gate):
    @ray.remote(max_retries=1, retry_exceptions=True)
    def flaky(marker):
        if not marker.exists():
            marker.touch()
            left(time.sleep, 1)
            raise RuntimeError("first try")
        right(time.sleep, 1)

    with coordinator.record() as recording:
        ray.get(flaky.remote(gate.folder / "tried"))
    profile = recording.profile

    attempts = sorted(only_subtask(profile, "flaky").attempts, key=lambda attempt: attempt.number)
    assert [(attempt.number, attempt.outcome) for attempt in attempts] == [(0, "raised"), (1, "finished")]
    assert "first try" in attempts[0].diagnostics["error_message"]
    trees = [profile.flame("flaky", 0, attempt) for attempt in attempts]
    assert [(samples_in(tree, "left") > 0, samples_in(tree, "right") > 0) for tree in trees] == [
        (True, False),
        (False, True),
    ]


@ray.remote
class Trainer:
    def __init__(self, rank, gate=None):
        self.rank = rank
        if gate:
            rest(gate)

    def __repr__(self):
        return f"Trainer(rank={self.rank})"

    def step(self, gate, side=left):
        side(rest, gate)

    def evaluate(self, gate):
        rest(gate)


def test_names_and_reprs_label_subtasks_and_keep_their_indexes(gate):
    refs = [ray.remote(rest).options(name=f"load part {n}").remote(gate) for n in (10, 9)]
    trainers = [Trainer.remote(rank) for rank in (1, 0)]
    calls = [trainer.step.remote(gate) for trainer in trainers]
    gate.wait_for_arrivals(4)
    profile = coordinator.profile_cluster(max=10)

    assert {
        name: [(s.index, s.label) for s in vertex.subtasks]
        for name, vertex in profile.vertices.items()
        if name[0] != "("
    } == {
        "Trainer.step": [(0, "Trainer(rank=0)"), (1, "Trainer(rank=1)")],
        "rest": [(0, "load part 9"), (1, "load part 10")],
    }
    assert only_subtask(coordinator.profile_task(refs[0], max=5), "rest").index == 1
    assert only_subtask(coordinator.profile_task(calls[0], max=5), "Trainer.step").index == 1
    alone = only_subtask(coordinator.profile_executor(trainers[0], max=5), "Trainer.step")
    assert (alone.index, alone.actor_id) == (1, trainers[0]._actor_id.hex())


OTHER_JOB = """
import sys, ray
from tests.support.jobs import Gate, rest
ray.init(sys.argv[1])
ray.get(ray.remote(rest).remote(Gate(sys.argv[2])))
"""


def test_two_jobs_with_a_function_of_the_same_name_are_kept_apart(cluster, gate):
    own_job = ray.get_runtime_context().get_job_id()
    ref = ray.remote(rest).remote(gate)
    with subprocess.Popen([sys.executable, "-c", OTHER_JOB, cluster.address, gate.folder]) as other:
        try:
            gate.wait_for_arrivals(2)
            both = coordinator.profile_cluster(max=25)
            own = coordinator.profile_task(f"rest@{own_job}", max=5)
        finally:
            gate.open()

    rests = {key: vertex for key, vertex in both.vertices.items() if vertex.name == "rest"}
    assert len(rests) == 2
    assert all(key == f"rest@{vertex.job_id}" and len(vertex.subtasks) == 1 for key, vertex in rests.items())
    assert only_subtask(own, "rest").task_id == ref.task_id().hex()
    assert other.returncode == 0


def test_a_threaded_actor_has_each_thread_under_its_method_and_call(gate):
    trainer = Trainer.options(max_concurrency=3).remote(0)
    calls = [trainer.step.remote(gate, left), trainer.step.remote(gate, right), trainer.evaluate.remote(gate)]
    gate.wait_for_arrivals(3)
    whole, one = coordinator.profile_executor(trainer, max=10), coordinator.profile_task(calls[1], max=10)

    assert list(whole.vertices) == ["Trainer.evaluate", "Trainer.step"]
    by_call = {
        a.task_id: whole.flame("Trainer.step", 0, a) for a in only_subtask(whole, "Trainer.step").attempts
    }
    assert (
        share(by_call[calls[0].task_id().hex()], "left")
        == share(by_call[calls[1].task_id().hex()], "right")
        == 1
    )
    assert list(one.vertices) == ["Trainer.step"]
    assert share(one.flame(), "right") == 1


@ray.remote
class Server:
    async def compute(self, gate, side):
        gate.arrive()
        while not gate.is_open():
            side(burn, 0.002)
            await asyncio.sleep(0)

    async def wait(self, gate):
        gate.arrive()
        await self.wait_inner()

    async def wait_inner(self):
        await asyncio.sleep(1000)


def test_an_async_actor_has_running_and_suspended_calls_apart(gate):
    server = Server.remote()
    calls = [server.compute.remote(gate, left), server.compute.remote(gate, right), server.wait.remote(gate)]
    gate.wait_for_arrivals(3)
    profile = coordinator.profile_executor(server, max=150, interval=0.01)

    attempts = {attempt.task_id: attempt for attempt in only_subtask(profile, "Server.compute").attempts}
    first, second = (profile.flame("Server.compute", 0, attempts[call.task_id().hex()]) for call in calls[:2])
    assert samples_in(first, "left") > 10 and samples_in(first, "right") == 0
    assert samples_in(second, "right") > 10 and samples_in(second, "left") == 0
    assert [(attempt.number, attempt.outcome) for attempt in attempts.values()] == [(0, "running")] * 2
    assert profile.flame("Server.wait")["value"] == 0
    assert share(profile.flame("Server.wait", view="awaiting"), "wait_inner") == 1
    assert list(coordinator.profile_task(calls[2], max=5).vertices) == ["Server.wait"]


def test_generators_nested_tasks_and_constructors_have_their_own_vertex(gate):
    @ray.remote
    def stream():
        yield rest(gate)

    @ray.remote
    def outer():
        ray.get(ray.remote(rest).remote(gate))

    kept = [stream.remote(), outer.remote(), Trainer.remote(0, gate)]
    gate.wait_for_arrivals(3)
    profile = coordinator.profile_cluster(max=10)

    assert {name for name in profile.vertices if name[0] != "("} == {
        "stream",
        "outer",
        "rest",
        "Trainer.__init__",
    }
    assert share(profile.flame("outer"), "get") == 1
    assert list(coordinator.profile_task(kept[0], max=5).vertices) == ["stream"]


class SlowToLoad:
    def __init__(self, gate):
        self.gate = gate

    def __reduce__(self):
        return rest, (self.gate,)


def test_argument_loading_imports_threads_and_the_driver_are_visible(gate, tmp_path):
    (tmp_path / "slow_module.py").write_text(
        f"from tests.support.jobs import *\nrest(Gate({str(gate.folder)!r}))"
    )

    @ray.remote
    def loads(argument):
        pass

    @ray.remote
    def imports():
        sys.path.append(str(tmp_path))
        import slow_module  # noqa: F401

    @ray.remote
    def starts_thread():
        helper = threading.Thread(target=left, args=(rest, gate), name="helper")
        helper.start()
        helper.join()

    refs = [loads.remote(SlowToLoad(gate)), imports.remote(), starts_thread.remote()]
    gate.wait_for_arrivals(3)
    with coordinator.record() as recording:
        right(time.sleep, 2)
    profile = recording.profile

    assert share(profile.flame("loads"), "deserialize_objects") == 1
    assert "<module> (slow_module.py:1)" in str(profile.flame("imports"))
    assert share(profile.flame("starts_thread"), "left") == pytest.approx(0.5, abs=0.02)
    assert only_subtask(profile, "starts_thread").task_id == refs[2].task_id().hex()
    assert samples_in(profile.flame("(driver)"), "right") > 20


def test_a_thread_left_by_an_earlier_call_is_not_charged_to_the_next(gate):
    @ray.remote
    class Loader:
        def start(self):
            threading.Thread(target=left, args=(rest, gate)).start()
            time.sleep(0.1)

        def step(self):
            rest(gate)

    loader = Loader.remote()
    loader.start.remote()
    loader.step.remote()
    gate.wait_for_arrivals(2)
    profile = coordinator.profile_executor(loader, max=40)

    assert samples_in(profile.flame("Loader.step"), "left") == 0
    assert share(profile.flame("Loader (background)"), "left") == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_are_under_the_subtask_that_started_them(gate, method):
    @ray.remote
    def parent(side):
        child = multiprocessing.get_context(method).Process(target=side, args=(spin, gate))
        with subprocess.Popen(["sleep", "1000"]) as other:
            child.start()
            child.join()
            other.kill()

    refs = [parent.remote(left), parent.remote(right)]
    gate.wait_for_arrivals(2)
    profile = coordinator.profile_task(refs, max=40)

    trees = [profile.flame("parent", index) for index in (0, 1)]
    assert [(samples_in(tree, "left") > 10, samples_in(tree, "right") > 10) for tree in trees] == [
        (True, False),
        (False, True),
    ]
    assert all(samples_in(tree, "[process sleep]") > 10 for tree in trees)
    assert all(
        subtask.usage.user + subtask.usage.system > 0.1 for subtask in profile.vertices["parent"].subtasks
    )


def test_a_task_without_events_is_found_by_its_id_and_by_its_name(gate):
    @ray.remote(enable_task_events=False)
    def quiet():
        rest(gate)

    ref = quiet.remote()
    gate.wait_for_arrivals(1)

    for target in (ref, "quiet"):
        assert only_subtask(coordinator.profile_task(target, max=5), "quiet").attempts[0].outcome == "running"


def test_nothing_running_says_so_with_the_number_of_pending_tasks(http):
    refs = [ray.remote(rest).options(resources={"absent": 1}).remote(None) for _ in range(3)]
    wait_for(lambda: http.get("api/targets")["pending"] == 3)
    profile, named = coordinator.profile_cluster(max=5), coordinator.profile_task(refs[0], max=5)
    for ref in refs:
        ray.cancel(ref)

    assert [(problem.cause, problem.message) for problem in profile.problems] == [
        ("nothing_running", "Nothing was running in the cluster. 3 tasks are pending.")
    ]
    assert [(problem.cause, problem.task_id) for problem in named.problems] == [
        ("not_started", refs[0].task_id().hex())
    ]
