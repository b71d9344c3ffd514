"""Times one round of whichever rayflame is on the path: this one or the released one.

It is run as a script, and imports nothing else from this tree.
"""

import asyncio
import json
import os
import pickle
import random
import re
import statistics
import sys
import threading
import time
from array import array
from collections import Counter
from functools import partial
from itertools import chain
from pathlib import Path
from types import SimpleNamespace

import psutil
import ray
import requests

import coordinator
from rayflame_workers import protocol
from rayflame_workers.ray_private.cluster import Cluster

IS_RELEASED = not hasattr(protocol, "BatchPacker")
if IS_RELEASED:
    from coordinator.actor import Coordinator
    from coordinator.agents import AgentLink, AgentPool
    from coordinator.metrics import published_durations
    from coordinator.runner import Workshop
    from coordinator.settings import Settings

    from coordinator import launch
else:
    from coordinator.head.actor import Coordinator
    from coordinator.head.rounds.agents import AgentLink
    from coordinator.head.rounds.workshop import Workshop
    from coordinator.remote import launch
    from coordinator.remote.metrics import published_durations
    from coordinator.remote.settings import Settings

ROUND_MARK, STREAM_MARK = "R" * 16, "S" * 20
TREE_EVERY_SECONDS = 15
ANSWER_SECONDS = 300 if IS_RELEASED else 120


def packed(batches: list[dict]) -> list[tuple[float, bytes]]:
    """Each with its time in the window."""

    def make(kind, fields, **changes):
        return kind(**{name: value for name, value in (fields | changes).items() if name in kind._fields})

    def part(fields):
        track = fields["track"] | {"work": make(protocol.Work, fields["track"]["work"])}
        if IS_RELEASED:
            return make(protocol.TrackPart, fields | track)
        return make(protocol.TrackPart, fields, track=make(protocol.TrackId, track))

    def rows(columns):
        """The first release has no waits, and takes one row after another."""
        if IS_RELEASED:
            return array("I", chain.from_iterable(zip(*columns[:3], *columns[4:], strict=True))).tobytes()
        return columns

    pack, found = protocol.pack if IS_RELEASED else protocol.BatchPacker().pack, []
    for fields in batches:
        batch = make(
            protocol.SampleBatch,
            fields,
            round_id=ROUND_MARK,
            stream=STREAM_MARK,
            rows=rows(fields["rows"]),
            tracks=[part(each) for each in fields["tracks"]],
            effort=make(protocol.Effort, fields["effort"]),
            usage=make(protocol.NodeUsage, fields["usage"]),
            waits=[make(protocol.Wait, each) for each in fields["waits"] if not IS_RELEASED],
        )
        found.append((batch.usage.end, pack(batch)))
    return found


@ray.remote(num_cpus=0, max_concurrency=5000, enable_task_events=False)
class Replayer:
    """All the agents, in one process. Their batches reach the coordinator through Ray, as real ones do."""

    def __init__(self, batches: list[tuple[float, bytes]], node_mark: bytes) -> None:
        self._batches, self._node_mark = batches, node_mark

    async def sample(self, node: str, packed_request: bytes):
        request, arrived = protocol.unpack_request(packed_request), time.monotonic()
        offset = random.uniform(1.1, request.batch_seconds) - self._batches[0][0]  # as agents spread theirs
        for position, (due, batch) in enumerate(self._batches, 1):
            due += offset if position < len(self._batches) else 0
            await asyncio.sleep(arrived - request.elapsed + due - time.monotonic())
            batch = batch.replace(protocol.pack_value(STREAM_MARK), protocol.pack_value(request.stream), 1)
            batch = batch.replace(ROUND_MARK.encode(), request.round_id.encode(), 1)
            yield batch.replace(self._node_mark, node.encode())


