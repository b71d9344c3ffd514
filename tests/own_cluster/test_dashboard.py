"""Ray's real dashboard, in a real browser, with no file of Ray's changed."""

import json
import os
import re
import subprocess
import sys

import psutil
import pytest
import ray
import requests
from playwright.sync_api import expect
from ray.job_submission import JobSubmissionClient
from ray.util.state import list_actors, list_tasks

import coordinator
from tests.support.browser import browser, page  # noqa: F401
from tests.support.clusters import TOKEN, free_port, local_cluster
from tests.support.faults import own_process
from tests.support.http import Client
from tests.support.jobs import Gate, spin, wait_for


@ray.remote
class Spinner:
    def turn(self, gate):
        spin(gate)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    port, dashboard_port = free_port(), free_port()
    options = {
        "include_dashboard": True,
        "dashboard_port": dashboard_port,
        "metrics_export_port": free_port(),
    }
    with local_cluster(nodes=1, proxy_server_url=f"http://127.0.0.1:{port}/dashboard", **options) as cluster:
        coordinator.start(port=port)
        gate, spinner = Gate(tmp_path_factory.mktemp("job") / "gate"), Spinner.remote()
        call = spinner.turn.remote(gate)
        gate.wait_for_arrivals(1)
        running = [("task_id", "=", call.task_id().hex()), ("state", "=", "RUNNING")]
        # The caller reports the node, and may do so after the worker has reported the state.
        (task,) = wait_for(lambda: [each for each in list_tasks(filters=running) if each.node_id])
        yield {
            "cluster": cluster,
            "dashboard": f"http://127.0.0.1:{dashboard_port}/",
            "task": task,
            **options,
        }


@pytest.fixture
def logged_in(job, page):  # noqa: F811
    """By our link, whose login the dashboard shares."""
    page.goto(coordinator.start().link())
    expect(page.get_by_text("Spinner.turn").first).to_be_visible()
    return page


def follow(page, link, submit):  # noqa: F811
    # The same words are plain text until the page has learnt that profiling is on.
    page.locator("a", has_text=link).first.click()
    with page.context.expect_page() as opened:
        page.get_by_text(submit, exact=True).click()
    opened.value.wait_for_url(re.compile("/flame/#"))
    return opened.value


def job_client(job):
    return JobSubmissionClient(job["dashboard"], headers={"Authorization": f"Bearer {TOKEN}"})


CPU_LINK, STACK_LINK = re.compile(r"CPU\sFlame\sGraph"), re.compile(r"Stack\sTrace")


def test_the_navigation_has_an_entry_that_opens_the_page(job, logged_in):
    logged_in.goto(job["dashboard"] + "#/actors")
    expect(logged_in.get_by_text(f"rayflame at {coordinator.start().url}").first).to_be_visible()
    logged_in.get_by_role("link", name="Flame graphs").click()

    expect(logged_in).to_have_url(job["dashboard"] + "flame/")
    expect(logged_in.get_by_text("Spinner.turn").first).to_be_visible()


@pytest.mark.parametrize("where", ["#/jobs/{job_id}/tasks/{task_id}", "#/actors/{actor_id}"])
def test_rays_own_links_open_our_profile_and_dump(job, logged_in, where):
    logged_in.goto(job["dashboard"] + where.format(**vars(job["task"])))

    profile = follow(logged_in, CPU_LINK, "Generate report")
    expect(profile.get_by_text(re.compile("Spinner.turn")).first).to_be_visible()
    expect(profile.locator("canvas").first).to_be_visible()
    dump = follow(logged_in, STACK_LINK, "Get stack trace")
    expect(dump.get_by_text(re.compile(r"\bspin\b")).first).to_be_visible()


def test_rays_link_on_a_driver_opens_its_dump(job, logged_in):
    jobs = job_client(job)  # Ray has these links only for submitted jobs
    submitted = jobs.submit_job(
        entrypoint=f"{sys.executable} -c 'import ray, time; ray.init(); time.sleep(600)'"
    )
    job_id = wait_for(lambda: jobs.get_job_info(submitted).job_id)
    logged_in.goto(f"{job['dashboard']}#/jobs/{job_id}")

    dump = follow(logged_in, STACK_LINK, "Get stack trace")
    expect(dump.get_by_text(re.compile(r"driver \(pid")).first).to_be_visible()
    jobs.stop_job(submitted)


