"""A real cluster that is watched, with many jobs on it at once."""

import os
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import coordinator
from benchmarks.casebook.case import Case
from benchmarks.casebook.running import Job, running
from coordinator.head.history import stretch_format
from coordinator.head.history.database import Database
from coordinator.head.history.stretch import Stretch
from tests.support.clusters import local_cluster


@contextmanager
def watched_cluster(nodes: int = 2, cpus: int = 8) -> Iterator[Path]:
    """Gives the history's folder. The jobs get the variables that `jobs` describes."""
    with tempfile.TemporaryDirectory() as folder, ThreadingTCPServer(("127.0.0.1", 0), _Answers) as store:
        store.daemon_threads = True
        threading.Thread(target=store.serve_forever, daemon=True).start()
        env = {"HANG_FILE": os.path.join(folder, "hang"), "STORE_PORT": str(store.server_address[1])}
        with local_cluster(nodes, cpus, env=env):
            coordinator.start(port=0, history=folder)
            coordinator.watch()
            yield Path(folder)


class _Answers(BaseRequestHandler):
    def handle(self) -> None:
        threading.Event().wait(None if self.request.recv(1) == b"!" else 0.08)
        self.request.send(b".")


@contextmanager
def all_running(cases: Iterable[Case]) -> Iterator[dict[str, Job]]:
    began = time.monotonic()

    def start(case: Case) -> tuple[str, Job]:
        job = stack.enter_context(running(case))
        print(f"       {case.name} runs after {time.monotonic() - began:.0f} s", flush=True)
        return case.name, job

    with ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        yield dict(pool.map(start, cases))


class Tape:
    """A copy of the stretches as they were sealed, which the store thins after a minute."""

    def __init__(self) -> None:
        self.bodies: dict[int, bytes] = {}

    @contextmanager
    def recording(self, folder: Path) -> Iterator[None]:
        stop = threading.Event()

        def copy() -> None:
            while True:
                is_last = stop.wait(10)
                with Database(folder).reading() as link:
                    self.bodies.update(link.execute("SELECT id, body FROM stretches WHERE level = 0"))
                if is_last:
                    return

        thread = threading.Thread(target=copy)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def stretches(self) -> list[Stretch]:
        return [stretch_format.decode(body) for _, body in sorted(self.bodies.items())]
