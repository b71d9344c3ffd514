"""From the end of a window to its findings, on 100 and on 1,000 simulated nodes.

    python -m benchmarks.scale [small] [large] [waits] [long] [released] [layer] [gcs]

With no part named, all run but `gcs`, which times a real GCS for the simulated one to imitate.
"""

import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import psutil
import ray

from benchmarks.report import Report
from benchmarks.scale import layer, simulation
from tests.support.clusters import ROOT, local_cluster
from tests.support.faults import state
from tests.support.jobs import wait_for
from tests.support.simulated import gcs

RELEASED = "de36419"
PARTS = ("small", "large", "waits", "long", "released", "layer")


def run(gcs_address: str, nodes: int, window: float = 5, waiting: bool = False, code: Path = ROOT) -> dict:
    """One round of the rayflame in `code`, on a Ray cluster of its own."""
    path = {"PYTHONPATH": os.pathsep.join([str(code), str(code / "workers")])}
    with local_cluster(nodes=1, env=path, connect=False) as cluster, tempfile.TemporaryDirectory() as folder:
        setup = {
            "ray": cluster.address,
            "gcs": gcs_address,
            "batches": simulation.plain(simulation.node_batches(nodes, window, waiting)),
            "node_mark": simulation.NODE_MARK,
            "max": round(window / simulation.INTERVAL),
            "trees": code == ROOT,
        }
        Path(folder, "setup").write_bytes(pickle.dumps(setup))
        subject = Path(__file__).with_name("subject.py")
        subprocess.run([sys.executable, subject, "setup", "figures"], cwd=folder, check=True)
        figures = json.loads(Path(folder, "figures").read_text())
    figures["missing"] = 100 * (1 - figures["samples"] / (nodes * simulation.WORKERS * setup["max"]))
    return figures


def run_released(gcs_address: str, nodes: int) -> dict:
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, check=True, capture_output=True).stdout
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        return run(gcs_address, nodes, code=Path(folder))


def show(
    report: Report, name: str, figures: dict, has_targets: bool = True, most_megabytes: int | None = 600
) -> None:
    def figure(measure: str, value: float, unit: str, most: float | None = None, note: str = "") -> None:
        report.figure(f"{name}: {measure}", value, unit, most if has_targets else None, note)

    steps = ", ".join(
        f"{key} {seconds:.1f} s" for key, seconds in figures["operations"].items() if seconds > 0.05
    )
    figure("end of window to profile", figures["to_profile"], "s", note=steps)
    figure("end of window to findings", figures["to_findings"], "s", note=", ".join(figures["findings"]))
    figure("samples missing", figures["missing"], "%", 0, f"problems: {figures['problems'] or 'none'}")
    figure("planted stragglers missed", "straggler" not in figures["findings"], "of 1", 0)
    figure("the coordinator's peak memory", figures["peak_bytes"] / 1e6, "MB", most_megabytes)
    note = f"at most {1000 * figures['status_most']:.0f} ms; a tree took {figures['tree_seconds']:.1f} s"
    figure("99th percentile of a status request", 1000 * figures["status_p99"], "ms", 100, note)


def time_a_real_gcs(report: Report, tasks: int = 20_000) -> None:
    """Its CPU time, which depends less on what else the machine does."""

    def seconds(repeats: int, **fields) -> float:
        request, before = gcs.service.GetTaskEventsRequest(**fields), sum(server.cpu_times()[:2])
        for _ in range(repeats):
            state_of_ray._tasks.GetTaskEvents(request)
        return (sum(server.cpu_times()[:2]) - before) / repeats

    with local_cluster(nodes=1, cpus=1):
        state_of_ray, nothing = state(), ray.remote(lambda: None)
        (server,) = [each for each in psutil.Process().children(True) if each.name() == "gcs_server"]
        for _ in range(tasks // 1000):
            ref = [nothing.remote() for _ in range(1000)][-1]
            ray.get(ref)
        wait_for(lambda: state_of_ray.tasks(1, state="FINISHED")[1] >= tasks, 120)
        call = seconds(1000, limit=1, filters={"task_filters": [{"task_id": ref.task_id().binary()}]})
        scan, listing = seconds(10, limit=1), seconds(10, limit=tasks)
    for measure, value, simulated in (
        ("one task", call, gcs.CALL_SECONDS),
        ("a list, per stored task", scan / tasks, gcs.SECONDS_PER_STORED_TASK),
        ("a list, per listed task", (listing - scan) / tasks, gcs.SECONDS_PER_LISTED_TASK),
    ):
        report.figure(f"A real GCS: {measure}", value * 1e6, "µs", note=f"simulated: {simulated * 1e6:g} µs")


def main(parts: list[str]) -> int:
    if set(parts) - {*PARTS, "gcs"}:
        sys.exit(__doc__)
    report, runs = Report(), {}
    if "gcs" in parts:
        time_a_real_gcs(report)
    if "small" in parts:
        with simulation.serving_gcs(100) as address:
            runs["small"] = run(address, 100)
        show(report, "100 nodes", runs["small"])
    if "layer" in parts:
        layer.measure(report)
    if set(parts) - {"small", "layer", "gcs"}:
        with simulation.serving_gcs(1000) as address:
            if "released" in parts:
                runs["released"] = run_released(address, 1000)
                show(report, "1,000 nodes, released", runs["released"], has_targets=False)
            for part, name, options in (
                ("large", "1,000 nodes", {}),
                ("long", "1,000 nodes, 60 s", {"window": 60}),
                ("waits", "1,000 nodes, all waiting", {"waiting": True}),
            ):
                if part in parts:
                    runs[part] = run(address, 1000, **options)
                    show(report, name, runs[part], most_megabytes=None if part == "long" else 600)
                    compare(report, part, runs)
    return report.exit_code


def compare(report: Report, latest: str, runs: dict[str, dict]) -> None:
    for measure, part, other, field, most in (
        ("Time to findings, against the released main", "large", "released", "to_findings", 1 / 15),
        ("The same, all waiting", "waits", "released", "to_findings", 1 / 15),
        ("From 100 to 1,000 nodes: time to findings", "large", "small", "to_findings", 12),
        ("From 100 to 1,000 nodes: CPU time", "large", "small", "cpu_seconds", 12),
        ("From 100 to 1,000 nodes: peak memory", "large", "small", "peak_bytes", 12),
        # A head that fell behind would have twelve times as much to catch up on.
        ("From 5 to 60 s: time to the profile", "long", "large", "to_profile", 3),
    ):
        if part == latest and other in runs:
            ratio = runs[part][field] / runs[other][field]
            report.figure(measure, ratio, "times", most, f"1 in {1 / ratio:.1f}" if ratio < 1 else "")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(PARTS)))
