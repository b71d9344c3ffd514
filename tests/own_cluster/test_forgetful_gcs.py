"""A submitted job whose queue is longer than the GCS's memory for tasks."""

import sys
from urllib.parse import quote

import pytest
from click.testing import CliRunner
from ray.job_submission import JobSubmissionClient

import coordinator
from coordinator.cli import main
from tests.support.clusters import free_port, local_cluster
from tests.support.http import Client
from tests.support.jobs import Gate, wait_for

SUBMISSION = "Nightly@{2}"
SCRIPT = """
import sys, ray
from tests.support.jobs import Gate, rest

gate = Gate(sys.argv[1])

@ray.remote(num_cpus=1)
def first():
    rest(gate)

@ray.remote(num_cpus=1)
def later():
    pass

ray.init()
refs = [first.remote()]
gate.wait_for_arrivals(1)
refs += [later.remote() for _ in range(300)]
ray.get(refs)
"""


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("job"), free_port()
    (folder / "job.py").write_text(SCRIPT)
    gate = Gate(folder / "gate")
    forgetful = {"RAY_task_events_max_num_task_in_gcs": "50"}
    with local_cluster(nodes=1, cpus=1, env=forgetful, include_dashboard=True, dashboard_port=port):
        JobSubmissionClient(f"http://127.0.0.1:{port}").submit_job(
            entrypoint=f"{sys.executable} {folder}/job.py {gate.folder}", submission_id=SUBMISSION
        )
        client = Client(coordinator.start(port=0).url)
        wait_for(lambda: client.get("api/targets")["pending"] == 300)
        yield client


def test_the_list_has_the_submission_and_its_forgotten_tasks_and_not_the_dashboard(http):
    found = http.get("api/targets")
    own, job = sorted(found["jobs"], key=lambda job: len(job["vertices"]))
    assert (own["submission_id"], job["submission_id"], found["missing"]) == (None, SUBMISSION, [])
    assert [(each["name"], each["running"], each["pending"]) for each in job["vertices"]] == [
        ("first", 1, 0),
        ("later", 0, 300),
    ]
    listed = CliRunner().invoke(main, ["list", "--address", http.base], catch_exceptions=False).stdout
    assert listed.splitlines()[2].split() == [job["job_id"], SUBMISSION, "later", "task", "0", "300"]


def test_a_submission_id_stands_for_its_job(http):
    assert "first" in coordinator.profile_cluster(max=2, job_id=SUBMISSION.lower()).vertices
    assert "first #0 waits" in http.get("api/dump", task_id=f"first@{SUBMISSION}")["text"]
    assert "first #0 waits" in http.get("api/dump", job_id=SUBMISSION)["text"]
    coordinator.profile_task(f"first@{SUBMISSION}", max=2)  # which Flink's route then serves
    assert http.get(f"jobs/{quote(SUBMISSION)}/vertices/first/flamegraph")["data"]["value"] > 0
