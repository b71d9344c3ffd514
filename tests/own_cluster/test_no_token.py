"""A cluster without a token. Ray fixes that mode per process, so the checks run in one of their own."""

import os
import subprocess
import sys

import pytest
import ray

import coordinator
from tests.support.clusters import ROOT, local_cluster
from tests.support.http import Client
from tests.support.jobs import Gate, rest, wait_for


def test_without_a_token(tmp_path):
    environment = os.environ | {"RAY_AUTH_MODE": "disabled"}
    done = subprocess.run(
        [sys.executable, "-m", __name__, tmp_path], env=environment, capture_output=True, text=True, cwd=ROOT
    )
    assert done.returncode == 0, done.stderr


def sampling_by_get_needs_the_operators_word(gate):
    with pytest.raises(coordinator.ProfilerError, match="allow_insecure"):
        coordinator.start("0.0.0.0", 0)
    ref = ray.remote(rest).remote(gate)
    flink = f"jobs/{ref.job_id().hex()}/vertices/rest/flamegraph"
    gate.wait_for_arrivals(1)

    http = Client(coordinator.start(port=0).url, token=None)
    wait_for(lambda: "rest" in str(http.get("api/targets")))
    assert http.get(flink) == {"endTimestamp": -2}
    for path in ("api/dump", "dashboard/flame/api/start", f"dashboard/task/cpu_profile?task_id={ref.hex()}"):
        assert http.request("GET", path).json()["error"] == "get_is_off"
    assert http.request("GET", "dashboard/api/profiling_enabled").status_code == 404
    assert http.get("api/stats")["rounds"] == 0
    assert "rest" in http.request("POST", "api/dump").json()["text"]

    coordinator.stop()
    http = Client(coordinator.start(port=0, allow_get=True).url, token=None)
    assert http.get(flink) == {"endTimestamp": -3}
    assert "rest" in http.get("api/dump")["text"]


if __name__ == "__main__":
    with local_cluster(nodes=1):
        sampling_by_get_needs_the_operators_word(Gate(f"{sys.argv[1]}/gate"))
