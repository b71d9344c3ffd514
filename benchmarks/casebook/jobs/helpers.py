"""Jobs on the helpers that come with Ray and Python: pools, queues, events, pipes and retries."""

import asyncio
import copy
import functools
import logging
import os
import queue
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ray

from benchmarks.casebook.case import SLOW, STILL, case
from benchmarks.casebook.jobs import FOR_EVER, Numbered, started
from benchmarks.casebook.jobs.libraries import dataset, serving


def solve_exactly():
    time.sleep(FOR_EVER)


def solve(puzzle):
    return solve_exactly() if puzzle == 5 else puzzle


@case(STILL, "solve_exactly", settle=2)
def one_item_of_rays_process_pool_hangs():
    from ray.util.multiprocessing import Pool

    pool = Pool(3)
    pool.map(solve, range(3))
    yield
    pool.map(solve, range(12), chunksize=1)


@ray.remote
class Converter:
    def convert(self):
        child = subprocess.Popen([sys.executable, "-c", "print('x' * 10**6)"], stdout=subprocess.PIPE)
        child.wait()


@case((*STILL, "deadlock"), "convert", "<module>", settle=1)
def a_child_fills_the_pipe_that_nobody_reads():
    (converter,) = started([Converter.remote()])
    yield
    ray.get(converter.convert.remote())


@ray.remote
class Crawler:
    def __init__(self):
        self.pool = ThreadPoolExecutor(1)

    def fetch_links(self):
        return self.pool.submit(list).result()

    def crawl(self):
        return self.pool.submit(self.fetch_links).result()


@case((*STILL, "deadlock"), "fetch_links", settle=1)
def a_thread_pool_waits_for_itself():
    (crawler,) = started([Crawler.remote()])
    yield
    ray.get(crawler.crawl.remote())


@ray.remote
class Signal:
    def __init__(self):
        self.event = asyncio.Event()

    async def wait_until_set(self):
        await self.event.wait()


@ray.remote
def wait_for_the_start(signal):
    ray.get(signal.wait_until_set.remote())


@case((*STILL, "deadlock"), "wait_until_set", "wait_for_the_start", settle=2)
def a_signal_is_never_sent():
    (signal,) = started([Signal.remote()])
    yield
    ray.get([wait_for_the_start.remote(signal) for _ in range(3)])


@ray.remote
class Writer:
    def __init__(self):
        self.rows = queue.Queue()
        threading.Thread(target=self.rows.get, daemon=True).start()

    def close(self):
        self.rows.put("row")
        self.rows.join()


@case((*STILL, "deadlock"), "close", settle=1)
def a_queue_is_joined_after_its_thread_has_gone():
    (writer,) = started([Writer.remote()])
    yield
    ray.get(writer.close.remote())


def with_retries(function):
    @functools.wraps(function)
    def retrying(*arguments):
        for attempt in range(5):
            try:
                return function(*arguments)
            except ConnectionError:
                time.sleep(0.03 * 2**attempt)
        return None

    return retrying


@with_retries
def read_from_the_mirror(is_down):
    if is_down:
        raise ConnectionError


@ray.remote
class Mirror(Numbered):
    def download(self):
        read_from_the_mirror(self.number == 1)
        time.sleep(0.05)


@case(SLOW, "retrying", who="Mirror(1)")
def one_actor_backs_off_and_retries():
    mirrors = started([Mirror.remote(number) for number in range(3)])
    while True:
        ray.get([mirror.download.remote() for mirror in mirrors])
        yield


class Shipper(logging.Handler):
    def emit(self, record):
        time.sleep(0.01)


@ray.remote
class Tally:
    def __init__(self):
        self.log = logging.Logger("tally")
        self.log.addHandler(Shipper())

    def add(self, rows):
        for row in rows:
            self.log.warning("row %s", row)


@ray.remote
def make_rows():
    time.sleep(0.02)
    return range(10)


@case("bottleneck", "emit")
def an_actor_logs_each_row_to_a_slow_handler():
    tally = Tally.remote()
    while True:
        ray.get([tally.add.remote(make_rows.remote()) for _ in range(4)])
        yield


@ray.remote
class Population:
    def __init__(self):
        self.genomes = [{"genes": list(range(30))} for _ in range(4000)]

    def snapshot(self):
        return len(copy.deepcopy(self.genomes))