def test_scripts_keep_their_formats(job):
    dashboard, task = Client(job["dashboard"]), job["task"]
    of_task = f"task_id={task.task_id}&attempt_number=0&node_id={task.node_id}"
    of_worker = f"pid={task.worker_pid}&node_id={task.node_id}"

    raw = dashboard.request("GET", f"task/cpu_profile?{of_task}&duration=1&format=raw").text
    assert 20 < sum(int(line.rpartition(" ")[2]) for line in raw.splitlines() if "spin (" in line) <= 100
    speedscope = dashboard.request("GET", f"worker/cpu_profile?{of_worker}&duration=1&format=speedscope").text
    assert any(frame["name"].startswith("spin") for frame in json.loads(speedscope)["shared"]["frames"])
    assert "spin" in dashboard.request("GET", f"worker/traceback?{of_worker}").text
    too_long = dashboard.request("GET", f"task/cpu_profile?{of_task}&duration=40&format=raw")
    assert (too_long.status_code, "30 s" in too_long.json()["message"]) == (400, True)
    assert dashboard.request("GET", "flame/api/profiles/" + "0" * 16).status_code == 410
    assert Client(job["dashboard"], None).request("GET", "flame/api/targets").status_code == 401


def test_the_dashboards_address_leads_to_its_cluster_and_uv_uploads_nothing(job, tmp_path):
    # Ray takes a driver for one of `uv run` by its parent's command line.
    (tmp_path / "run").write_text(f"{sys.executable} -m coordinator serve --json; exit $?")
    environment = os.environ | {"RAY_ADDRESS": job["dashboard"], "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "1"}
    done = subprocess.run(
        ["uv", "run"], executable="/bin/sh", cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["url"] == coordinator.start().url
    newest = max(job_client(job).list_jobs(), key=lambda each: each.start_time)
    assert ("serve" in newest.entrypoint, newest.runtime_env) == (True, {})


def test_the_figures_reach_rays_prometheus_endpoint(job):
    coordinator.profile_cluster(max=1)
    wanted = [
        r'ray_rayflame_operation_seconds_count\{[^}]*operation="merge"',
        r'ray_rayflame_in_flight\{[^}]*kind="pending_requests"',
        r'ray_rayflame_events(_total)?\{[^}]*kind="rounds"',
    ]

    def scraped():
        text = Client(f"http://127.0.0.1:{job['metrics_export_port']}/").request("GET", "metrics").text
        return all(re.search(pattern, text) for pattern in wanted)

    wait_for(scraped)


@pytest.mark.parametrize("fault", ["frozen", "stopped"])
def test_the_dashboard_works_with_the_coordinator_busy_or_down(job, fault):
    port = int(coordinator.start().url.rstrip("/").rpartition(":")[2])
    process = own_process("Coordinator")
    process.suspend() if fault == "frozen" else coordinator.stop()
    try:
        assert "Spinner" in {actor.class_name for actor in list_actors(timeout=20)}
        assert "Ray Dashboard" in Client(job["dashboard"]).request("GET", "").text
        jobs = job_client(job)
        submitted = jobs.submit_job(entrypoint="true")
        wait_for(lambda: jobs.get_job_status(submitted) == "SUCCEEDED")
    finally:
        process.resume() if fault == "frozen" else coordinator.start(port=port)


def test_a_round_survives_the_dashboard_going_down(job):
    http = Client(coordinator.start().url)
    profile_id = http.start(task_id="Spinner.turn", max=40)
    dashboard = psutil.Process(job["cluster"].head_node.all_processes["dashboard"][0].process.pid)
    for process in [*dashboard.children(), dashboard]:
        process.kill()

    assert http.finished(profile_id)["samples"] > 20
    with pytest.raises(requests.ConnectionError):
        Client(job["dashboard"]).request("GET", "")
    assert coordinator.profile_task("Spinner.turn", max=5).samples > 0
