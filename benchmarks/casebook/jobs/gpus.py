"""Jobs that hold GPUs. These are stand-ins: a kernel is a sleep, which NVML's stand-in is then told of."""

import asyncio
import time

import ray

from benchmarks.casebook.case import case
from benchmarks.casebook.jobs import FOR_EVER, Numbered, started
from tests.support.gpus import set_load

PERIOD = 0.5  # over which NVML measures the load


class Device:
    def __init__(self):
        self.index = int(ray.get_gpu_ids()[0])
        self.began, self.busy = time.monotonic(), 0.0

    def count(self, since):
        now = time.monotonic()
        self.busy += now - since
        if now - self.began >= PERIOD:
            set_load(self.index, round(100 * self.busy / (now - self.began)))
            self.began, self.busy = now, 0.0

    def compute(self, seconds):
        began = time.monotonic()
        time.sleep(seconds)
        self.count(began)


@ray.remote(num_cpus=0)
class ImageStore:
    def fetch_images(self):
        time.sleep(0.15)


@ray.remote(num_cpus=0)
class Ring:
    def __init__(self):
        self.arrived = None

    async def meet(self):
        if self.arrived is None:
            self.arrived = asyncio.Event()
            await self.arrived.wait()
        else:
            arrived, self.arrived = self.arrived, None
            arrived.set()


@ray.remote(num_gpus=1, num_cpus=0)
class Rank(Numbered):
    def fit(self, service, fault):
        self.device = Device()
        while True:
            if fault == "loader":
                ray.get(service.fetch_images.remote())
            self.device.compute(0.05)
            if fault == "checkpoint":
                self.upload_checkpoint()
            if fault == "sequences":
                if self.number == 1:
                    self.attend_to_long_sequence()
                self.all_reduce(service)

    def upload_checkpoint(self):
        time.sleep(0.15)

    def attend_to_long_sequence(self):
        self.device.compute(0.2)

    def all_reduce(self, service):
        """As with NCCL, a kernel runs for as long as it waits."""
        began = time.monotonic()
        ray.get(service.meet.remote())
        self.device.count(began)


def two_ranks(fault):
    service = Ring.remote() if fault == "sequences" else ImageStore.remote()
    _, *ranks = started([service, Rank.remote(0), Rank.remote(1)])
    for rank in ranks:
        rank.fit.remote(service, fault)
    yield
    time.sleep(FOR_EVER)


@case("gpu_idle", "fetch_images", gpus=2, settle=1)
def gpus_wait_for_their_loader():
    yield from two_ranks("loader")


@case("gpu_idle", "upload_checkpoint", gpus=2, settle=1)
def gpus_idle_during_checkpoints():
    yield from two_ranks("checkpoint")


@case(("gpu_idle", "straggler"), "attend_to_long_sequence", gpus=2, settle=1)
def a_rank_spins_for_a_slower_one():
    yield from two_ranks("sequences")


@case(gpus=2, settle=1)
def gpus_are_busy():
    yield from two_ranks("")
