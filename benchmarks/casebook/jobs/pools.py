"""Jobs that wait through a queue, a pool, a poll or a thread, where no line names the slow task."""

import asyncio
import queue as local_queues
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ray
from ray.util import ActorPool
from ray.util.queue import Queue

from benchmarks.casebook.case import SLOW, STILL, case
from benchmarks.casebook.jobs import FOR_EVER, Numbered, started


def list_bucket():
    time.sleep(0.3)


@ray.remote
def produce(queue, is_slow):
    while True:
        list_bucket() if is_slow else time.sleep(0.02)
        queue.put("item")


def insert_row():
    time.sleep(0.3)


@ray.remote
def consume(queue, is_slow):
    while True:
        queue.get()
        insert_row() if is_slow else time.sleep(0.02)


@ray.remote
def warm_up():
    time.sleep(0.5)


def conveyor(slow_producer, consumers):
    queue = Queue(maxsize=2)
    ray.get([warm_up.remote() for _ in range(4)])
    yield
    ray.get(
        [
            produce.remote(queue, slow_producer),
            *(consume.remote(queue, not slow_producer) for _ in range(consumers)),
        ]
    )


@case("bottleneck", "list_bucket", settle=1)
def consumers_wait_for_one_producer():
    yield from conveyor(slow_producer=True, consumers=2)


@case("bottleneck", "insert_row", settle=1)
def a_full_queue_holds_its_producer_back():
    yield from conveyor(slow_producer=False, consumers=1)


def swap_model_in():
    time.sleep(0.6)


@ray.remote
class Predictor(Numbered):
    def predict(self, has_one_slow):
        time.sleep(0.1)
        if has_one_slow and self.number == 1:
            swap_model_in()


def pooled(has_one_slow):
    pool = ActorPool(started([Predictor.remote(number) for number in range(3)]))
    while True:
        list(pool.map(lambda actor, _: actor.predict.remote(has_one_slow), range(6)))
        yield


@case(SLOW, "swap_model_in", who="Predictor(1)")
def one_actor_of_a_pool_is_slow():
    yield from pooled(has_one_slow=True)


@case()
def an_even_pool():
    yield from pooled(has_one_slow=False)


def acquire_license():
    time.sleep(FOR_EVER)


@ray.remote
def solve(number):
    acquire_license() if number == 1 else time.sleep(0.1)


@case(STILL, "acquire_license", settle=2)
def a_driver_polls_for_a_task_that_hangs():
    ray.get([solve.remote(0) for _ in range(8)])
    waiting = [solve.remote(number) for number in range(6)]
    yield
    while waiting:
        _, waiting = ray.wait(waiting, timeout=0)
        time.sleep(0.5)


def read_object():
    time.sleep(0.4)


@ray.remote
class Prefetcher:
    def step(self):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(read_object).result()
        time.sleep(0.05)


@case("bottleneck", "read_object")
def a_call_waits_for_its_own_thread():
    prefetcher = Prefetcher.remote()
    while True:
        ray.get(prefetcher.step.remote())
        yield


@ray.remote
class Feeder:
    def __init__(self, is_slow):
        self.batches = local_queues.Queue(2)
        threading.Thread(target=self.prefetch, args=(is_slow,), daemon=True).start()

    def prefetch(self, is_slow):
        while True:
            self.batches.put(read_object() if is_slow else None)

    def step(self):
        self.batches.get()
        time.sleep(0.1)


def feed(is_slow):
    feeders = [Feeder.remote(is_slow) for _ in range(2)]
    while True:
        ray.get([each.step.remote() for each in feeders])
        yield


@case("bottleneck", "read_object")
def a_prefetching_thread_falls_behind():
    yield from feed(is_slow=True)


@case()
def a_prefetching_thread_keeps_up():
    yield from feed(is_slow=False)


def run_batch():
    time.sleep(0.25)


@ray.remote
class Backend:
    def infer(self):
        run_batch()


@ray.remote
class Router:
    async def route(self, backend):
        await asyncio.sleep(0.01)
        await backend.infer.remote()


@case("bottleneck", "run_batch")
def an_async_driver_waits_through_a_router():
    router, backend = started([Router.remote(), Backend.remote()])

    async def ask():
        await asyncio.gather(*(router.route.remote(backend) for _ in range(4)))

    while True:
        asyncio.run(ask())
        yield


def load_weights():
    time.sleep(FOR_EVER)


@ray.remote
class Replica:
    def __init__(self, number):
        if number == 1:
            load_weights()


@case(STILL, "load_weights", settle=3)
def one_constructor_never_returns():
    yield
    started([Replica.remote(number) for number in range(3)])


def evaluate_all():
    time.sleep(0.5)


@ray.remote
def stage(is_slow, _before=None):
    evaluate_all() if is_slow else time.sleep(0.05)


@case("bottleneck", "evaluate_all")
def the_middle_of_a_chain_of_arguments_is_slow():
    while True:
        ray.get(stage.remote(False, stage.remote(True, stage.remote(False))))
        yield
