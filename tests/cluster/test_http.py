"""The routes, against the real server."""

import ray

import coordinator
from tests.cluster.test_main_job import start_shards
from tests.support.clusters import wait_for


def test_python_the_trigger_route_and_flinks_route_give_the_same_profile(http, gate):
    start_shards(gate)
    flink = f"jobs/{ray.get_runtime_context().get_job_id()}/vertices/shard/flamegraph"
    profile_id = http.start(task_id="shard")
    profile = coordinator.profile_task("shard")

    assert profile.id == profile_id
    assert http.finished(profile_id)["vertices"]["shard"]["samples"] == profile.vertices["shard"].samples
    assert http.get(f"api/profiles/{profile_id}/flame", vertex="shard") == profile.flame("shard")
    answer = wait_for(lambda: (found := http.get(flink)).get("data") and found)
    assert answer["data"] == profile.flame("shard")
    assert answer["endTimestamp"] == round((profile.started + profile.seconds) * 1000)
    assert http.get(flink, type="ON_CPU", subtaskindex=2)["data"] == profile.flame("shard", 2, view="on_cpu")
