"""Jobs whose parts share a lock, a resource, a helper or the driver."""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import threading
import time

import ray
from ray.util.placement_group import placement_group

from benchmarks.casebook.case import SLOW, STILL, case
from benchmarks.casebook.jobs import MS, Numbered, started


def flush_cache():
    time.sleep(0.2)


@ray.remote(max_concurrency=4)
class Cache:
    def __init__(self):
        self.lock = threading.Lock()

    def store(self):
        with self.lock:
            flush_cache()


@case("bottleneck", "flush_cache")
def threads_take_turns_at_a_lock():
    cache = Cache.remote()
    while True:
        ray.get([cache.store.remote() for _ in range(8)])
        yield


async def call_model():
    await asyncio.sleep(0.2)


@ray.remote
class Gateway:
    def __init__(self):
        self.slots = asyncio.Semaphore(1)

    async def ask(self):
        async with self.slots:
            await call_model()

    async def resize(self):
        await asyncio.sleep(0.02)
        await asyncio.to_thread(flush_cache)


@case("bottleneck", "call_model", "ask")
def coroutines_take_turns_at_a_semaphore():
    gateway = Gateway.remote()
    while True:
        ray.get([gateway.ask.remote() for _ in range(8)])
        yield


@case("bottleneck", "flush_cache")
def a_coroutine_waits_for_its_thread():
    gateway = Gateway.remote()
    while True:
        ray.get(gateway.resize.remote())
        yield


@ray.remote(max_concurrency=2)
class Bank:
    def __init__(self):
        self.locks, self.both = [threading.Lock(), threading.Lock()], threading.Barrier(2)

    def transfer(self, source):
        with self.locks[source]:
            self.both.wait()
            with self.locks[1 - source]:
                pass


@case((*STILL, "deadlock"), "transfer", settle=1)
def two_threads_lock_in_opposite_orders():
    (bank,) = started([Bank.remote()])
    yield
    ray.get([bank.transfer.remote(source) for source in range(2)])


@ray.remote(resources={"node1": 100})
def embed():
    pass


@ray.remote(resources={"node1": 100})
def index_documents():
    ray.get(embed.remote())


@case("unschedulable", "index_documents", settle=3)
def a_task_holds_what_its_child_wants():
    yield
    ray.get(index_documents.remote())


@ray.remote
def count_words(pages):
    for _ in range(pages):
        tokenize_page()


def tokenize_page():
    time.sleep(0.05)


@case("unschedulable", "tasks_are_outside_the_group_that_has_every_cpu", settle=1)
def tasks_are_outside_the_group_that_has_every_cpu():
    group = placement_group([{"CPU": 2}] * 2)
    group.wait()
    yield
    ray.get([count_words.remote(1) for _ in range(4)])


@case(SLOW, "tokenize_page", "count_words")
def one_partition_is_larger():
    while True:
        ray.get([count_words.remote(pages) for pages in (2, 2, 30, 2)])
        yield


def sort_all():
    time.sleep(0.7)


@ray.remote
def merge(is_slow, *_parts):
    if is_slow:
        sort_all()


def map_reduce(is_slow):
    while True:
        ray.get(merge.remote(is_slow, *(count_words.remote(4) for _ in range(4))))
        yield


@case("bottleneck", "sort_all")
def one_reducer_follows_many_mappers():
    yield from map_reduce(is_slow=True)


@case()
def a_quick_reducer_follows_many_mappers():
    yield from map_reduce(is_slow=False)


def wait_for_marker(path):
    while not os.path.exists(path):
        time.sleep(0.1)


@ray.remote
class Restorer(Numbered):
    def restore(self):
        wait_for_marker("missing" if self.number == 2 else "/")


@case(STILL, "wait_for_marker", who="Restorer(2)", settle=1)
def one_actor_polls_for_a_file_for_ever():
    restorers = started([Restorer.remote(number) for number in range(4)])
    yield
    ray.get([each.restore.remote() for each in restorers])


@ray.remote
class Policy:
    def act(self, weights):
        time.sleep(0.01)


@case("overhead", "weights_are_put_as_lists")
def weights_are_put_as_lists():
    policies = [Policy.remote() for _ in range(2)]
    weights = {layer: [number / 7 for number in range(10_000)] for layer in range(100)}
    while True:
        latest = ray.put(weights)
        ray.get([each.act.remote(latest) for each in policies])
        yield


def check_proof(number):
    time.sleep(0.5 if number == 3 else 0.02)


@ray.remote
class Verifier:
    def __init__(self):
        self.pool = multiprocessing.get_context("fork").Pool(2)

    def verify(self):
        self.pool.map(check_proof, range(6))

    def test(self):
        program = "import time\ndef run_tests(): time.sleep(1.5)\nrun_tests()"
        subprocess.run([sys.executable, "-S", "-c", program], capture_output=True)


@case("bottleneck", "check_proof")
def a_pool_of_children_has_one_hard_item():
    verifier = Verifier.remote()
    while True:
        ray.get(verifier.verify.remote())
        yield


@case("bottleneck", "run_tests", "test")
def each_call_runs_a_python_program():
    verifier = Verifier.remote()
    while True:
        ray.get(verifier.test.remote())
        yield


def update_policy(milliseconds):
    sum(range(milliseconds * MS))


def learn_as_they_come(milliseconds):
    flying = [count_words.remote(4) for _ in range(4)]
    while True:
        _, flying = ray.wait(flying)
        update_policy(milliseconds)
        flying.append(count_words.remote(4))
        yield


@case("bottleneck", "update_policy", settle=2)
def the_driver_cannot_keep_up_with_its_tasks():
    yield from learn_as_they_come(400)


@case(settle=2)
def the_driver_keeps_up_with_its_tasks():
    yield from learn_as_they_come(5)


def write_row():
    time.sleep(0.3)


@case("bottleneck", "write_row", settle=2)
def the_driver_takes_a_dataset_slowly():
    for _ in ray.data.range(400, override_num_blocks=4).iter_batches(batch_size=1):
        write_row()
        yield


@ray.remote(max_retries=-1, retry_exceptions=True)
def upload_part(number):
    if number == 2:
        open_bucket()


def open_bucket():
    time.sleep(0.3)
    raise ConnectionError


@case(STILL, "open_bucket", settle=1)
def one_task_is_retried_for_ever():
    ray.get([upload_part.remote(0) for _ in range(4)])
    yield
    ray.get([upload_part.remote(number) for number in range(6)])
