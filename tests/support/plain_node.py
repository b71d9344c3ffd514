"""The real sampler and the real merger on plain processes, with no Ray. Each process stands for a driver."""

import os
import random
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from coordinator.report.profile import Profile
from rayflame_workers.protocol import BatchPacker, BatchUnpacker, SampleRequest, Selection
from rayflame_workers.ray_private.records import WorkerRecord
from rayflame_workers.sampling.batches import BatchMaker
from rayflame_workers.sampling.loop import Loop
from rayflame_workers.sampling.processes import Processes
from rayflame_workers.sampling.sampler import Sampler
from rayflame_workers.sampling.survey import Member
from rayflame_workers.sampling.works import Works
from tests.support.profiles import INTERVAL, NODE, merger

MEMORY_JOBS = Path(__file__).parents[2] / "benchmarks" / "memory_jobs.py"


@contextmanager
def running(jobs):
    """Each job is a list of command lines of `memory_jobs.py`. Gives their processes, ready to begin."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    started = [
        [subprocess.Popen([sys.executable, MEMORY_JOBS, *map(str, each)], **options) for each in job]
        for job in jobs
    ]
    try:
        for process in sum(started, []):  # noqa: RUF017
            process.stdout.readline()
        yield started
    finally:
        for process in sum(started, []):  # noqa: RUF017
            process.kill()
            process.communicate()


def nudge(processes):
    for process in processes:
        print(file=process.stdin, flush=True)


class PlainNode:
    def __init__(self, jobs):
        """`jobs` are lists of processes."""
        self._jobs = [f"{number + 1:08x}" for number in range(len(jobs))]
        members = [
            Member(each.pid, WorkerRecord(f"{each.pid:056x}", NODE, each.pid, job_id, True, ""))
            for job_id, job in zip(self._jobs, jobs, strict=True)
            for each in job
        ]
        loop = Loop(time.monotonic, time.thread_time)
        self._sampler = Sampler(
            loop, Processes(lambda: members, loop.clock), time.process_time, random.Random()
        )
        threading.Thread(target=loop.run, daemon=True).start()
        self._sampler.prepare(Selection()).result()

    def profiles(self, seconds):
        """One for each job, all from one round."""
        survey = SimpleNamespace(actor=lambda _: None, running_tasks=lambda _: [])
        request = SampleRequest("round", "stream", Selection(), INTERVAL, round(seconds / INTERVAL))
        requests = [request._replace(selection=Selection(job_id)) for job_id in self._jobs]
        makers = [BatchMaker(each, NODE, survey, Works(None, survey)) for each in requests]
        round_, cuts = self._sampler.begin(request), []
        while not (cuts and cuts[-1].final):
            cuts.append(round_.cuts.get(timeout=60))
            if isinstance(cuts[-1], Exception):
                raise cuts[-1]
        return [_merged(map(maker.make, cuts), seconds) for maker in makers]


def _merged(batches, seconds):
    merged, packer, unpacker = merger(seconds=seconds), BatchPacker(), BatchUnpacker()
    for batch in batches:
        merged.add(unpacker.unpack(packer.pack(batch)))
    return Profile._of(merged.snapshot().profile())
