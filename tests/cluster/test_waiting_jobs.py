"""Jobs that wait, from the request to the sentence."""

import gc
import subprocess
import sys

import ray

import coordinator
from tests.support.clusters import on
from tests.support.jobs import rest, wait_for

GRADER = """
import os, sys, time
def grade():
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.2)
grade()
"""


@ray.remote
class Peer:
    def ask(self, gate, other, me):
        return ray.get(other.call_back.remote(gate, me))

    def call_back(self, gate, caller):
        answer = caller.answer.remote()
        gate.arrive()
        return ray.get(answer)

    def answer(self):
        pass


@ray.remote
def outer(gate):
    return ray.get(inner.options(**on(1)).remote(gate))


@ray.remote
def inner(gate):
    gate.arrive()
    subprocess.run([sys.executable, "-c", GRADER, gate.folder.with_suffix(".open")], check=True)


@ray.remote
def churn(gate):
    heap = [[number] for number in range(500_000)]
    gate.arrive()
    while not gate.is_open():
        gc.collect()
    return len(heap)


def test_a_request_for_one_call_finds_its_deadlock_across_nodes(gate):
    first, second = (Peer.options(**on(node)).remote() for node in (0, 1))
    asking = first.ask.remote(gate, second, first)
    gate.wait_for_arrivals(1)

    finding = coordinator.profile_task(asking, 60).findings[0]

    assert (finding.kind, finding.vertex) == ("deadlock", "Peer.ask")
    assert (
        "waits for `Peer.call_back` at" in finding.message and "queued behind `Peer.ask`" in finding.message
    )
    assert coordinator.dump().summary.startswith(finding.message.partition(". ")[0])


def test_time_is_followed_to_a_child_on_another_node_and_not_to_a_bystander(gate):
    asked, _ = outer.options(**on(0)).remote(gate), ray.remote(rest).options(**on(1)).remote(gate)
    gate.wait_for_arrivals(2)
    wait_for(lambda: "grade" in str(coordinator.dump()))

    profile = coordinator.profile_task(asked, 80)

    finding = profile.findings[0]
    assert (finding.kind, finding.vertex, finding.frame.partition(" ")[0]) == ("bottleneck", "inner", "grade")
    assert "a child process of `inner`" in finding.message and "rest" not in profile.vertices
    assert abs(profile.flame(view="critical")["seconds"] - profile.seconds) < 1e-3


def test_the_collector_is_named_with_its_share(gate):
    churning = churn.options(**on(1)).remote(gate)
    gate.wait_for_arrivals(1)

    finding = coordinator.profile_task(churning, 30).findings[0]

    assert "goes to the garbage collector in `churn`" in finding.message and finding.figures["share"] > 0.7
