"""Memory over a simulated week. Each hour has a new job, which runs a while. The clock skips the rest."""

import asyncio
import gc
import sys
import tempfile
from itertools import count

from benchmarks.report import Report
from coordinator.request.watching import DEFAULT_WATCH_INTERVAL, Range, WatchRequest
from tests.support.simulated.stepping import Job, hang_after
from tests.support.simulated.world import simulate
from tests.workers.sampling.node import Node, call_of

HOURS, SETTLED_HOURS = 168, 72  # by then the caches are full, and the store has all its levels
SECONDS_PER_HOUR = 20


def measure(report: Report) -> None:
    with tempfile.TemporaryDirectory() as folder:
        blocks, incidents, stored = simulate(_head, folder, nodes=2, longest=10**6)
    _report(report, "Coordinator", blocks, f"{incidents} incidents, {stored / 1e6:.1f} MB stored")
    _report(report, "Agent", _agent())


def _report(report: Report, name: str, blocks: list[int], note: str = "") -> None:
    """Blocks are Python's own count of what it has allocated. A day's least leaves out what is in passing."""
    growth = min(blocks[-24:]) - min(blocks[SETTLED_HOURS - 24 : SETTLED_HOURS])
    note = f"{growth:+,} of {blocks[-1]:,} blocks. {note}"
    report.figure(f"{name}: memory from day 3 to day 7", 100 * growth / blocks[-1], "%", 1, note)


def _blocks() -> int:
    gc.collect()
    return sys.getallocatedblocks()


async def _head(world) -> tuple[list[int], int, int]:
    """Every fourth job hangs, every other is looked back at, and each day a node is replaced."""
    await world.head.watch(WatchRequest())
    gc.freeze()
    blocks = []
    for hour in range(HOURS):
        job_id = (hour + 2).to_bytes(4, "little").hex()
        world.gcs.add_job(job_id)
        job = Job(world, ranks=2, in_calls=hour % 3 > 0, job=job_id, seed=hour)
        world.play(hang_after(job, "a_usual_read", 10 if hour % 4 == 0 else 1000))
        await asyncio.sleep(SECONDS_PER_HOUR)
        world.scripts.clear()
        world.end_job(job_id)
        if hour % 2:
            await world.head.look_back(Range(-600.0))
        if hour % 24 == 23:
            world.lose_node(1)
            world.add_node()
            world.node_ids[1] = world.node_ids[-1]
        await asyncio.sleep(3)
        world.epoch += 3600 - SECONDS_PER_HOUR - 3
        for own in (world.gcs.actors, world.gcs.workers, *(each.requests for each in world.agents)):
            own.clear()  # the simulation's own records are not what is measured
        del world.gcs.jobs[job_id]
        blocks.append(_blocks())
    return blocks, len(await world.head.incidents()), (await world.head.watch_status())["stored_bytes"]


def _agent() -> list[int]:
    """The real sampler on made-up processes. Each hour has a new stream, and each second new calls."""
    node, calls, blocks = Node(workers=16, read_seconds=1e-4), count(), []
    node.prepare()
    for _ in range(HOURS):
        node.begin(DEFAULT_WATCH_INTERVAL, round(SECONDS_PER_HOUR / DEFAULT_WATCH_INTERVAL))
        for _ in range(SECONDS_PER_HOUR + 1):
            for worker, process in enumerate(node.processes.all):
                process.reader.threads[0].tag = call_of(worker, next(calls))
            node.run(seconds=1)
        node._results.clear()
        node.clock.now += 3600 - SECONDS_PER_HOUR
        blocks.append(_blocks())
    return blocks
