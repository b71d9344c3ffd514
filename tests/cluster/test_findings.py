"""Each kind of finding on a real cluster, beside a healthy twin."""

import asyncio
import hashlib
import os
import re
import threading
import time

import psutil
import pytest
import ray

import coordinator
from tests.support.clusters import on
from tests.support.jobs import burn, rest, spin, wait_for

RANKS = 8


def of_kind(profile, *kinds):
    return [finding for finding in profile.findings if finding.kind in kinds]


def function_of(finding):
    return finding.frame.split()[0].rpartition(".")[2]


def subtask_of(profile, finding):
    return next(each for each in profile.vertices[finding.vertex].subtasks if each.index == finding.subtask)


def assert_no_alarm(profile, vertex, subtasks):
    assert len(profile.vertices[vertex].subtasks) >= subtasks
    assert of_kind(profile, "straggler", "stuck") == []


@ray.remote(num_cpus=0)
class Meeting:
    def __init__(self):
        self.barriers = {}

    async def attend(self, key):
        arrived, everyone = self.barriers.setdefault(key, ([], asyncio.Event()))
        arrived.append(key)
        if len(arrived) == RANKS:
            everyone.set()
        await everyone.wait()


def load_batch():
    time.sleep(0.2)


def checkpoint():
    time.sleep(0.9)


def until_ready(ref):
    ready = ref.future()
    while not ready.done():
        pass


def update_metrics():
    lock = threading.Lock()
    with lock, lock:
        pass


@ray.remote
class Trainer:
    def __init__(self, rank, meeting):
        self.rank, self.meeting = rank, meeting

    def __repr__(self):
        return f"Trainer(rank={self.rank})"

    def train(self, gate, name, steps, fault=None, spins=False):
        gate.arrive()
        for step in range(steps):
            load_batch()
            if fault and self.rank == 2:
                fault()
            met = self.meeting.attend.remote((name, step))
            if spins:
                until_ready(met)
            else:
                ray.get(met)


@pytest.fixture
def train(gate):
    meeting = Meeting.remote()
    trainers = [Trainer.options(**on(rank % 2)).remote(rank, meeting) for rank in range(RANKS)]
    ray.get([each.__ray_ready__.remote() for each in (meeting, *trainers)])
    names = []

    def start(name, steps, *options):
        names.append(name)
        refs = [each.train.remote(gate, name, steps, *options) for each in trainers]
        gate.wait_for_arrivals(RANKS * len(names))
        return refs

    coordinator.dump()  # starts the agents, so that no window opens late
    return start


def test_a_slow_rank_and_then_a_hung_one_among_eight(train):
    def sampled(refs):
        profile = coordinator.profile_task(refs, max=200)
        ray.get(refs)
        return profile

    assert_no_alarm(sampled(train("balanced", 15)), "Trainer.train", RANKS)
    for spins in False, True:
        profile = sampled(train(f"slow {spins}", 4, checkpoint, spins))
        [finding] = of_kind(profile, "straggler", "stuck")
        assert finding == profile.findings[0]
        assert (finding.kind, function_of(finding)) == ("straggler", "checkpoint")
        assert subtask_of(profile, finding).label == "Trainer(rank=2)"

    train("hung", 1, update_metrics)
    where = r"at tests/cluster/test_findings.py:\d+"
    wanted = rf"7 of 8 wait in `ray.get` {where}; Trainer\(rank=2\) waits in `update_metrics` {where}\."
    dump = wait_for(lambda: re.search(wanted, (dump := coordinator.dump()).summary) and dump)
    groups = [group for group in dump.groups if group.threads[0].vertex == "Trainer.train" and not group.idle]
    assert [(len(group.threads), group.state) for group in groups] == [(1, "sleeping"), (7, "sleeping")]
    assert len({thread.node_id for thread in groups[1].threads}) == 2
    profile = coordinator.profile_cluster(max=40)
    finding = profile.findings[0]
    assert (finding.kind, function_of(finding)) == ("stuck", "update_metrics")
    assert finding.line == update_metrics.__code__.co_firstlineno + 2
    assert {subtask_of(profile, each).label for each in of_kind(profile, "stuck", "straggler")} == {
        "Trainer(rank=2)"
    }


def parse():
    burn(0.013)


def score():
    burn(0.004)


def parse_again():
    burn(0.4)


@ray.remote
def convert(gate, is_slow):
    gate.arrive()
    while not gate.is_open():
        parse()
        score()
        if is_slow:
            parse_again()


@pytest.mark.parametrize("slow", [None, 2])
def test_one_of_four_long_tasks_on_a_slow_path(gate, slow):
    start = time.time()
    refs = [convert.options(**on(index % 2)).remote(gate, index == slow) for index in range(4)]
    gate.wait_for_arrivals(4)
    # Tasks that started further apart than the window is long could just be in different phases.
    profile = coordinator.profile_task(refs, max=60, interval=max(0.05, (time.time() - start) / 30))
    if slow is None:
        assert_no_alarm(profile, "convert", 4)
    else:
        [finding] = of_kind(profile, "straggler")
        assert function_of(finding) == "parse_again"
        # Now and then every sample falls into the slow path, and the task also looks stuck there.
        named = {subtask_of(profile, each).task_id for each in of_kind(profile, "straggler", "stuck")}
        assert named == {refs[slow].task_id().hex()}
    [hotspot] = of_kind(profile, "hotspot")
    assert (hotspot.vertex, function_of(hotspot)) == ("convert", "burn")


