"""What the sampled Ray workers do. Each workload yields the processes that do its work."""

import asyncio
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil
import ray

from benchmarks import accuracy, programs
from tests.support.clusters import free_port
from tests.support.faults import state
from tests.support.jobs import wait_for

WORKERS = 8
BRIEF_SECONDS = 0.02


@ray.remote(num_cpus=0)
class Worker:
    def pid(self) -> int:
        return os.getpid()

    def park(self, count: int) -> None:
        programs.park(count)

    def prepare(self, program: str) -> int:
        self.steps = programs.PROGRAMS[program]()
        next(self.steps)
        return os.getpid()

    def run(self) -> None:
        for _ in self.steps:
            pass

    def count(self, seconds: float) -> float:
        """Loops per second."""

        def leaf() -> float:
            loops, began = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - began) < seconds:
                loops += 1
                sum(range(200))
            return loops / elapsed

        return programs.deep(leaf)

    def perform(self, workload: str, seconds: float) -> None:
        result = accuracy.WORKLOADS[workload](seconds)
        if result:
            asyncio.run(result)

    def drain_dataset(self) -> None:
        rows = ray.data.range(10**9, override_num_blocks=10**4)
        pool = ray.data.ActorPoolStrategy(size=WORKERS - 1)
        summaries = rows.map_batches(Summarize, batch_format="pandas", batch_size=2000, compute=pool)
        for _ in summaries.iter_internal_ref_bundles():
            pass

    def submit_once(self) -> list[int]:
        return ray.get([brief.remote(0.2) for _ in range(2 * WORKERS)])

    def keep_submitting(self) -> None:
        queued = []
        while True:
            queued += [brief.remote(BRIEF_SECONDS) for _ in range(4 * WORKERS - len(queued))]
            _, queued = ray.wait(queued, num_returns=WORKERS)

    def send_requests(self, url: str) -> None:
        import aiohttp

        async def client(session: aiohttp.ClientSession) -> None:
            order = {"customer": "c-17", "lines": [{"item": f"i{n}", "count": n} for n in range(20)]}
            while True:
                async with session.post(url, json=order, raise_for_status=True) as response:
                    await response.json()

        async def load() -> None:
            async with aiohttp.ClientSession() as session:
                await asyncio.gather(*(client(session) for _ in range(4 * WORKERS)))

        asyncio.run(load())


class Summarize:
    def __call__(self, batch):
        return programs.summarize_orders(batch)


@ray.remote(num_cpus=1)
def brief(seconds: float) -> int:
    programs.deep(lambda: time.sleep(seconds))
    return os.getpid()


def yield_to_profilers(pids: Sequence[int]) -> None:
    """With fewer cores than workers, a profiler could otherwise not keep its rate."""
    niceness = 10 if len(pids) <= 2 * WORKERS else 19
    for pid in pids:
        for thread in psutil.Process(pid).threads():
            with suppress(ProcessLookupError, PermissionError):  # it has ended, or is lower already
                os.setpriority(os.PRIO_PROCESS, thread.id, niceness)


@contextmanager
def running(program: str, count: int = WORKERS, parked: int = 0) -> Iterator[list[int]]:
    workers = [Worker.remote() for _ in range(count)]
    ray.get([worker.park.remote(parked) for worker in workers])
    pids = ray.get([worker.prepare.remote(program) for worker in workers])
    yield_to_profilers(pids)
    calls = [worker.run.remote() for worker in workers]
    yield pids
    _end(workers, calls)


def _end(workers: list, calls: list[ray.ObjectRef]) -> None:
    ended, _ = ray.wait(calls, timeout=0)
    assert not ended, f"the workload stopped early: {ray.get(ended)}"
    for worker in workers:
        ray.kill(worker)


def _pids_of(*class_names: str) -> list[int]:
    return [each.pid for each in state().actors() if each.class_name.startswith(class_names) and each.pid]


@contextmanager
def ray_data() -> Iterator[list[int]]:
    """A pool of actors, and the process that schedules their work."""
    driver = Worker.remote()
    pid, call = ray.get(driver.pid.remote()), driver.drain_dataset.remote()
    wait_for(lambda: len(_pids_of("MapWorker")) == WORKERS - 1, 120)
    time.sleep(3)  # for their first batches, which import much
    yield [pid, *_pids_of("MapWorker")]
    _end([driver], [call])


@contextmanager
def serve_app() -> Iterator[list[int]]:
    """FastAPI replicas, their proxy, and the client that keeps them busy."""
    from fastapi import FastAPI
    from ray import serve

    def make_app() -> FastAPI:
        from pydantic import BaseModel

        class Line(BaseModel):
            item: str
            count: int

        class Order(BaseModel):
            customer: str
            lines: list[Line]

        app = FastAPI()

        @app.post("/quote")
        async def quote(order: Order):
            await asyncio.sleep(0.002)
            return {"order": order, "prices": [line.count * 1.5 for line in order.lines]}

        return app

    port, options = free_port(), {"num_replicas": WORKERS - 2, "logging_config": {"enable_access_log": False}}
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    serve.run(serve.deployment(**options)(serve.ingress(make_app)(type("Shop", (), {}))).bind())
    client = Worker.remote()
    pid, call = ray.get(client.pid.remote()), client.send_requests.remote(f"http://127.0.0.1:{port}/quote")
    yield [pid, *_pids_of("ServeReplica", "ProxyActor")]
    _end([client], [call])
    serve.shutdown()


@contextmanager
def short_tasks() -> Iterator[list[int]]:
    """A worker for each of the cluster's CPUs, and the process that feeds them."""
    feeder, pids = Worker.remote(), set()
    while len(pids) < WORKERS:
        pids = set(ray.get(feeder.submit_once.remote()))
    pid, call = ray.get(feeder.pid.remote()), feeder.keep_submitting.remote()
    yield [pid, *pids]
    _end([feeder], [call])
