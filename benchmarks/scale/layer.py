"""What a layer of merging actors could save: the same streams, shared out among one, two or four of them.

They only merge. A real layer would also have to keep leases, and to hand its results to the coordinator.
"""

import asyncio
import gc
import time

import ray

from benchmarks.report import Report
from benchmarks.scale import simulation, subject
from coordinator.head.rounds.book import batch_seconds
from coordinator.profile.merge import Merger
from coordinator.profile.model import ProfileData
from rayflame_workers import protocol
from tests.support.clusters import local_cluster

NODES, WINDOW = 1000, 5.0
UNNICED = {"runtime_env": {"env_vars": {"RAY_worker_niceness": "0"}}}


@ray.remote(num_cpus=0, enable_task_events=False, **UNNICED)
class Merging:
    def __init__(self) -> None:
        gc.disable()  # the coordinator, too, puts its collections off

    async def take(self, replayer, nodes: range, opened: float) -> float:
        """Returns the seconds from the window's end to its last merge."""
        merger = Merger(ProfileData("", "", opened, WINDOW, simulation.INTERVAL))

        async def stream(node: int) -> None:
            request = protocol.SampleRequest(
                subject.ROUND_MARK, "", protocol.Selection(), simulation.INTERVAL, None, time.time() - opened
            )._replace(batch_seconds=batch_seconds(NODES))
            unpacker = protocol.BatchUnpacker()
            async for reference in replayer.sample.remote(f"{node:08x}", protocol.pack_value(request)):
                batch = unpacker.unpack(await reference)
                merger.add(batch)
                if batch.final:
                    return

        await asyncio.gather(*map(stream, nodes))
        assert merger.samples == len(nodes) * simulation.WORKERS * round(WINDOW / simulation.INTERVAL)
        return time.time() - opened - WINDOW


def measure(report: Report) -> None:
    batches = subject.packed(simulation.plain(simulation.node_batches(NODES, WINDOW, waiting=False)))
    with local_cluster(nodes=1):
        replayer = subject.Replayer.options(**UNNICED).remote(batches, simulation.NODE_MARK.encode())
        for count in (1, 2, 4):
            actors = [Merging.remote() for _ in range(count)]
            ray.get([each.__ray_ready__.remote() for each in (replayer, *actors)])
            opened = time.time()
            shares = [
                each.take.remote(replayer, range(at, NODES, count), opened) for at, each in enumerate(actors)
            ]
            report.figure(f"End of window to the last merge, in {count} of them", max(ray.get(shares)), "s")
