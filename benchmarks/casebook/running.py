"""Starts a case's job on the cluster, with the load and the noise around it."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import pairwise

import ray
import requests

from benchmarks.casebook.case import Case
from tests.support import faults
from tests.support.clusters import free_port
from tests.support.jobs import wait_for

START_SECONDS = 180


@dataclass
class Job:
    id: str = ""
    round_ends: list[float] = field(default_factory=list)

    def round_seconds(self, since: float) -> float:
        """The mean, over the rounds that begin after `since`."""
        wait_for(lambda: sum(end >= since for end in self.round_ends) >= 3)
        ends = [end for end in self.round_ends if end >= since]
        return statistics.fmean(later - earlier for earlier, later in pairwise(ends))


@contextmanager
def running(case: Case, fixed: bool = False) -> Iterator[Job]:
    job, port = Job(), free_port()
    command = [sys.executable, "-m", "benchmarks.casebook.driver", case.job.__module__, case.name]
    env = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address, "CASEBOOK_PORT": str(port)}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        options = {"env": env, "cwd": folder, "stdout": subprocess.PIPE, "stderr": log, "text": True}
        driver = stack.enter_context(_process([*command, *["fixed"] * fixed], **options))
        threading.Thread(target=_note_rounds, args=(driver, job), daemon=True).start()
        wait_for(lambda: job.round_ends or driver.poll() is not None, START_SECONDS)
        if not job.round_ends:
            log.seek(0)
            raise RuntimeError(f"{case.name} ended before its first round:\n{log.read()[-2000:]}")
        if case.load:
            stack.enter_context(_clients(f"http://127.0.0.1:{port}", *case.load))
        time.sleep(case.settle)
        yield job


@contextmanager
def all_cores_taken() -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(len(os.sched_getaffinity(0))):
            stack.enter_context(_process([sys.executable, "-c", "while True: pass"]))
        yield


def end_serve() -> None:
    """Its actors outlive the driver."""
    for actor in ray.util.list_named_actors(all_namespaces=True):
        if actor["namespace"] == "serve":
            faults.kill_actor(ray.get_actor(**actor)._actor_id.hex())


def _note_rounds(driver: subprocess.Popen, job: Job) -> None:
    for line in driver.stdout:
        job.id, end = line.split()
        job.round_ends.append(float(end))


@contextmanager
def _process(command: list[str], **options) -> Iterator[subprocess.Popen]:
    # A group and not a session: Linux may share the cores out by session.
    process = subprocess.Popen(command, preexec_fn=os.setpgrp, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def _clients(address: str, path: str, clients: int, pause: float) -> Iterator[None]:
    stop = threading.Event()

    def ask() -> None:
        with requests.Session() as session:
            while not stop.wait(pause):
                session.get(address + path, timeout=60)

    threads = [threading.Thread(target=ask) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()
