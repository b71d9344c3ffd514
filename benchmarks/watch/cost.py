"""What the watch costs a node and a task, on real workers."""

import os
import statistics
import time

import psutil
import ray

import coordinator
from benchmarks import peer, workloads
from benchmarks.report import Report
from benchmarks.sampling import pin
from tests.support.clusters import local_cluster
from tests.support.faults import own_process

WARM_SECONDS, SECONDS = 5, 12
TURNS, TURN_SECONDS = 250, 0.1


def measure(report: Report) -> None:
    with local_cluster(nodes=1, cpus=workloads.WORKERS):
        coordinator.start(port=0)
        coordinator.watch()
        _slowdown(report)
        with workloads.short_tasks() as pids:
            _cpu(report, "short tasks", len(pids))
        with workloads.running("compiler_walk") as pids:
            _cpu(report, "long calls", len(pids))


def _cpu(report: Report, name: str, workers: int) -> None:
    time.sleep(WARM_SECONDS)
    pids = [own_process(each).pid for each in ("Agent", "Coordinator")]
    before, began = [peer.cpu_seconds([pid]) for pid in pids], time.time()
    time.sleep(SECONDS)
    agent, head = (
        100 * (peer.cpu_seconds([pid]) - was) / SECONDS for pid, was in zip(pids, before, strict=True)
    )
    (node,) = coordinator.look_back(began).nodes.values()
    note = f"{workers} workers at {node.rate:.1f} Hz"
    report.figure(f"Agent CPU per watched worker: {name}", agent / workers, "% core", 0.5, note)
    report.figure("  the coordinator's, in all", head, "% core")


def _slowdown(report: Report) -> None:
    """As in `benchmarks.sampling`: the task is alone on its core, and the agent is frozen between turns."""
    worker, cores = workloads.Worker.remote(), sorted(os.sched_getaffinity(0))
    pid = ray.get(worker.pid.remote())
    pin([psutil.Process(), *psutil.Process().children(recursive=True)], cores[:-1])
    pin([psutil.Process(pid)], cores[-1:])
    agent, counts = own_process("Agent"), []
    for turn in range(2 * TURNS + 1):
        agent.resume() if turn % 2 else agent.suspend()
        counts.append(ray.get(worker.count.remote(TURN_SECONDS)))
    agent.resume()
    ray.kill(worker)
    pin([psutil.Process(), *psutil.Process().children(recursive=True)], cores)
    turns = zip(counts[:-1:2], counts[1::2], counts[2::2], strict=True)
    losses = [100 * (1 - 2 * during / (before + after)) for before, during, after in turns]
    lower, middle, upper = statistics.quantiles(losses)
    report.figure("Slowdown of a busy task", middle, "%", 0.5, f"+-{1.58 * (upper - lower) / TURNS**0.5:.2f}")
