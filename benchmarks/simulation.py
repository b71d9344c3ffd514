"""A cluster of simulated nodes for the real coordinator. Its agents replay batches that a real agent made."""

import asyncio
import random
import statistics
import time
from collections.abc import AsyncIterator

import ray

from coordinator.head.actor import Coordinator
from coordinator.head.rounds.agents import AgentPool
from coordinator.head.rounds.book import batch_seconds
from coordinator.head.rounds.workshop import Workshop
from coordinator.remote.metrics import published_durations
from rayflame_workers import protocol
from rayflame_workers.agent import Agent
from rayflame_workers.ray_private.records import JobRecord, NodeRecord
from tests.support.clusters import wait_for
from tests.support.faults import state

WORKERS = 64
STACKS = 2000
DEPTH = 40
REAL_WORKERS = 16
# Of equal length with what takes their place, so that a replay needs no packing.
NODE_MARK, ROUND_MARK, STREAM_MARK = "N" * 8, "R" * 16, "S" * 20


@ray.remote(num_cpus=0)
def wander(seed: int) -> None:
    """Visits `STACKS` stacks at random, `DEPTH` deep with Ray's frames."""
    steps = {"time": time}
    for branch in range(10):
        exec(f"def step_{branch}(path):\n    path[0](path[1:]) if path else time.sleep(0.01)", steps)
    shared = random.Random(0)
    paths = [[steps[f"step_{shared.randrange(10)}"] for _ in range(DEPTH - 3)] for _ in range(STACKS)]
    rng = random.Random(seed)
    while True:
        first, *rest = rng.choice(paths)
        first(rest)


def capture(nodes: int) -> list[tuple[float, bytes]]:
    """The batches of one default round on one of `nodes` nodes, each with its time in the window.

    A real agent samples 16 real workers in four rounds, each of which stands for 16 of the 64.
    """
    refs = [wander.remote(seed) for seed in range(REAL_WORKERS)]
    (node,) = state().nodes().values()
    wait_for(
        lambda: sum(each.busy for each in state().executors([node])[node.node_id] or ()) >= REAL_WORKERS, 120
    )
    agent = ray.remote(Agent).options(max_concurrency=8, namespace=protocol.NAMESPACE).remote(node)
    selection = protocol.Selection(vertex="wander")
    ray.get(agent.ready.remote(selection))
    rounds = []
    for _ in range(WORKERS // REAL_WORKERS):
        request = protocol.SampleRequest(
            ROUND_MARK, STREAM_MARK, selection, 0.05, 100, cpu_budget=2, batch_seconds=batch_seconds(nodes)
        )
        unpacker = protocol.BatchUnpacker()
        rounds.append(
            [unpacker.unpack(ray.get(ref)) for ref in agent.sample.remote(protocol.pack_value(request))]
        )
    packer = protocol.BatchPacker()
    ray.kill(agent)
    for ref in refs:
        ray.cancel(ref, force=True)
    return [
        (statistics.mean(part.usage.end for part in parts), packer.pack(_side_by_side(parts)))
        for parts in zip(*rounds, strict=True)
    ]


def _side_by_side(parts: tuple[protocol.SampleBatch, ...]) -> protocol.SampleBatch:
    traces, rows, tracks = {}, protocol.new_rows(), []
    for copy, part in enumerate(parts):
        locations, stacks = protocol.unpack_traces(part.stacks)
        indexes = [traces.setdefault(tuple(locations[at] for at in stack), len(traces)) for stack in stacks]
        own = protocol.new_rows(part.rows)
        for at in range(0, len(own), protocol.ROW_WIDTH):
            own[at] = indexes[own[at]]
        rows += own
        for track in part.tracks:
            work, mark = track.track.work, f"{NODE_MARK}{copy}"
            renamed = work._replace(task_id=mark + work.task_id[9:], worker_id=mark + work.worker_id[9:])
            tracks.append(track._replace(track=track.track._replace(work=renamed)))
    return parts[0]._replace(
        node_id=NODE_MARK + "0" * 48,
        stack_keys=b"".join(map(protocol.trace_key, traces)),
        stacks=protocol.pack_traces(list(traces)),
        rows=rows.tobytes(),
        tracks=tracks,
        running=list({track.track.work.lease_key for track in tracks}),
    )


@ray.remote(num_cpus=0, max_concurrency=5000, enable_task_events=False)
class Replayer:
    """All the agents, in one process. Their batches reach the coordinator through Ray, as real ones do."""

    def __init__(self, batches: list[tuple[float, bytes]]) -> None:
        self._batches = batches

    async def sample(self, node: str, packed_request: bytes) -> AsyncIterator[bytes]:
        request, arrived = protocol.unpack_request(packed_request), time.monotonic()
        offset = random.uniform(1.1, request.batch_seconds) - self._batches[0][0]  # as agents spread theirs
        for position, (due, batch) in enumerate(self._batches, 1):
            due += offset if position < len(self._batches) else 0
            await asyncio.sleep(arrived - request.elapsed + due - time.monotonic())
            stream = protocol.pack_value(request.stream)
            batch = batch.replace(protocol.pack_value(STREAM_MARK), stream, 1)
            yield batch.replace(ROUND_MARK.encode(), request.round_id.encode(), 1).replace(
                NODE_MARK.encode(), node.encode()
            )
            self._last_reply = time.time()

    async def last_reply(self) -> float:
        return self._last_reply


class _Link:
    def __init__(self, node: NodeRecord) -> None:
        self.users, self.last_used, self.has_answered = 0, 0.0, False
        self._node = node.node_id[:8]

    async def ready(self, selection: protocol.Selection) -> None:
        pass

    async def sample(self, request: bytes) -> AsyncIterator[bytes]:
        async for batch in _Link.replayer.sample.remote(self._node, request):
            yield await batch

    def finish(self, stream: str) -> None:
        pass

    def kill(self) -> None:
        pass


class _Cluster:
    """What the GCS would say. Every node is busy, and no task has ended."""

    def __init__(self, nodes: int) -> None:
        ids = [f"{number:08x}" + "0" * 48 for number in range(nodes)]
        self._nodes = {each: NodeRecord(each, f"host-{each[:8]}", "", "", False, True) for each in ids}

    def nodes(self) -> dict[str, NodeRecord]:
        return self._nodes

    def jobs(self) -> dict[str, JobRecord]:
        return {}

    def executors(self, nodes: list[NodeRecord]) -> dict[str, None]:
        return dict.fromkeys(node.node_id for node in nodes)

    def attempts(self, task_id: str) -> list:
        return []

    def worker(self, worker_id: str) -> None:
        return None

    actor = worker

    def tasks(self, limit: int, **filters: object) -> tuple[list, int]:
        return [], 0


class SimulatedCoordinator(Coordinator):
    def __init__(self, settings, nodes: int, replayer) -> None:
        self._nodes, _Link.replayer = nodes, replayer
        super().__init__(settings)

    def _make_workshop(self) -> Workshop:
        agents = AgentPool()
        agents.link_type = _Link
        return Workshop(_Cluster(self._nodes), agents, published_durations())
