"""Jobs in the shape of RL and inference systems: controllers, engines, buffers and tools."""

import asyncio
import fcntl
import logging
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import ray
from ray.util.placement_group import placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from benchmarks.casebook.case import SLOW, STILL, case
from benchmarks.casebook.jobs import FOR_EVER, MS, Numbered, silent_server, started


def score_answer():
    time.sleep(0.5)


def pause():
    time.sleep(0.1)


@ray.remote
class Role(Numbered):
    def generate(self):
        pause()

    def reward(self, is_slow):
        score_answer() if is_slow else pause()

    def update(self):
        pause()


def phases(slow_rewards):
    workers = started([Role.remote(number) for number in range(4)])
    while True:
        ray.get([each.generate.remote() for each in workers])
        ray.get([each.reward.remote(number in slow_rewards) for number, each in enumerate(workers)])
        ray.get([each.update.remote() for each in workers])
        yield


@case(SLOW, "score_answer", who="Role(3)")
def one_worker_is_slow_in_one_phase():
    yield from phases(slow_rewards=[3])


@case()
def even_phases():
    yield from phases(slow_rewards=[])


def sample_batch():
    sum(range(150 * MS))


@ray.remote
class Replay:
    def add(self, _episode):
        pass

    def sample(self):
        sample_batch()


@ray.remote
class Agent:
    def collect(self, replay):
        while True:
            time.sleep(0.05)
            ray.get(replay.add.remote("episode"))

    def learn(self, replay):
        while True:
            ray.get(replay.sample.remote())
            time.sleep(0.01)


@case("bottleneck", "sample_batch", settle=1)
def endless_loops_share_a_slow_buffer():
    replay, learner, *collectors = started([Replay.remote(), *(Agent.remote() for _ in range(3))])
    yield
    ray.get([learner.learn.remote(replay), *(each.collect.remote(replay) for each in collectors)])


@case("bottleneck", "sample_batch", settle=1)
def endless_loops_share_a_slow_buffer_while_the_driver_sleeps():
    replay, learner, *collectors = started([Replay.remote(), *(Agent.remote() for _ in range(3))])
    _loops = [learner.learn.remote(replay), *(each.collect.remote(replay) for each in collectors)]
    yield
    time.sleep(FOR_EVER)


@case("bottleneck", "sample_batch")
def the_driver_asks_from_a_pool_of_threads():
    replay = Replay.remote()
    with ThreadPoolExecutor(3) as pool:
        while True:
            list(pool.map(lambda _: ray.get(replay.sample.remote()), range(3)))
            yield


@case("bottleneck", "sample_batch")
def the_driver_polls_with_a_timeout():
    replay = Replay.remote()
    while True:
        waiting = [replay.sample.remote() for _ in range(4)]
        while waiting:
            _, waiting = ray.wait(waiting, num_returns=len(waiting), timeout=0.1)
        yield


class SlowHandler(logging.Handler):
    def emit(self, record):
        time.sleep(0.3)


@ray.remote
class Tracker:
    def __init__(self):
        self.log = logging.Logger("metrics")
        self.log.addHandler(SlowHandler())

    def note(self):
        self.log.warning("step")


@ray.remote
def train_steps(tracker):
    for _ in range(3):
        pause()
        ray.get(tracker.note.remote())


@case("bottleneck", "emit")
def every_task_reports_to_a_slow_logger():
    tracker = Tracker.remote()
    while True:
        ray.get([train_steps.remote(tracker) for _ in range(3)])
        yield


@ray.remote
def save_result(path):
    with sqlite3.connect(path, timeout=FOR_EVER) as database:
        database.execute("create table results (value)")


@case(STILL, "save_result", settle=3)
def the_driver_holds_the_database_of_its_task():
    database = sqlite3.connect("results.db")
    database.execute("begin exclusive")
    yield
    ray.get(save_result.remote(os.path.abspath("results.db")))


def convert_weights():
    time.sleep(FOR_EVER)


@ray.remote
class Downloader(Numbered):
    def fetch(self, path):
        with open(path, "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            convert_weights()


@case(STILL, "convert_weights", settle=1)
def the_holder_of_a_file_lock_hangs():
    downloaders = started([Downloader.remote(number) for number in range(4)])
    yield
    ray.get([each.fetch.remote(os.path.abspath("weights.lock")) for each in downloaders])


async def call_tool(address):
    reader, _writer = await asyncio.open_connection(*address)
    await reader.read()


@ray.remote
class Environment(Numbered):
    async def step(self, address):
        await (call_tool(address) if self.number == 1 else asyncio.sleep(0.05))


@ray.remote
class Manager:
    async def rollout(self, environments, address):
        await asyncio.gather(*(each.step.remote(address) for each in environments))


@case(STILL, "call_tool", who="Environment(1)", settle=1)
def a_tool_never_answers_one_environment():
    server = silent_server()
    manager, *environments = started([Manager.remote(), *(Environment.remote(n) for n in range(3))])
    yield
    ray.get(manager.rollout.remote(environments, server.getsockname()))


@ray.remote(num_cpus=1)
def in_a_group():
    pass


@ray.remote(num_cpus=1)
class Trial:
    def run(self):
        ray.get(in_a_group.remote())


@case("unschedulable", "run", settle=2)
def a_child_is_caught_in_its_parents_full_group():
    group = placement_group([{"CPU": 1}])
    strategy = PlacementGroupSchedulingStrategy(group, placement_group_capture_child_tasks=True)
    (trial,) = started([Trial.options(scheduling_strategy=strategy).remote()])
    yield
    ray.get(trial.run.remote())


@ray.remote
def wait_for_leader(box):
    ray.get(box[0].state.remote())


@ray.remote
class Leader:
    def state(self):
        pass

    def run(self, me):
        ray.get(wait_for_leader.remote([me]))


@case("deadlock", "run", "wait_for_leader", settle=3)
def a_task_calls_back_the_actor_that_waits_for_it():
    (leader,) = started([Leader.remote()])
    yield
    ray.get(leader.run.remote(leader))


@ray.remote
def run_shard():
    time.sleep(0.3)


@case()
def tasks_within_tasks():
    @ray.remote(num_cpus=0)
    def evaluate():
        ray.get([run_shard.remote() for _ in range(2)])

    while True:
        ray.get([evaluate.remote() for _ in range(2)])
        yield


@case()
def a_brief_checkpoint_now_and_then():
    workers = started([Role.remote(number) for number in range(3)])
    while True:
        for _ in range(15):
            ray.get([each.update.remote() for each in workers])
        ray.get(workers[0].generate.remote())
        yield
