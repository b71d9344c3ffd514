"""What a sample costs on real workloads, beside py-spy, Austin and CPython 3.15's sampler.

The last two are used if `austin` and `python3.15` are on the path.
"""

import argparse
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import coordinator
from benchmarks import bare, peer, programs, workloads
from benchmarks.report import Report
from rayflame_workers.attribution.traces import NOT_READ
from tests.support.clusters import local_cluster
from tests.support.faults import own_process

OUR_SECONDS = 10
PEER_SECONDS = 3
CROWD, WATCHED = 64, 16
WORKLOADS = {
    "torch": lambda: workloads.running("training"),
    "data": workloads.ray_data,
    "serve": workloads.serve_app,
    "compiler": lambda: workloads.running("compiler_walk"),
    "recursion": lambda: workloads.running("recursion"),
    "tasks": workloads.short_tasks,
    "still": lambda: workloads.running("still_chain"),
}
REAL = [name for name in WORKLOADS if name != "still"]
PLAIN = ("compiler_walk", "recursion", "still_chain")
# Ray would lower the agent's priority with the workers'. `yield_to_profilers` lowers theirs alone.
_ENVIRONMENT = {"RAY_worker_niceness": "0"}


def our_cost(count: int, *request: float) -> tuple[float, coordinator.Profile]:
    """Microseconds of the agent and the coordinator over one whole request, per tick and working process."""
    coordinator.profile_cluster(round(peer.WARM_SECONDS * peer.RATE), 1 / peer.RATE)
    pids = [own_process(name).pid for name in ("Agent", "Coordinator")]
    before = peer.cpu_seconds(pids)
    profile = coordinator.profile_cluster(*request or (OUR_SECONDS * peer.RATE, 1 / peer.RATE))
    (node,) = profile.nodes.values()
    return (peer.cpu_seconds(pids) - before) * 1e6 / (node.effort.ticks * count), profile


def lost_percent(profile: coordinator.Profile, pids: Sequence[int]) -> float:
    """Unreadable samples, and those that are missing from a call that ran throughout."""
    (node,) = profile.nodes.values()
    tracks = [track for vertex in profile.vertices.values() for track in vertex.tracks]
    rows = [row for track in tracks for row in track]
    unreadable = {
        stack for stack in {row[0] for row in rows} if profile.stacks.trace(stack)[-1][0] == NOT_READ
    }
    lost, due = sum(row[3] for row in rows if row[0] in unreadable), node.effort.ticks * len(pids)
    if endless := profile.vertices.get("Worker.run"):
        lost += due - sum(track.samples for track in endless.tracks if track.role == "task")
    return 100 * lost / due


def cost_if_it_runs(pids: Sequence[int], name: str) -> dict[str, float]:
    try:
        return {name: peer.cost(pids, name, PEER_SECONDS)} if peer.program_of(name) else {}
    except peer.EndedEarly:
        print(f"{name} ended early on the next workload, and is left out of it.")
        return {}


def measure(pids: Sequence[int], turns: int) -> dict[str, float]:
    """The profilers take turns, and the medians count."""
    workloads.yield_to_profilers(pids)
    figures = defaultdict(list)
    for _ in range(turns):
        ours, profile = our_cost(len(pids))
        turn = {"rayflame": ours, "lost": lost_percent(profile, pids), "stacks": len(profile.stacks.stacks)}
        (node,) = profile.nodes.values()
        turn |= {"agent": node.effort.cpu_seconds * 1e6 / (node.effort.ticks * len(pids)), "rate": node.rate}
        turn[peer.NONBLOCKING] = peer.cost(pids, peer.NONBLOCKING, PEER_SECONDS)
        turn |= cost_if_it_runs(pids, peer.AUSTIN)
        for name, value in (turn | bare.cost(pids, PEER_SECONDS)._asdict()).items():
            figures[name].append(value)
    return {name: statistics.median(values) for name, values in figures.items()} | {
        "lost": max(figures["lost"])
    }


