"""What all rounds share."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from coordinator.head.rounds.agents import AgentPool
from coordinator.head.rounds.book import RoundBook
from coordinator.head.rounds.numbering import Numbering
from coordinator.remote.metrics import Durations
from rayflame_workers.ray_private.cluster import Cluster

_BATCHES_AT_ONCE = 2  # more would crowd other calls out of the event loop
_T = TypeVar("_T")


@dataclass
class Workshop:
    cluster: Cluster
    agents: AgentPool
    durations: Durations
    book: RoundBook = field(default_factory=lambda: RoundBook(time.monotonic))
    numbering: Numbering = field(default_factory=Numbering)
    # One thread touches unfinished profiles, so that they need no lock and the event loop stays free.
    merge_thread: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    intake: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_BATCHES_AT_ONCE))

    async def in_merge_thread(self, function: Callable[..., _T], *arguments: Any) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self.merge_thread, function, *arguments)
