"""Jobs that never end."""

import asyncio
import fcntl
import multiprocessing
import os
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import ray
from ray.util.placement_group import placement_group

from benchmarks.casebook.case import STILL, case
from benchmarks.casebook.jobs import FOR_EVER, MS, Numbered, silent_server, started


@ray.remote
class Planner:
    def plan(self, catalog, me):
        return ray.get(catalog.find.remote(me))

    def refresh(self, me):
        return ray.get(me.limits.remote())

    def limits(self):
        return 8


@ray.remote
class Catalog:
    def find(self, planner):
        return ray.get(planner.limits.remote())


@case("deadlock", "plan", "find", seconds=3)
def two_actors_call_each_other():
    planner, catalog = started([Planner.remote(), Catalog.remote()])
    yield
    ray.get(planner.plan.remote(catalog, planner))


@case("deadlock", "refresh", seconds=3)
def an_actor_calls_itself():
    (planner,) = started([Planner.remote()])
    yield
    ray.get(planner.refresh.remote(planner))


@ray.remote(max_concurrency=1)
class Relay:
    async def forward(self, others):
        return await others[0].forward.remote(others[1:])


@case("deadlock", "forward", seconds=3)
def full_async_actors_in_a_ring():
    first, second = started([Relay.remote(), Relay.remote()])
    yield
    ray.get(first.forward.remote([second, first]))


@ray.remote
def tokenize(text):
    return text.split()


@ray.remote(num_cpus=2)
class Indexer:
    def index(self, text):
        return ray.get(tokenize.remote(text))


@case("unschedulable", "idle_actors_hold_every_cpu", seconds=3)
def idle_actors_hold_every_cpu():
    _pool = started([Indexer.remote(), Indexer.remote()])
    yield
    ray.get([tokenize.remote("a b") for _ in range(6)])


@case("unschedulable", "a_group_wants_gpus", seconds=3)
def a_group_wants_gpus():
    group = placement_group([{"GPU": 1}, {"GPU": 1}])
    yield
    ray.get(group.ready())


@case("unschedulable", "one_actor_too_many", seconds=3)
def one_actor_too_many():
    pool = [*started([Indexer.remote(), Indexer.remote()]), Indexer.remote()]
    yield
    ray.get([each.__ray_ready__.remote() for each in pool])


@ray.remote
def fan_in():
    return ray.get(tokenize.options(resources={"tpu": 1}).remote("a b"))


@case("unschedulable", "fan_in", seconds=3, settle=2)
def a_nested_task_wants_a_missing_resource():
    yield
    ray.get(fan_in.remote())


def read_embeddings():
    time.sleep(FOR_EVER)


@ray.remote
class Layer(Numbered):
    def forward(self, is_long):
        if is_long and self.number == 1:
            read_embeddings()
        return is_long


@case(STILL, "read_embeddings", who="Layer(1)", seconds=3)
def a_stage_of_a_compiled_graph_hangs():
    from ray.dag import InputNode

    layers = [Layer.remote(number) for number in range(3)]
    with InputNode() as node:
        for layer in layers:
            node = layer.forward.bind(node)
    graph = node.experimental_compile()
    ray.get(graph.execute(False))
    yield
    ray.get(graph.execute(True), timeout=FOR_EVER)


def check_proof(steps):
    while steps:
        sum(range(MS))


@ray.remote
class Verifier:
    def verify(self, proofs):
        with ProcessPoolExecutor(2, mp_context=multiprocessing.get_context("fork")) as pool:
            return list(pool.map(check_proof, proofs))


@case(STILL, "check_proof", seconds=3, settle=1)
def a_child_of_a_pool_never_ends():
    (verifier,) = started([Verifier.remote()])
    yield
    ray.get(verifier.verify.remote([0, 0, 1, 0]))


@ray.remote
class Cleaner(Numbered):
    def clean(self, line):
        return re.fullmatch(r"(\w+\s?)*", line) is None


@case(STILL, "clean", who="Cleaner(2)", seconds=3)
def one_actor_is_left_in_a_regex():
    cleaners = started([Cleaner.remote(number) for number in range(4)])
    yield
    ray.get([each.clean.remote("w" * (80 if n == 2 else 4) + "!") for n, each in enumerate(cleaners)])


def download(address):
    with socket.create_connection(address) as connection:
        return connection.recv(1)


@ray.remote
def ingest(address):
    return download(address) if address else time.sleep(0.05)


@case(STILL, "download", seconds=3, settle=1)
def one_task_is_left_on_a_socket():
    server = silent_server()
    ray.get([ingest.remote(None) for _ in range(8)])
    yield
    ray.get([ingest.remote(server.getsockname() if n == 3 else None) for n in range(12)])


@ray.remote
class Ledger:
    def __init__(self):
        self.lock = threading.Lock()

    def balance(self):
        with self.lock:
            return 0

    def transfer(self):
        with self.lock:
            return self.balance()


@case(STILL, "balance", seconds=3)
def an_actor_takes_its_lock_twice():
    (ledger,) = started([Ledger.remote()])
    yield
    ray.get(ledger.transfer.remote())


def open_cache(path):
    with open(path) as file:
        fcntl.flock(file, fcntl.LOCK_EX)


@ray.remote
class Reader:
    def read(self, path):
        open_cache(path)


@case(STILL, "open_cache", seconds=3)
def every_actor_waits_for_a_locked_file():
    readers = started([Reader.remote() for _ in range(3)])
    with open("cache", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        yield
        ray.get([each.read.remote(os.path.abspath("cache")) for each in readers])


def transcode():
    subprocess.run(["sleep", str(FOR_EVER)])


@ray.remote
class Converter:
    def convert(self):
        transcode()


@case(STILL, "transcode", seconds=3)
def a_program_that_is_not_python_never_ends():
    (converter,) = started([Converter.remote()])
    yield
    ray.get(converter.convert.remote())


async def call_tool(is_lost):
    await (asyncio.Future() if is_lost else asyncio.sleep(0.1))


async def generate():
    await asyncio.sleep(0.1)


@ray.remote
class Engine:
    def __init__(self):
        self.episodes = set()

    async def episode(self, is_lost):
        await generate()
        await call_tool(is_lost)

    async def play(self, episodes):
        await asyncio.gather(*(self.episode(number == 3) for number in range(episodes)))

    async def begin(self, is_lost):
        task = asyncio.create_task(self.episode(is_lost))
        self.episodes.add(task)
        task.add_done_callback(self.episodes.discard)


@case("stuck", "call_tool", settle=1)
def one_call_of_many_never_comes_back():
    (engine,) = started([Engine.remote()])
    _lost = engine.episode.remote(True)
    while True:
        ray.get([engine.episode.remote(False) for _ in range(10)])
        yield


@case(STILL, "call_tool", seconds=3, settle=1)
def a_call_gathers_a_coroutine_that_never_ends():
    (engine,) = started([Engine.remote()])
    yield
    ray.get(engine.play.remote(20))


@case("stuck", "call_tool", settle=1)
def one_coroutine_without_a_call_never_comes_back():
    (engine,) = started([Engine.remote()])
    engine.begin.remote(True)
    while True:
        ray.get([engine.episode.remote(False) for _ in range(10)])
        yield
