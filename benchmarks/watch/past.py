"""The time to look back over one hour of 100 workers, from a store that is thinned as it would be."""

import asyncio
import statistics
import tempfile
import time
from dataclasses import replace

import numpy as np

from benchmarks.report import Report
from coordinator.client.service import decode
from coordinator.head.history.stretch import Stretch
from coordinator.profile.columns import TIMES, Columns, Rows, narrow
from coordinator.profile.gauges import Gauges
from coordinator.profile.model import Node
from coordinator.profile.segment import Segment
from coordinator.profile.stacks import Location, StackTable
from coordinator.request.watching import Range
from rayflame_workers.gauges import MEMORY, Gauge
from rayflame_workers.protocol import BATCH_SECONDS, ON_CPU, SLOT_SECONDS, Effort, TrackId
from tests.support.profiles import call, frame, node_usage
from tests.support.simulated.world import EPOCH, simulate

HOUR = 3600
NODES, WORKERS_PER_NODE = 10, 10
STACKS, DEPTH = 300, 30
INTERVAL = 0.1
SLOW_RANK = 37  # the others wait for it a third of the time
TRIES = 3


def measure(report: Report) -> None:
    async def scene(world) -> list[float]:
        store, rng, table = world.head._watcher._keeper.store, np.random.default_rng(0), _stacks()
        # Those that will be thinned at once are made whole, which is quicker.
        starts = [*range(0, HOUR - 90, 30), *range(HOUR - 90, HOUR, int(BATCH_SECONDS))]
        first = EPOCH + -EPOCH % HOUR
        for start, end in zip(starts, [*starts[1:], HOUR], strict=True):
            store.add([_stretch(first + start, first + end, table, rng)])
        await asyncio.sleep(0)
        world.epoch = first + HOUR - world.now
        while store.thin(first + HOUR):
            pass
        return [await _look_back(world, first) for _ in range(TRIES)]

    with tempfile.TemporaryDirectory() as folder:
        times = simulate(scene, folder)
    note = f"worst {max(times):.2f} s"
    report.figure("Looking back over one hour of 100 workers", statistics.median(times), "s", 2, note)


async def _look_back(world, since: float) -> float:
    began = time.perf_counter()
    profile = decode(await world.head.result((await world.head.look_back(Range(since)))["id"]))
    first = profile.findings[0]
    seconds = time.perf_counter() - began
    assert profile.samples == NODES * WORKERS_PER_NODE * HOUR / INTERVAL
    assert f"rank={SLOW_RANK}" in first.message and first.frame.startswith("slow"), first
    return seconds


def _stacks() -> StackTable:
    """They share the user's loop, and part ways in a library. The last two are the ranks' own."""
    frames = [
        frame("Trainer.train"),
        *(frame(name) for name in ("load", "forward", "backward", "slow", "barrier")),
    ]
    frames += [frame(f"layer{number}", "nn/modules.py", 10 * number, "library") for number in range(400)]
    rng = np.random.default_rng(0)
    stacks = [
        (0, 1 + at % 3, *range(6, DEPTH - 1), *rng.integers(DEPTH, 400, 5).tolist()) for at in range(STACKS)
    ]
    return StackTable(
        frames, [Location(at, each.line + 1) for at, each in enumerate(frames)], [*stacks, (0, 4), (0, 5)]
    )


def _stretch(start: float, end: float, table: StackTable, rng: np.random.Generator) -> Stretch:
    """Each sample is in a random stack, and a few of those have most of them."""
    slots, samples = round((end - start) / SLOT_SECONDS), round((end - start) / INTERVAL)
    weights, segments, nodes = 1 / np.arange(1, STACKS + 1), [], {}
    for node in range(NODES):
        node_id, ranks = f"{node:056x}", range(node * WORKERS_PER_NODE, (node + 1) * WORKERS_PER_NODE)
        works, size = [call(rank, 0, "Trainer.train") for rank in ranks], len(ranks) * samples
        stack = rng.choice(STACKS, size, p=weights / weights.sum())
        own = np.where(np.repeat(ranks, samples) == SLOW_RANK, STACKS, STACKS + 1)
        stack = np.where(rng.random(size) < 0.35, own, stack)
        slot, ones = np.tile(np.arange(samples) * slots // samples, len(ranks)), np.ones(size, int)
        rows = Rows._make(
            map(narrow, (stack, ones * ON_CPU, slot, ones * 0, ones, ones * int(INTERVAL * 1e6)))
        )
        times = np.zeros((len(ranks), len(TIMES)))
        times[:, 0] = end - start
        levels = 10**6 + rng.integers(0, 1000, len(ranks) * slots)
        points = [np.repeat(range(len(ranks)), slots), np.tile(range(slots), len(ranks)), *[levels] * 3]
        gauges = [Gauge(MEMORY, each.pid, each.pid, job_id=each.job_id) for each in works]
        segments.append(
            Segment(
                node_id,
                start,
                [TrackId(each, each.pid, each.pid, "MainThread", "task") for each in works],
                Columns(rows, np.full(len(ranks), samples), times).compacted(1),
                Gauges([node_id] * len(ranks), gauges, np.column_stack(points).astype(np.int32)),
            )
        )
        ends = np.arange(start, end, BATCH_SECONDS) + BATCH_SECONDS
        usage = [node_usage(at, BATCH_SECONDS, cores=16) for at in ends.tolist()]
        nodes[node_id] = Node(node_id, "host", ["outside"], Effort(end - start, samples, size), usage)
    stretch = Stretch(start, end, INTERVAL, SLOT_SECONDS, table, segments, nodes, watched=[(start, end)])
    running = frozenset(track.work.lease_key for track in stretch.tracks)
    return replace(stretch, was_running=running, running=running)