@ray.remote
def evaluate(population):
    ray.get(population.snapshot.remote())
    time.sleep(0.01)


@case("bottleneck", "snapshot")
def every_task_has_an_actor_copy_its_state():
    population = Population.remote()
    while True:
        ray.get([evaluate.remote(population) for _ in range(3)])
        yield


def load_the_model():
    time.sleep(0.4)


@ray.remote
def predict():
    load_the_model()
    time.sleep(0.02)


@case(("bottleneck", "overhead", "hotspot"), "load_the_model")
def each_task_loads_its_model_anew():
    while True:
        ray.get([predict.remote() for _ in range(8)])
        yield


@ray.remote
def discover():
    while True:
        try:
            return ray.get_actor("registry")
        except ValueError:
            time.sleep(0.2)


@case(STILL, "discover", settle=1)
def a_task_looks_for_an_actor_that_was_never_made():
    yield
    ray.get(discover.remote())


@ray.remote
class Translator(Numbered):
    def translate(self, page):
        time.sleep(0.05)
        return page


@case(("low_parallelism", "bottleneck"), "translate", "every_call_goes_to_the_first_actor")
def every_call_goes_to_the_first_actor():
    translators = started([Translator.remote(number) for number in range(4)])
    while True:
        ray.get([translators[page % 1].translate.remote(page) for page in range(12)])
        yield


@case()
def an_actor_pool_keeps_its_actors_fed():
    pool = ray.util.ActorPool(started([Translator.remote(number) for number in range(4)]))
    while True:
        list(pool.map_unordered(lambda actor, page: actor.translate.remote(page), range(40)))
        yield


@ray.remote(max_concurrency=2)
class Monitored:
    def heartbeat(self):
        while True:
            time.sleep(1)

    def step(self):
        time.sleep(0.1)


@case()
def workers_keep_a_heartbeat_call_open():
    workers = started([Monitored.remote() for _ in range(3)])
    _beats = [worker.heartbeat.remote() for worker in workers]
    while True:
        ray.get([worker.step.remote() for worker in workers])
        yield


@ray.remote
def stream_lines():
    for line in range(20):
        time.sleep(0.05)
        yield line


@case()
def several_generators_stream_at_once():
    while True:
        streams = [stream_lines.remote() for _ in range(4)]
        for lines in zip(*streams, strict=True):
            ray.get(list(lines))
        yield


@ray.remote
class Fetcher:
    async def fetch_all(self):
        await asyncio.gather(*(asyncio.sleep(0.1 + page / 500) for page in range(50)))


@case()
def async_actors_gather_many_waits():
    fetchers = started([Fetcher.remote() for _ in range(3)])
    while True:
        ray.get([fetcher.fetch_all.remote() for fetcher in fetchers])
        yield


def look_up_address(row):
    time.sleep(0.03)
    return row


class Geocoder:
    def __call__(self, row):
        return look_up_address(row)


@case("bottleneck", "look_up_address", settle=3)
def a_dataset_maps_row_by_row_through_one_actor():
    import ray.data

    rows = ray.data.range(4000, override_num_blocks=400).map(Geocoder, concurrency=1)
    for _ in rows.filter(lambda row: row["id"] % 2).iter_batches(batch_size=5):
        yield


def load_index(sign):
    open(sign, "w").close()
    time.sleep(FOR_EVER)


class Retriever:
    def __init__(self, sign):
        load_index(sign)

    def __call__(self, batch):
        return batch


@case(STILL, "load_index", settle=1)
def the_actor_of_a_dataset_never_finishes_loading():
    yield lambda: os.path.exists("begun")
    dataset(4).map_batches(Retriever, concurrency=1, fn_constructor_args=[os.path.abspath("begun")]).count()


def check_permissions():
    time.sleep(0.06)


class Gate:
    def check(self):
        check_permissions()


class Shop:
    def __init__(self, gate):
        self.gate = gate

    async def __call__(self, request):
        for _ in range(3):
            await self.gate.check.remote()


@case(("bottleneck", "blocked_event_loop"), "check_permissions", load=("/", 6, 0.0))
def each_request_asks_one_replica_three_times():
    from ray import serve

    options = {"ray_actor_options": {"num_cpus": 0}}
    shop = serve.deployment(Shop, max_ongoing_requests=50, **options)
    yield from serving(shop.bind(serve.deployment(Gate, **options).bind()))
