"""The main job: tasks on two nodes, with no profiling code in them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import ray

import coordinator
from tests.support.clusters import on, stats
from tests.support.jobs import burn, rest, spin, wait_for
from tests.support.trees import function_of, paths, samples_in, share


def slow_path(gate):
    spin(gate)


def fast_path(gate):
    rest(gate)


@ray.remote
def shard(gate, is_slow):
    (slow_path if is_slow else fast_path)(gate)


def start_shards(gate):
    refs = [shard.options(**on(index % 2)).remote(gate, index == 2) for index in range(4)]
    gate.wait_for_arrivals(4)
    return refs


def test_the_slow_path_is_a_quarter_of_the_vertex_and_all_of_one_subtask(gate):
    refs = start_shards(gate)
    profile = coordinator.profile_task("shard", max=60)
    vertex = profile.vertices["shard"]

    assert list(profile.vertices) == ["shard"]
    assert profile.problems == []
    assert [(s.index, s.task_id) for s in vertex.subtasks] == [
        (i, ref.task_id().hex()) for i, ref in enumerate(refs)
    ]
    assert len({subtask.attempts[0].node_id for subtask in vertex.subtasks}) == 2
    assert all(30 <= subtask.samples <= 60 for subtask in vertex.subtasks)
    assert [(a.number, a.outcome) for s in vertex.subtasks for a in s.attempts] == [(0, "running")] * 4
    tree = profile.flame("shard")
    assert [function_of(child) for child in tree["children"]] == ["shard"]
    assert tree["children"][0]["name"].startswith("shard (tests/cluster/test_main_job.py:")
    assert share(tree, "slow_path") == pytest.approx(0.25, abs=0.06)
    parts = [profile.flame("shard", index) for index in range(4)]
    assert [samples_in(part, "slow_path") for part in parts] == [0, 0, parts[2]["value"], 0]
    assert sum(map(paths, parts), Counter()) == paths(tree)
    assert samples_in(profile.flame("shard", ray_frames=True), "main_loop") == tree["value"]


def test_sleeping_is_off_cpu_and_spinning_is_on_cpu(gate):
    refs = start_shards(gate)
    profile = coordinator.profile_task([refs[1], refs[2]], max=40)
    full, on_cpu, off_cpu = (profile.flame(view=view) for view in ("full", "on_cpu", "off_cpu"))

    assert paths(on_cpu) + paths(off_cpu) == paths(full)
    assert samples_in(on_cpu, "slow_path") >= 0.95 * samples_in(full, "slow_path") > 0
    assert samples_in(off_cpu, "fast_path") >= 0.8 * samples_in(full, "fast_path") > 0
    assert share(profile.flame(view="gil"), "slow_path") > 0.9


def test_twenty_equal_requests_cause_one_round(gate):
    refs = start_shards(gate)
    before = stats()
    with ThreadPoolExecutor(20) as pool:
        profiles = list(pool.map(lambda _: coordinator.profile_task(refs[2], max=60), range(20)))

    assert len({profile.id for profile in profiles}) == 1
    assert all(profile.flame() == profiles[0].flame() for profile in profiles)
    assert (stats()["rounds"] - before["rounds"], stats()["joins"] - before["joins"]) == (1, 19)


def test_a_task_that_ends_inside_the_window_keeps_its_samples_and_ends_the_round(gate):
    @ray.remote
    def late(_):
        burn(1.5)

    coordinator.profile_cluster(max=1)  # the agents are up
    blocked = late.remote(ray.remote(rest).remote(gate))
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(coordinator.profile_task, blocked, 2000)
        wait_for(lambda: stats()["pending_requests"] >= 2)
        gate.open()
    profile = pending.result()

    (subtask,) = profile.vertices["late"].subtasks
    assert subtask.samples >= 10 and subtask.attempts[0].outcome == "finished"
    assert profile.seconds < 50
    assert [problem.cause for problem in coordinator.profile_task(blocked).problems] == ["already_ended"]


def test_a_recording_keeps_its_profile_when_the_block_raises(gate):
    start_shards(gate)
    with pytest.raises(KeyError), coordinator.record() as recording:
        burn(1.5)
        raise KeyError
    profile = recording.profile

    assert set(profile.vertices) >= {"shard", "(driver)"}
    assert not {"Coordinator", "WebServer", "Agent"} & {name.partition(".")[0] for name in profile.vertices}
    assert profile.between(0, 0.5).samples + profile.between(0.5, 100).samples == profile.samples


def test_an_agent_keeps_to_its_cpu_budget_and_says_so(gate):
    start_shards(gate)
    profile = coordinator.profile_task("shard", max=3000, interval=0.001, cpu_budget=0.02)

    assert {problem.cause for problem in profile.problems} == {"rate_lowered"}
    assert profile.seconds == pytest.approx(3)
    assert all(0 < node.rate < 500 for node in profile.nodes.values())
