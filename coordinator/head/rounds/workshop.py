"""What all rounds share."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from coordinator.head.rounds.agents import AgentLink, AgentPool
from coordinator.head.rounds.attention import Attention
from coordinator.head.rounds.book import RoundBook
from coordinator.head.rounds.numbering import Numbering
from coordinator.remote.metrics import Durations
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import NodeRecord

_BATCHES_AT_ONCE = 2  # more would crowd other calls out of the event loop


class Workshop:
    def __init__(
        self,
        cluster: Cluster,
        durations: Durations,
        connect: Callable[[NodeRecord], AgentLink] = AgentLink,
        clock: Callable[[], float] = time.monotonic,
        epoch: Callable[[], float] = time.time,
        session: str = "",
    ) -> None:
        self.cluster = cluster
        self.session = session  # tells this cluster from others that have used the same history
        self.durations = durations
        self.clock = clock
        self.epoch = epoch
        self.attention = Attention(clock)
        self.agents = AgentPool(clock, self.attention, connect)
        self.book = RoundBook(clock, self.attention)
        self.numbering = Numbering()
        # The one writer of all unfinished profiles. No reader runs here.
        self.merge_thread = ThreadPoolExecutor(1)
        self.intake = asyncio.Semaphore(_BATCHES_AT_ONCE)
