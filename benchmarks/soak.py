"""200 rounds on a real cluster with a seeded random fault in many of them.

    python -m benchmarks.soak [SEED]

It fails if a call overruns, if a round without a fault lacks samples, if the job notices, or if anything is
left behind. Faults that replace the coordinator or the web actor come in the first 50 rounds, since they
would reset the very figures whose growth is measured after that.
"""

import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import ray

import coordinator
from benchmarks.report import Report
from tests.support.clusters import add_node, assert_nothing_pending, local_cluster, on, stats, wait_for
from tests.support.faults import own_actors, own_process
from tests.support.http import Client
from tests.support.jobs import Gate, rest

ROUNDS = 200
BASELINE_ROUND = 50
DEADLINE_SECONDS = 40
# Of 100 rounds. The rest have none.
FAULTS = {
    "kill worker": 8,
    "cancel task": 8,
    "end early": 8,
    "kill agent": 6,
    "freeze agent": 2,
    "lose node": 2,
}
EARLY_FAULTS = {"kill coordinator": 6, "kill web": 6}


@ray.remote(max_retries=0)
def steady(gate: Gate) -> str:
    rest(gate)
    return "unharmed"


class Soak:
    def __init__(self, cluster, folder: str, seed: int) -> None:
        self.cluster, self.folder, self.rng = cluster, folder, random.Random(seed)
        self.gate = Gate(f"{folder}/steady")
        self.job = [steady.options(**on(node)).remote(self.gate) for node in (0, 1)]
        self.gate.wait_for_arrivals(2)
        self.http = Client(coordinator.start(port=0).url)

    def round(self, number: int) -> str:
        weights = FAULTS | (EARLY_FAULTS if number < BASELINE_ROUND - 10 else {})
        (fault,) = self.rng.choices([*weights, "none"], [*weights.values(), 100 - sum(weights.values())])
        inject = getattr(self, fault.replace(" ", "_"))(number)
        victims = next(inject)
        with ThreadPoolExecutor(1) as pool:
            pending = pool.submit(coordinator.profile_task, self.job + victims, 50, 0.01)
            wait_for(lambda: pending.done() or stats()["pending_requests"])
            time.sleep(self.rng.uniform(0, 0.3))
            next(inject, None)
            try:
                profile = pending.result(DEADLINE_SECONDS)
            except coordinator.ProfilerError:
                assert fault == "kill coordinator"
            else:
                sampled = {subtask.task_id for each in profile.vertices.values() for subtask in each.subtasks}
                is_whole = sampled >= {ref.task_id().hex() for ref in self.job}
                assert is_whole or fault == "end early" or (fault != "none" and profile.problems), profile
        wait_for(self.http.answers)
        assert_nothing_pending()
        return fault

    # Each fault yields its victims, and strikes when it is resumed.

    def none(self, number: int):
        yield []

    def victim(self, number: int, node: object = 1):
        gate = Gate(f"{self.folder}/victim{number}")
        ref = steady.options(**on(node)).remote(gate)
        gate.wait_for_arrivals(1)
        return ref

    def kill_worker(self, number: int):
        ref = self.victim(number)
        pid = coordinator.dump(ref).threads[0].pid
        yield [ref]
        psutil.Process(pid).kill()

    def cancel_task(self, number: int):
        ref = self.victim(number)
        yield [ref]
        ray.cancel(ref)

    def end_early(self, number: int):
        yield []
        self.http.request("DELETE", f"api/profiles/{self.http.get('api/profiles')['profiles'][0]['id']}")

    def kill_agent(self, number: int):
        yield []
        with suppress(psutil.NoSuchProcess):
            psutil.Process(self.rng.choice(own_actors("Agent")).pid).kill()

    def freeze_agent(self, number: int):
        yield []
        with suppress(psutil.NoSuchProcess):
            psutil.Process(self.rng.choice(own_actors("Agent")).pid).suspend()

    def lose_node(self, number: int):
        node = add_node(self.cluster, f"nodedoomed{number}")
        yield [self.victim(number, f"doomed{number}")]
        self.cluster.remove_node(node, allow_graceful=False)

    def kill_coordinator(self, number: int):
        yield []
        own_process("Coordinator").kill()

    def kill_web(self, number: int):
        yield []
        own_process("WebServer").kill()


def footprint() -> dict[str, tuple[int, int]]:
    """Taken once the agents have left, so that both times find the same state."""
    wait_for(lambda: not own_actors("Agent"))
    processes = {name: own_process(name) for name in ("Coordinator", "WebServer")}
    return {name: (each.memory_info().rss, each.num_fds()) for name, each in processes.items()}


def main() -> int:
    # A run in the background ignores SIGINT, and then `ray.cancel` would do nothing.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    report, faults = Report(), Counter()
    with local_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        soak = Soak(cluster, folder, int(sys.argv[1]) if sys.argv[1:] else 1)
        for number in range(1, ROUNDS + 1):
            faults[soak.round(number)] += 1
            if number == BASELINE_ROUND:
                baseline = footprint()
        final = footprint()
        soak.gate.open()
        assert ray.get(soak.job) == ["unharmed"] * 2
        assert not [
            each for each in psutil.Process().children(True) if each.status() == psutil.STATUS_STOPPED
        ]
    print("Faults:", dict(faults))
    for name, (memory, descriptors) in final.items():
        growth = 100 * (memory / baseline[name][0] - 1)
        report.figure(f"{name}: memory from round 50 to 200", growth, "%", 5, f"{memory / 1e6:.0f} MB")
        report.figure(
            f"{name}: descriptors from round 50 to 200",
            descriptors - baseline[name][1],
            "more",
            5,
            f"{descriptors} open",
        )
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
