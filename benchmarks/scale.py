"""One default round on 100 and on 1,000 simulated nodes, with the real coordinator and web actors.

python -m benchmarks.scale
"""

import re
import statistics
import sys
import time
from pathlib import Path
from typing import NamedTuple

import ray

import coordinator
from benchmarks import peer
from benchmarks.report import Report
from benchmarks.simulation import Replayer, capture
from coordinator.remote import launch
from coordinator.remote.settings import Settings
from tests.support.clusters import local_cluster
from tests.support.faults import own_process
from tests.support.http import Client


class Run(NamedTuple):
    after_last_reply: float
    after_window: float
    cpu_seconds: float
    peak_bytes: int
    status_p99: float
    findings_seconds: float
    description: str


def run(nodes: int, replayer) -> Run:
    settings = launch.ensure_web(Settings(port=0))
    actor = launch.create(
        launch.Role("coordinator", "benchmarks.simulation:SimulatedCoordinator"), settings, nodes, replayer
    ).handle
    ray.get(actor.hello.remote())
    http, pid = Client(settings.url), own_process("SimulatedCoordinator").pid
    http.get("api/stats")
    ray.get(replayer.__ray_ready__.remote())
    cpu_before = peer.cpu_seconds([pid])
    route, waits = f"api/profiles/{http.start()}", []
    while True:
        began = time.time()
        status = http.get(route, details=False)
        finished = time.time()
        waits.append(finished - began)
        if status["state"] != "sampling":
            break
        time.sleep(0.02)
    cpu_seconds = peer.cpu_seconds([pid]) - cpu_before
    ray.get(actor.wait.remote(status["id"]))  # until it is stored
    began = time.time()
    details = http.get(route)
    findings_seconds = time.time() - began
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024
    assert len(details["nodes"]) == nodes and not details["problems"], details["problems"]
    subtasks = details["vertices"]["wander"]["subtask_count"]
    result = Run(
        finished - ray.get(replayer.last_reply.remote()),
        finished - status["started"] - status["seconds"],
        cpu_seconds,
        peak,
        statistics.quantiles(waits, n=100, method="inclusive")[98],
        findings_seconds,
        f"{subtasks:,} subtasks, {status['samples']:,} samples",
    )
    coordinator.stop()
    return result


def main() -> int:
    report = Report()
    with local_cluster(nodes=1):
        small, large = (run(nodes, Replayer.remote(capture(nodes))) for nodes in (100, 1000))
    report.figure(
        "1,000 nodes: last reply to finished profile", large.after_last_reply, "s", 2, large.description
    )
    report.figure("1,000 nodes: end of window to finished profile", large.after_window, "s")
    report.figure("1,000 nodes: findings and details, when first asked", large.findings_seconds, "s")
    report.figure("1,000 nodes: the coordinator's peak memory", large.peak_bytes / 1e9, "GB", 1)
    report.figure("1,000 nodes: 99th percentile of a status request", 1000 * large.status_p99, "ms", 100)
    for measure, field in (("the coordinator's CPU time", "cpu_seconds"), ("peak memory", "peak_bytes")):
        ratio = getattr(large, field) / getattr(small, field)
        report.figure(f"From 100 to 1,000 nodes: {measure}", ratio, "times", 12)
    ratio = large.after_window / small.after_window
    report.figure("From 100 to 1,000 nodes: end of window to profile", ratio, "times", 12)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