class SimulatedCoordinator(Coordinator):
    def __init__(self, settings, gcs_address: str, replayer) -> None:
        self._gcs_address, self._replayer = gcs_address, replayer
        super().__init__(settings)

    def _make_workshop(self) -> Workshop:
        replayer = self._replayer

        class Link(AgentLink):
            users, last_used, has_answered = 0, 0.0, False  # the released pool keeps these in its links

            def __init__(self, node) -> None:
                sample = SimpleNamespace(remote=partial(replayer.sample.remote, node.node_id[:8]))
                self._actor = SimpleNamespace(sample=sample)

            async def ready(self, selection) -> None:
                pass

            def finish(self, stream: str) -> None:
                pass

            def kill(self) -> None:
                pass

        if not IS_RELEASED:
            return Workshop(Cluster(self._gcs_address), published_durations(), Link)
        agents = AgentPool()
        agents.link_type = Link
        return Workshop(Cluster(self._gcs_address), agents, published_durations())

    async def pid(self) -> int:
        return os.getpid()


class Routes:
    def __init__(self, url: str) -> None:
        self._url, self._session = url + "api/", requests.Session()
        self._session.trust_env = False
        self._session.headers["Authorization"] = f"Bearer {os.environ.get('RAY_AUTH_TOKEN')}"

    def ask(self, path: str, method: str = "GET", **options) -> requests.Response:
        response = self._session.request(method, self._url + path, timeout=ANSWER_SECONDS, **options)
        assert response.ok, response.text
        return response


class StatusPoller(threading.Thread):
    def __init__(self, url: str, route: str) -> None:
        super().__init__(daemon=True)
        self.waits, self.status, self.done_at = [], {}, 0.0
        self.is_done, self.may_stop = threading.Event(), threading.Event()
        self._routes, self._route = Routes(url), route

    def run(self) -> None:
        while not self.may_stop.wait(0.05):
            began = time.time()
            self.status = self._routes.ask(self._route, params={"details": False}).json()
            self.waits.append(time.time() - began)
            if self.status["state"] != "sampling" and not self.is_done.is_set():
                self.done_at = time.time()
                self.is_done.set()


def measure(setup: dict) -> dict:
    ray.init(setup["ray"], logging_level="ERROR")
    settings = launch.ensure_web(Settings(port=0))
    replayer = Replayer.options(runtime_env={"env_vars": {"RAY_worker_niceness": "0"}}).remote(
        packed(setup["batches"]), setup["node_mark"].encode()
    )
    arguments = (settings, setup["gcs"], replayer)
    if IS_RELEASED:
        actor = launch._create(launch.COORDINATOR, SimulatedCoordinator, arguments)
    else:
        actor = launch.create(launch.Role("coordinator", "__main__:SimulatedCoordinator"), *arguments).handle
    process, routes = psutil.Process(ray.get(actor.pid.remote())), Routes(settings.url)
    ray.get(replayer.__ray_ready__.remote())
    routes.ask("stats")
    cpu_before = sum(process.cpu_times()[:2])
    route = "profiles/" + routes.ask("profiles", "POST", json={"max": setup["max"]}).json()["id"]
    poller, tree_seconds = StatusPoller(settings.url, route), []

    def build_a_tree() -> None:
        began = time.time()
        routes.ask(f"{route}/flame")
        tree_seconds.append(time.time() - began)

    poller.start()
    while not poller.is_done.wait(TREE_EVERY_SECONDS):
        assert poller.is_alive()
        if setup["trees"] and poller.status["window"] - poller.status["seconds"] > TREE_EVERY_SECONDS / 2:
            build_a_tree()
    details = routes.ask(route).json()
    findings_at, cpu_seconds = time.time(), sum(process.cpu_times()[:2]) - cpu_before
    if setup["trees"]:
        build_a_tree()
        ray.get(actor.wait.remote(details["id"]))  # until it is in the history
    poller.may_stop.set()
    poller.join()
    closed = details["started"] + details["seconds"]
    figures = {
        "to_profile": poller.done_at - closed,
        "to_findings": findings_at - closed,
        "cpu_seconds": cpu_seconds,
        "peak_bytes": 1024
        * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]),
        "status_p99": statistics.quantiles(poller.waits, n=100, method="inclusive")[98],
        "status_most": max(poller.waits),
        "tree_seconds": max(tree_seconds, default=0),
        "samples": details["samples"],
        "findings": [each["kind"] for each in details["findings"]],
        "problems": Counter(each["cause"] for each in details["problems"]),
        "operations": {
            key: each["mean"] * each["count"]
            for key, each in routes.ask("stats").json()["operations"].items()
        },
    }
    coordinator.stop()
    return figures


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(measure(pickle.loads(Path(sys.argv[1]).read_bytes()))))