@ray.remote
def fetch(gate=None):
    if gate:
        rest(gate)
    else:
        time.sleep(0.3)


def test_a_task_far_slower_than_its_finished_siblings(gate):
    one_at_a_time = fetch.options(resources={"node1": 50}, num_cpus=0)
    with coordinator.record(interval=0.02) as recording:
        ray.get([one_at_a_time.remote() for _ in range(12)])
    assert_no_alarm(recording.profile, "fetch", 8)

    ref = one_at_a_time.remote(gate)
    gate.wait_for_arrivals(1)
    profile = coordinator.profile_task(ref, max=60)
    [finding] = of_kind(profile, "straggler")
    assert function_of(finding) == "rest"
    assert finding.figures["peers"] >= 8 and finding.figures["usual_seconds"] >= 0.3


def tokenize(gate):
    spin(gate)


def digest(gate):
    data = bytes(50_000_000)
    gate.arrive()
    while not gate.is_open():
        hashlib.sha256(data)  # releases the GIL


@ray.remote(max_concurrency=4)
class Threaded:
    def work(self, function, gate):
        function(gate)


def test_threads_that_fight_for_the_gil(gate):
    actor = Threaded.remote()
    for function in digest, tokenize:
        actor.work.remote(function, gate)
    gate.wait_for_arrivals(2)
    healthy = coordinator.profile_executor(actor, max=40)
    assert healthy.vertices["Threaded.work"].samples and of_kind(healthy, "gil_contention") == []

    for _ in range(2):
        actor.work.remote(tokenize, gate)
    gate.wait_for_arrivals(4)
    [finding] = of_kind(coordinator.profile_executor(actor, max=40), "gil_contention")
    assert function_of(finding) == "burn"
    assert "`tokenize`" in finding.message and "digest" not in finding.message


def query_database():
    time.sleep(0.3)


@ray.remote
class Server:
    async def politely(self, gate):
        gate.arrive()
        while not gate.is_open():
            burn(0.002)
            await asyncio.sleep(0)

    async def sleeping(self, gate):
        gate.arrive()
        while not gate.is_open():
            query_database()
            await asyncio.sleep(0.01)

    async def computing(self, gate):
        gate.arrive()
        burn(0.4)


def test_calls_that_hold_up_an_event_loop(gate):
    actor = Server.remote()
    for _ in range(3):
        actor.politely.remote(gate)
    gate.wait_for_arrivals(3)
    healthy = coordinator.profile_executor(actor, max=40)
    assert healthy.vertices["Server.politely"].samples and of_kind(healthy, "blocked_event_loop") == []

    with coordinator.record(interval=0.02) as recording:
        for _ in range(5):
            ray.get(actor.computing.remote(gate))
    [finding] = of_kind(recording.profile, "blocked_event_loop")
    assert (finding.vertex, function_of(finding)) == ("Server.computing", "burn")

    actor.sleeping.remote(gate)
    gate.wait_for_arrivals(9)
    [finding] = of_kind(coordinator.profile_executor(actor, max=40), "blocked_event_loop")
    assert (finding.vertex, function_of(finding)) == ("Server.sleeping", "query_database")


@ray.remote
class Pinned:
    def __init__(self, core):
        os.sched_setaffinity(0, {core})

    def work(self, function, gate):
        function(gate)


def test_work_without_a_core_names_its_node(gate):
    core = min(os.sched_getaffinity(0))
    actors = [Pinned.options(**on(node)).remote(core) for node in (0, 1, 1, 1)]
    refs = [actor.work.remote(spin if index else rest, gate) for index, actor in enumerate(actors)]
    gate.wait_for_arrivals(4)
    profile = coordinator.profile_task(refs, max=40)
    [finding] = of_kind(profile, "cpu_starved")
    [node_id] = [node["NodeID"] for node in ray.nodes() if "node1" in node["Resources"]]
    assert finding.node_id == node_id and node_id[:8] in finding.message
    assert finding.figures["share"] > 0.6


@ray.remote
class Mixed:
    def pid(self):
        return os.getpid()

    def work(self, gate):
        import numpy

        gate.arrive()
        matrix = numpy.ones((500, 500))
        helper = threading.Thread(target=burn, args=(1.0,))
        helper.start()
        end = time.monotonic() + 2
        while time.monotonic() < end:
            matrix @ matrix
        helper.join()
        time.sleep(0.5)


def test_usage_agrees_with_the_operating_system(gate):
    actor = Mixed.options(runtime_env={"env_vars": {"OMP_NUM_THREADS": "2"}}).remote()
    process = psutil.Process(ray.get(actor.pid.remote()))
    with coordinator.record() as recording:
        before = sum(process.cpu_times()[:2])
        ray.get(actor.work.remote(gate))
        used = sum(process.cpu_times()[:2]) - before
    usage = recording.profile.vertices["Mixed.work"].usage
    print(usage, used)
    assert usage.user + usage.system == pytest.approx(used, rel=0.1)
    assert usage.waiting >= 0.4
