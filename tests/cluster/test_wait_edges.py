"""What real calls wait for, read from outside with no hook."""

import threading

import ray
from ray.dag import InputNode

import coordinator
from rayflame_workers.ray_private import waiting
from tests.support.jobs import rest
from tests.support.waiters import Source, edges_by_task, plant_all, waits_in


def test_each_form_of_wait_names_its_tasks(gate):
    planted, _kept = plant_all(gate)
    profile = coordinator.profile_cluster(15, 0.02)
    edges = edges_by_task(profile)

    assert not [problem for problem in profile.problems if problem.cause == "no_waits"]
    for task_id, (form, wait) in planted.items():
        # The children of a `gather` belong to the same call, and each waits for one of its tasks.
        assert wait in edges[task_id], form
        assert all(set(each.tasks) <= set(wait[2]) for each in edges[task_id]), form
        assert all(each.timed or each.any_one for each in edges[task_id]) == any(wait[4:6]), form


def test_the_drivers_main_thread_names_its_task(gate):
    source, profiles = Source.remote(), []
    result = source.value.remote(gate)

    def look():
        try:
            gate.wait_for_arrivals(1)
            profiles.append(coordinator.profile_cluster(10, 0.02))
        finally:
            gate.open()

    looker = threading.Thread(target=look)
    looker.start()
    ray.get(result)
    looker.join()

    waits = waits_in(profiles[0], profiles[0].vertices["(driver)"])
    assert [wait.tasks for wait in waits if wait.tasks] == [(result.task_id().hex(),)]


def test_only_a_result_names_a_task():
    @ray.remote(num_cpus=0, num_returns=2)
    def pair():
        return ray.put(0), 1

    first, second = pair.remote()
    assert waiting.task_of(second.binary()) == second.task_id().hex()
    assert waiting.task_of(ray.get(first).binary()) == waiting.task_of(ray.put(0).binary()) == ""


def test_the_stages_of_a_compiled_graph_wait_on_their_channels(gate):
    @ray.remote(num_cpus=0, resources={"node0": 1})
    class Stage:
        def forward(self, gate):
            if gate:
                rest(gate)
            return gate

    with InputNode() as source:
        first, second = Stage.remote(), Stage.remote()
        graph = second.forward.bind(first.forward.bind(source)).experimental_compile()
    try:
        assert ray.get(graph.execute(None), timeout=60) is None  # both stages have started
        _result = graph.execute(gate)
        gate.wait_for_arrivals(1)
        profile = coordinator.profile_cluster(10, 0.02)
    finally:
        gate.open()
        graph.teardown(kill_actors=True)

    kinds = {
        subtask.actor_id: waits_in(profile, subtask).most_common(1)[0][0].kind
        for subtask in profile.vertices["Stage.forward"].subtasks
    }
    assert kinds == {first._actor_id.hex(): "sleep", second._actor_id.hex(): "channel"}
