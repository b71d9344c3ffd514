"""The routes, against the real server."""

import pytest
import ray
from playwright.sync_api import expect

import coordinator
from tests.cluster.test_main_job import start_shards
from tests.support.browser import launch, open_page
from tests.support.clusters import stats
from tests.support.jobs import rest, wait_for


def test_python_the_trigger_route_flinks_route_and_a_browser_get_the_same_profile(http, gate):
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
    with launch() as browser, open_page(browser) as page:
        page.goto(coordinator.start().link(profile) + "&vertex=shard&subtask=2")
        for _ in range(2):
            page.get_by_role("application", name="Flame graph").press("ArrowDown")
        expect(page.locator("#flame-focus")).to_contain_text("slow_path")
        expect(page.get_by_text(f"{profile.samples:,} samples").first).to_be_visible()


def test_flinks_route_starts_rounds_without_blocking(http, gate):
    @ray.remote
    def unread():  # a vertex that no other test has left a result for
        rest(gate)

    refs = [unread.options(name=f"part {n}").remote() for n in range(3)]
    gate.wait_for_arrivals(3)
    wait_for(lambda: str(http.get("api/targets")).count("part ") == 3)
    vertices = f"jobs/{ray.get_runtime_context().get_job_id()}/vertices"
    route, rounds = f"{vertices}/unread/flamegraph", stats()["rounds"]

    assert http.get(route, subtaskindex=1) == {"endTimestamp": -3}
    alone = wait_for(lambda: http.get(route, subtaskindex=1).get("data"))
    latest = http.finished(http.get("api/profiles")["profiles"][0]["id"])
    assert [each["task_id"] for each in latest["vertices"]["unread"]["subtasks"]] == [refs[1].task_id().hex()]
    assert alone["value"] == latest["samples"] > 0

    assert http.get(route) == http.get(route, subtaskindex=0) == {"endTimestamp": -3}
    whole = wait_for(lambda: http.get(route).get("data"))
    assert whole["value"] == sum(http.get(route, subtaskindex=n)["data"]["value"] for n in range(3))
    assert stats()["rounds"] == rounds + 2
    for path in (f"{route}?subtaskindex=7", f"{route}?subtaskindex=-1", f"{vertices}/absent/flamegraph"):
        assert http.request("GET", path).status_code == 404
    assert http.request("GET", f"{route}?type=gil").status_code == 400


def test_flinks_route_says_when_a_vertex_has_ended(http):
    @ray.remote
    def brief():
        pass

    ray.get(brief.remote())
    route = f"jobs/{ray.get_runtime_context().get_job_id()}/vertices/brief/flamegraph"
    wait_for(lambda: http.request("GET", route).json() == {"endTimestamp": -1})


def test_a_round_shows_its_samples_as_it_goes_and_keeps_them_when_ended_early(http, gate):
    start_shards(gate)
    profile_id = http.start(task_id=" Shard ", max=6000, interval="50ms")
    assert http.start(task_id="shard", max=6000) == profile_id
    route = f"api/profiles/{profile_id[:10].upper()}"
    so_far = wait_for(lambda: http.get(f"{route}/flame")["value"])

    assert http.request("DELETE", f"{route}?if_alone=true").json()["state"] == "sampling"
    ended = http.request("DELETE", route).json()
    assert ended["state"] == "done" and ended["seconds"] < 100
    assert http.get(f"{route}/flame")["value"] == ended["samples"] >= so_far
    assert http.get("api/profiles")["profiles"][0]["id"] == profile_id
    assert http.get(f"{route}/spread", frame="slow_path")["subtasks"][0]["subtask"] == 2
    assert "burn" in str(http.get(f"{route}/functions", vertex="shard", subtask=2)["functions"][0])
    assert http.get(f"{route}/diff", baseline=profile_id)["children"][0]["change"] == 0
    folded = http.request("GET", f"{route}/export?format=Folded").text
    assert sum(int(line.rpartition(" ")[2]) for line in folded.splitlines()) == ended["samples"]
    assert {
        "find_targets",
        "fan_out",
        "await_replies",
        "merge",
        "build_tree",
        "store",
        "route POST /api/profiles",
    } <= (http.get("api/stats")["operations"].keys())


@pytest.mark.parametrize(
    ("body", "word"),
    [
        ('{"max": 0}', "max"),
        ('{"max": true}', "max"),
        ('{"interval": NaN}', "interval"),
        ('{"max": 100000, "interval": 1}', "window"),
        ('{"executor": "not-hex"}', "executor"),
        ('{"task": "shard"}', "task"),
        ('{"task_id": "a", "executor": "abcd"}', "only one"),
        ('{"max": ', "JSON"),
        ("[" * 100_000, "JSON"),
        ("[]", "object"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_is_a_400_that_names_the_field(http, body, word):
    response = http.request("POST", "api/profiles", data=body)
    assert (response.status_code, response.json()["error"]) == (400, "bad_request")
    assert word in response.json()["message"]


def test_an_unknown_target_is_not_found_with_the_nearest_names(http, gate):
    refs = start_shards(gate)
    with pytest.raises(coordinator.TargetNotFound, match="nearest names are 'shard'"):
        coordinator.profile_task("shrad")
    with pytest.raises(coordinator.TargetNotFound, match="shard"):
        coordinator.profile_task("0" * 16 + refs[0].task_id().hex()[16:])
    with pytest.raises(ValueError, match=r"ray\.put"):
        coordinator.profile_task(ray.put(1))
    for fields in ({"task_id": "0" * 48}, {"executor": "0" * 32}, {"job_id": "abcd0000"}):
        assert http.request("POST", "api/profiles", json=fields).status_code == 404
    assert "failed" not in {each["state"] for each in http.get("api/profiles")["profiles"]}
