"""What sampling does to a job, and how true it is, on real Ray workers, beside py-spy.

python -m benchmarks.sampling [idle] [slowdown] [accuracy] [latency] [throughput]
"""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

import psutil
import ray

import coordinator
from benchmarks import accuracy, peer
from benchmarks.cost import our_cost
from benchmarks.programs import IDLE_THREADS
from benchmarks.report import Report
from benchmarks.workloads import Worker, brief, running
from tests.support.clusters import local_cluster
from tests.support.faults import own_process

WORKERS = 16
INTERVAL = 1 / peer.RATE
SHORT_TURNS = 300
SHORT_TURN_SECONDS = 0.1


def stacks_of(profile: coordinator.Profile, vertex: str) -> list[list[str]]:
    found = []
    for track in profile.vertices[vertex].tracks:
        for stack, _, _, count, _ in track if track.role == "task" else ():
            found += [[frame.function.rpartition(".")[2] for frame, _ in profile.stacks.trace(stack)]] * count
    return found


def idle_threads(report: Report) -> None:
    costs = []
    for parked in (0, 150):
        with running("still_chain", WORKERS, parked):
            costs.append(our_cost(WORKERS)[0])
            memory = own_process("Agent").memory_info().rss
    empty = ray.remote(type("Empty", (), {"pid": lambda self: os.getpid()})).remote()
    empty_memory = psutil.Process(ray.get(empty.pid.remote())).memory_info().rss
    report.figure("Cost with 150 more parked threads / cost without", costs[1] / costs[0], most=3)
    report.figure("Agent memory above an empty actor's", (memory - empty_memory) / 1e6, "MB", 50)


def slowdown(report: Report) -> None:
    """Turns with and without each profiler alternate, since a machine's speed drifts by more than 1%.

    The agent is frozen between its turns, which allows many short ones. A frozen py-spy would hold the
    target or catch up in a burst, so it starts anew for each of a few long ones.
    """
    worker = Worker.remote()
    worker.park.remote(IDLE_THREADS)
    pid = ray.get(worker.pid.remote())
    cores = sorted(os.sched_getaffinity(0))
    coordinator.profile_cluster(1)
    others = [psutil.Process(), *psutil.Process().children(recursive=True)]
    pin(others, cores[:-1])
    pin([psutil.Process(pid)], cores[-1:])

    def turn(seconds: float) -> float:
        return ray.get(worker.count.remote(seconds))

    def compare(name: str, count: int, seconds: float, profiler, most: float | None = None) -> None:
        losses, before = [], turn(seconds)
        for _ in range(count):
            with profiler():
                during = turn(seconds)
            after = turn(seconds)
            losses.append(100 * (1 - 2 * during / (before + after)))
            before = after
        lower, middle, upper = statistics.quantiles(losses)
        note = f"+-{1.58 * (upper - lower) / count**0.5:.2f}"  # about the median's 95% interval
        report.figure(f"Slowdown of a busy task: {name}", middle, "%", most, note)

    @contextmanager
    def thawed() -> Iterator[None]:
        agent.resume()
        yield
        agent.suspend()

    compare("no profiler", SHORT_TURNS, SHORT_TURN_SECONDS, nullcontext)
    with coordinator.record(INTERVAL) as recording:
        agent = own_process("Agent")
        agent.suspend()
        try:
            compare("rayflame", SHORT_TURNS, SHORT_TURN_SECONDS, thawed, most=0.5)
        finally:
            agent.resume()
    rate = len(stacks_of(recording.profile, "Worker.count")) / (SHORT_TURNS * SHORT_TURN_SECONDS)
    report.figure("  the rate of sampling in those turns", rate, "Hz")
    for mode in (peer.PY_SPY, peer.NONBLOCKING):
        compare(mode, 4, 0.5, partial(peer.spying, [pid], mode))
    pin([psutil.Process(), *psutil.Process().children(recursive=True)], cores)


def pin(processes: list[psutil.Process], cores: list[int]) -> None:
    for process in processes:
        with suppress(psutil.Error, OSError):
            for thread in process.threads():
                os.sched_setaffinity(thread.id, cores)


def truthfulness(report: Report) -> None:
    """2,000 samples each, taken at the same time."""
    for workload, (measure, score, unit, most) in accuracy.SCORES.items():
        worker = Worker.remote()
        pid = ray.get(worker.pid.remote())
        call = worker.perform.remote(workload, 1000)
        with peer.spying([pid], peer.NONBLOCKING) as (spy,):
            ours = stacks_of(coordinator.profile_task(call, 2000, INTERVAL), "Worker.perform")
            nonblocking = spy.stacks()
        ray.kill(worker)
        report.figure(f"{measure}: rayflame", score(ours), unit, most, f"{len(ours)} samples")
        report.figure(f"{measure}: {peer.NONBLOCKING}", score(nonblocking), unit)


def latency(report: Report) -> None:
    def worst() -> float:
        coordinator.profile_cluster(1)
        profiles = (coordinator.profile_cluster(200, INTERVAL) for _ in range(5))
        return max(time.time() - profile.started - profile.seconds for profile in profiles)

    with running("still_chain", WORKERS):
        report.figure("End of window to profile, long tasks, worst of 5", worst(), "s", 0.5)
    stream = [brief.remote(0.1) for _ in range(WORKERS * 10 * 35)]
    ray.wait(stream, num_returns=WORKERS * 10 * 5)
    report.figure("End of window to profile, outcomes awaited, worst of 5", worst(), "s", 3)
    ray.get(stream)


def throughput(report: Report) -> None:
    """Four workers with empty tasks, as fast as the machine can. Pairs alternate, and the median counts."""
    task = brief.options(num_cpus=WORKERS // 4)

    def tasks_per_second() -> float:
        began = time.perf_counter()
        ray.get([task.remote(0) for _ in range(4000)])
        return 4000 / (time.perf_counter() - began)

    def recorded() -> float:
        with coordinator.record(INTERVAL):
            return tasks_per_second()

    recorded()
    turns = [(tasks_per_second(), recorded(), tasks_per_second()) for _ in range(9)]
    lost = statistics.median(1 - 2 * on / (before + after) for before, on, after in turns)
    note = f"of {statistics.median(before for before, _, _ in turns):,.0f} tasks per second"
    report.figure("Throughput of short tasks lost while recording", 100 * lost, "%", 5, note)


PARTS = {
    "idle": idle_threads,
    "slowdown": slowdown,
    "accuracy": truthfulness,
    "latency": latency,
    "throughput": throughput,
}


def main() -> int:
    report = Report()
    for name in sys.argv[1:] or PARTS:
        with local_cluster(nodes=1, cpus=WORKERS):
            coordinator.start(port=0)
            PARTS[name](report)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
