"""1,000 rounds on a real cluster that is watched, with a seeded random fault in many of them.

    python -m benchmarks.soak [--rounds 1000] [--at-once 1] [SEED]

It fails if a call overruns, if a round without a fault lacks samples, if the job notices, if the store loses
what it once had, or if anything is left behind. Faults that replace the coordinator or the web actor come in
the first quarter, since they would reset the very figures whose growth is measured after that.
"""

import argparse
import math
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import ray

import coordinator
from benchmarks.report import Report
from benchmarks.watch.cluster import Tape
from coordinator.head.history.database import Database
from coordinator.head.history.store import Store, decoded
from tests.support.clusters import add_node, assert_nothing_pending, local_cluster, on, stats
from tests.support.faults import own_actors, own_process
from tests.support.http import Client
from tests.support.jobs import Gate, rest, wait_for
from tests.support.stretches import totals

DEADLINE_SECONDS = 40
# Of 100 turns. The rest have none.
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
    def __init__(self, cluster, folder: str, seed: int, at_once: int) -> None:
        self.cluster, self.folder, self.rng, self.at_once = cluster, folder, random.Random(seed), at_once
        self.gate = Gate(f"{folder}/steady")
        self.job = [steady.options(**on(node)).remote(self.gate) for node in (0, 1)]
        self.gate.wait_for_arrivals(2)
        self.http = Client(coordinator.start(port=0, history=folder).url)
        coordinator.watch()

    def turn(self, number: int, is_early: bool) -> str:
        """Some rounds side by side, and at most one fault."""
        weights = FAULTS | (EARLY_FAULTS if is_early else {})
        (fault,) = self.rng.choices([*weights, "none"], [*weights.values(), 100 - sum(weights.values())])
        inject = getattr(self, fault.replace(" ", "_"))(number)
        targets = self.job + next(inject)
        with ThreadPoolExecutor(self.at_once) as pool:
            # Equal requests would share a round.
            rounds = [
                pool.submit(coordinator.profile_task, targets, 50 + n, 0.01) for n in range(self.at_once)
            ]
            wait_for(lambda: rounds[0].done() or stats()["active_rounds"] > 1)
            time.sleep(self.rng.uniform(0, 0.3))
            next(inject, None)
            for pending in rounds:
                self.check(pending, fault)
        wait_for(self.http.answers)
        wait_for(lambda: stats()["active_rounds"] == 1 and own_actors("Agent"))  # the watch's own
        return fault

    def check(self, pending: Future, fault: str) -> None:
        try:
            profile = pending.result(DEADLINE_SECONDS)
        except coordinator.ProfilerError:
            assert fault == "kill coordinator"
        else:
            sampled = {subtask.task_id for each in profile.vertices.values() for subtask in each.subtasks}
            is_whole = sampled >= {ref.task_id().hex() for ref in self.job}
            assert is_whole or fault == "end early" or (fault != "none" and profile.problems), profile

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
    processes = {name: own_process(name) for name in ("Coordinator", "WebServer")}
    return {name: (each.memory_info().rss, each.num_fds()) for name, each in processes.items()}


def main() -> int:
    # A run in the background ignores SIGINT, and then `ray.cancel` would do nothing.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("seed", type=int, nargs="?", default=1)
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--at-once", type=int, default=1)
    options = parser.parse_args()
    report, faults, tape, turns = Report(), Counter(), Tape(), options.rounds // options.at_once
    with local_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        soak = Soak(cluster, folder, options.seed, options.at_once)
        with tape.recording(Path(folder)):
            for number in range(1, turns + 1):
                faults[soak.turn(number, number < turns / 4)] += 1
                if number == turns // 2:
                    baseline = footprint()
            final = footprint()
            coordinator.unwatch()
        assert_nothing_pending()
        wait_for(lambda: not own_actors("Agent"))
        stored = list(
            decoded(Store(Database(Path(folder)), "", math.inf, math.inf).read(0, time.time()).stored)
        )
        assert totals(stored) == totals(tape.stretches())
        incidents = Counter(each.kind for each in coordinator.incidents())
        soak.gate.open()
        assert ray.get(soak.job) == ["unharmed"] * 2
        assert not [
            each for each in psutil.Process().children(True) if each.status() == psutil.STATUS_STOPPED
        ]
    print("Faults:", dict(faults), "Incidents:", dict(incidents))
    report.figure("Sealed stretches, all of whose samples are still stored", len(tape.bodies))
    for name, (memory, descriptors) in final.items():
        growth = 100 * (memory / baseline[name][0] - 1)
        report.figure(f"{name}: memory over the second half", growth, "%", 5, f"{memory / 1e6:.0f} MB")
        report.figure(
            f"{name}: descriptors over the second half",
            descriptors - baseline[name][1],
            "more",
            5,
            f"{descriptors} open",
        )
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