def on_workers(report: Report, names: Sequence[str], turns: int) -> None:
    ratios = {}
    for name in names:
        with local_cluster(nodes=1, cpus=workloads.WORKERS, env=_ENVIRONMENT):
            coordinator.start(port=0)
            with WORKLOADS[name]() as pids:
                found = measure(pids, turns)
        note = "{rate:.0f} Hz, {stacks:.0f} stacks, {moved_share:.0%} of samples after a move".format_map(
            found
        )
        report.figure(f"{name}: rayflame", found["rayflame"], "us", note=note)
        report.figure("  the agent alone", found["agent"], "us")
        report_peers(report, found)
        ratios[name] = found["rayflame"] / found[peer.NONBLOCKING]
        report.figure(f"  rayflame / {peer.NONBLOCKING}", ratios[name], most=0.35)
        report.figure("  samples lost or unreadable", found["lost"], "%", 0.5)
    if set(REAL) <= ratios.keys():
        median = statistics.median(ratios[name] for name in REAL)
        report.figure(f"Median of the real workloads, against {peer.NONBLOCKING}", median, most=0.2)


def report_peers(report: Report, found: dict[str, float]) -> None:
    report.figure("  the reader alone", found["reader"], "us")
    report.figure("  its system calls alone", found["floor"], "us", note=f"{found['calls']:.1f} calls")
    for name in (peer.NONBLOCKING, peer.AUSTIN, peer.CPYTHON):
        if name in found:
            report.figure(f"  {name}", found[name], "us")
    if peer.AUSTIN in found:
        report.figure("  the reader alone / Austin", found["reader"] / found[peer.AUSTIN], most=1)


@contextmanager
def plain_process(python: str, program: str) -> Iterator[list[int]]:
    with subprocess.Popen([python, programs.__file__, program], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield [process.pid]
        finally:
            process.kill()


def plain(report: Report) -> None:
    """One process without Ray. The sampler of 3.15 reads only its own version, so it gets another."""
    for program in PLAIN:
        with plain_process(sys.executable, program) as pids:
            found = bare.cost(pids, PEER_SECONDS)._asdict() | cost_if_it_runs(pids, peer.AUSTIN)
        if python := peer.program_of(peer.CPYTHON):
            with plain_process(python, program) as pids:
                found |= cost_if_it_runs(pids, peer.CPYTHON)
        print(f"{program}, in one plain process:")
        report_peers(report, found)


def agent_cores(profile: coordinator.Profile) -> float:
    (node,) = profile.nodes.values()
    return node.effort.cpu_seconds / node.effort.seconds


def crowd(report: Report) -> None:
    """A default request. With few cores, not every worker runs between any two samples."""
    with local_cluster(nodes=1, env=_ENVIRONMENT):
        coordinator.start(port=0)
        with workloads.running("compiler_walk", CROWD):
            micros, profile = our_cost(CROWD, 200)
    (node,) = profile.nodes.values()
    cores, note = agent_cores(profile), f"{micros:.0f} us a sample, {node.rate:.1f} Hz"
    report.figure(f"Agent CPU with {CROWD} busy workers, at the default rate", cores, "cores", 0.5, note)
    lowered = sum(problem.cause == "rate_lowered" for problem in profile.problems)
    report.figure("  reports of a lowered rate", lowered, most=0)


def watched(report: Report) -> None:
    """What `watch` asks of an agent."""
    with local_cluster(nodes=1, env=_ENVIRONMENT):
        coordinator.start(port=0)
        with workloads.running("compiler_walk", WATCHED):
            micros, profile = our_cost(WATCHED, 150, 0.1)
    note = f"{micros:.0f} us a sample with the coordinator's"
    report.figure(
        f"Agent CPU per busy worker, of {WATCHED} at 10 Hz",
        100 * agent_cores(profile) / WATCHED,
        "%",
        0.5,
        note,
    )


def main() -> int:
    parts = [*WORKLOADS, "plain", "crowd", "watched"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}. The parts are {', '.join(parts)}")
    report, chosen = Report(), options.parts or parts
    for name in (peer.AUSTIN, peer.CPYTHON):
        if not peer.program_of(name):
            print(f"{name} is not installed, and is left out.")
    on_workers(report, [name for name in chosen if name in WORKLOADS], options.turns)
    for part in (plain, crowd, watched):
        if part.__name__ in chosen:
            part(report)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
