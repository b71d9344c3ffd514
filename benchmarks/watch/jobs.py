"""Jobs that go in short steps until the file `$HANG_FILE` exists. Each then hangs at a line marked so.

At `$STORE_PORT` is a server that answers a dot, and never answers an exclamation mark.
"""

import asyncio
import fcntl
import os
import queue
import re
import socket
import subprocess
import threading
import time

import ray

from benchmarks.casebook.jobs import FOR_EVER, MS, Numbered, started

MARK = "# hangs here"


def is_time() -> bool:
    return os.path.exists(os.environ["HANG_FILE"])


def compute():
    sum(range(3 * MS))
    time.sleep(0.15)  # stands for a GPU's share of the step


def load():
    time.sleep(0.08)


def is_behind():
    time.sleep(0.03)  # stands for a request
    return is_time()


def download(hangs):
    with socket.create_connection(("127.0.0.1", int(os.environ["STORE_PORT"]))) as connection:
        connection.send(b"!" if hangs else b".")
        connection.recv(1)  # hangs here


@ray.remote(num_cpus=0)
class Barrier:
    def __init__(self, size):
        self.size, self.arrived = size, []

    async def wait(self):
        self.arrived.append(own := asyncio.Future())
        if len(self.arrived) == self.size:
            for each in self.arrived:
                each.set_result(None)
            self.arrived = []
        await own


@ray.remote(num_cpus=0)
class Rank(Numbered):
    lock = None

    def step(self, extra, *arguments):
        load()
        compute()
        if self.number == 1:
            getattr(self, extra)(*arguments)

    def loop(self, barrier, extra, *arguments):
        while True:
            self.step(extra, *arguments)
            ray.get(barrier.wait.remote())

    def back_off(self):
        if is_time():
            time.sleep(FOR_EVER)  # hangs here

    def await_upstream(self):
        while is_behind():  # hangs here
            time.sleep(0.2)  # hangs here

    def flush(self):
        self.lock = self.lock or threading.Lock()
        self.lock.acquire()  # hangs here
        if not is_time():
            self.lock.release()

    def read(self):
        download(is_time())

    def clean(self):
        re.fullmatch(r"(\w+\s?)*", "w" * (80 if is_time() else 4) + "!")  # hangs here

    def convert(self):
        subprocess.run(["sleep", str(FOR_EVER if is_time() else 0.05)])  # hangs here

    def open_cache(self, path):
        with open(path) as first, open(path) as second:
            fcntl.flock(first, fcntl.LOCK_EX if is_time() else fcntl.LOCK_UN)
            fcntl.flock(second, fcntl.LOCK_EX)  # hangs here

    def ask(self, other, me):
        if is_time():
            ray.get(other.tell.remote(me))  # hangs here

    def tell(self, other):
        ray.get(other.__ray_ready__.remote())  # hangs here

    def prefetch(self, batches):
        while True:
            download(is_time())
            batches.put(None)

    def consume(self):
        batches = queue.Queue(1)
        threading.Thread(target=self.prefetch, args=(batches,)).start()
        while True:
            batches.get()
            compute()


def in_calls(extra, arguments=lambda ranks: ()):
    ranks = started([Rank.remote(number) for number in range(2)])
    given = arguments(ranks)
    while True:
        ray.get([each.step.remote(extra, *given) for each in ranks])
        yield


def in_a_loop(extra, *arguments):
    barrier, *ranks = started([Barrier.remote(2), Rank.remote(0), Rank.remote(1)])
    yield
    ray.get([each.loop.remote(barrier, extra, *arguments) for each in ranks])


def a_call_sleeps():
    yield from in_calls("back_off")


def a_call_polls_for_ever():
    yield from in_calls("await_upstream")


def a_call_is_caught_in_a_regex():
    yield from in_calls("clean")


def a_call_waits_for_a_program():
    yield from in_calls("convert")


def two_actors_call_each_other():
    yield from in_calls("ask", lambda ranks: ranks)


def a_rank_takes_its_lock_twice():
    yield from in_a_loop("flush")


def a_ranks_usual_read_gets_no_answer():
    yield from in_a_loop("read")


def a_rank_waits_for_a_locked_file():
    open("cache", "w").close()
    yield from in_a_loop("open_cache", os.path.abspath("cache"))


def a_loader_thread_gets_no_answer():
    (rank,) = started([Rank.remote(0)])
    yield
    ray.get(rank.consume.remote())


@ray.remote(num_cpus=0)
def ingest(may_hang):
    download(may_hang and is_time())
    compute()


def one_task_of_a_wave_gets_no_answer():
    while True:
        ray.get([ingest.remote(number == 1) for number in range(2)])
        yield


def the_driver_gets_no_answer():
    (rank,) = started([Rank.remote(0)])
    while True:
        download(is_time())
        ray.get(rank.step.remote(""))
        yield


def a_task_wants_a_missing_resource():
    while True:
        ref = ingest.options(resources={"tpu": 1} if is_time() else {}).remote(False)
        ray.get(ref)  # hangs here
        yield


@ray.remote(num_cpus=0)
class Engine:
    async def call_tool(self, is_lost):
        await (asyncio.Future() if is_lost else asyncio.sleep(0.1))  # hangs here

    async def episode(self, may_hang):
        await asyncio.sleep(0.15)
        await self.call_tool(may_hang and is_time())


def a_coroutine_never_comes_back():
    (engine,) = started([Engine.remote()])
    while True:
        ray.get([engine.episode.remote(number == 1) for number in range(4)])
        yield


def train(config):
    import ray.train.torch
    import torch

    rank = ray.train.get_context().get_world_rank()
    model = ray.train.torch.prepare_model(torch.nn.Linear(256, 256))
    while True:
        load()
        model(torch.ones(8, 256)).sum().backward()
        compute()
        open(config["begun"], "w").close()
        if rank == 1 and is_time():
            ray.train.report({})  # hangs here


def a_rank_of_ray_train_reports_alone():
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    yield lambda: os.path.exists("begun")
    TorchTrainer(
        train,
        train_loop_config={"begun": os.path.abspath("begun")},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(storage_path=os.getcwd()),
    ).fit()


HANGS = [
    a_call_sleeps,
    a_call_polls_for_ever,
    a_call_is_caught_in_a_regex,
    a_call_waits_for_a_program,
    two_actors_call_each_other,
    a_rank_takes_its_lock_twice,
    a_ranks_usual_read_gets_no_answer,
    a_rank_waits_for_a_locked_file,
    a_loader_thread_gets_no_answer,
    one_task_of_a_wave_gets_no_answer,
    the_driver_gets_no_answer,
    a_task_wants_a_missing_resource,
    a_coroutine_never_comes_back,
]
HANGS_WITH_TORCH = [a_rank_of_ray_train_reports_alone]
