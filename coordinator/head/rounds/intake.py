"""Takes one round's batches: each is unpacked, entered in the book, and merged beside the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from coordinator.head.rounds.nodes import Nodes
from coordinator.head.rounds.trail import Trail
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.plan import Plan
from coordinator.head.targets.whereabouts import SMALL_CLUSTER_NODES, Sightings
from coordinator.profile.merge import Merger
from coordinator.profile.model import ProfileData
from rayflame_workers.protocol import BatchUnpacker, SampleBatch, Selection


class Receipt(NamedTuple):
    node_id: str
    has_samples: bool
    final: bool


async def take_batch(
    shop: Workshop, unpacker: BatchUnpacker, packed: bytes, merge: Callable[[SampleBatch, float], bool]
) -> Receipt | None:
    """None for a batch that the book does not accept. `merge` is also given the time of its arrival."""
    arrived = shop.clock()
    with shop.attention.holding_a_batch():
        async with shop.intake:
            batch = unpacker.unpack(packed)
            if not shop.book.accept(batch):
                return None
            merging = asyncio.get_running_loop().run_in_executor(shop.merge_thread, merge, batch, arrived)
            return Receipt(batch.node_id, await asyncio.shield(merging), batch.final)


class Intake:
    def __init__(self, shop: Workshop, plan: Plan, data: ProfileData) -> None:
        self.merger = Merger(data)
        self.trail = Trail(plan.selection, plan.awaited) if plan.follows_waits else None
        self.kinds: frozenset[tuple[str, str]] = frozenset()  # of the work that was sampled: job id, kind
        self._shop = shop
        self._plan = plan

    @property
    def selection(self) -> Selection:
        """What the agents are to sample."""
        return self.trail.selection if self.trail else self._plan.selection

    def may_widen(self, nodes: int) -> bool:
        """Whether an early batch from each of so many nodes is worth its cost."""
        return self.trail is not None and nodes <= SMALL_CLUSTER_NODES

    def sightings(self, nodes: Nodes) -> Sightings:
        jobs = frozenset(job_id for job_id, kind in self.kinds if kind not in ("driver", "ray"))
        seen = Sightings(frozenset(nodes.delivering()), frozenset(nodes.expected()), jobs)
        if self.trail and self.trail.has_widened:
            return seen._replace(awaited=self.trail.awaited(), wider=self.trail.selection)
        return seen

    def release(self) -> None:
        """Lets go of the segments. The finished profile has its own copy, and findings need the room."""
        samples, self.merger = self.merger.samples, Merger(self.merger.head)
        self.merger.samples = samples

    async def take(self, unpacker: BatchUnpacker, packed: bytes) -> Receipt | None:
        return await take_batch(self._shop, unpacker, packed, self._merge)

    def _merge(self, batch: SampleBatch, now: float) -> bool:
        """Says whether the round has a use for any of the batch's samples."""
        with self._shop.durations.timed("merge"):
            parts = self.trail.sift(batch, now) if self.trail else [batch]
            for part in parts:
                self.merger.add(part)
                self.kinds |= {(each.track.work.job_id, each.track.work.kind) for each in part.tracks}
        return batch.node_id in self.trail.delivering if self.trail else bool(batch.tracks)
