"""The bookkeeping of rounds. Free of I/O: it is told what happened, and the clock is passed in.

The rules:
- There is one pending request per attempt, executor or node, however many rounds wait for it. It is a lease
  that each batch renews. It ends when a batch no longer names it, with its last round, or by expiry.
- Every expiry reaches each round that waited, whichever call happened to notice it.
- Leases and the grace for last batches run on the clock of the coordinator's attention, not on the wall's.
- A batch counts once, and only while its round still listens to its stream.
"""

from __future__ import annotations

import math
import secrets
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cachetools import LRUCache, TTLCache

from coordinator.head.targets.plan import Plan
from coordinator.request.errors import Busy, Unavailable
from coordinator.request.limits import MAX_ROUNDS
from rayflame_workers.protocol import BATCH_SECONDS, SampleBatch, SampleRequest

LEASE_SECONDS = 4 * BATCH_SECONDS
GRACE_SECONDS = 5.0  # for the last batches
NATIVE_GRACE_SECONDS = 7.5
_MANY_NODES = 250
_IF_IT_HAS_NOT_EXPIRED = suppress(KeyError)
COUNTERS = ("rounds", "joins", "expiries", "late_replies", "duplicate_replies", "unknown_replies")


def batch_seconds(nodes: int) -> float:
    """Much of a batch's cost is fixed, so a large cluster sends fewer."""
    return BATCH_SECONDS if nodes <= _MANY_NODES else 2 * BATCH_SECONDS


@dataclass
class Stream:
    name: str
    heard: float  # other rounds may keep its node's lease alive, so it has a time of its own
    next_sequence: int = 0
    leases: frozenset[str] = frozenset()


@dataclass(eq=False)
class Round:
    id: str
    plan: Plan
    waiters: int = 1
    opened: float | None = None
    closes: float = math.inf
    overdue: float = math.inf  # when the grace ends, by the clock of attention
    streams: dict[str, Stream] = field(default_factory=dict)  # by node, until the final batch
    silent: set[str] = field(default_factory=set)  # the leases that expired or lost their agent
    expired_nodes: list[str] = field(default_factory=list)  # for the round's runner to take
    dispatched: int = 0


class Lease(NamedTuple):
    node_id: str
    rounds: tuple[Round, ...]  # once for each stream that holds it


class _Leases(TTLCache[str, None]):
    """cachetools also expires entries in passing, inside other calls, and drops what it finds there."""

    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__(math.inf, LEASE_SECONDS, timer=clock)
        self.expired: list[str] = []

    def expire(self, time: Any = None) -> list[tuple[str, None]]:
        found = list(TTLCache.expire(self, time))
        if found:
            self.expired += [key for key, _ in found]
        return found


class RoundBook:
    def __init__(self, clock: Callable[[], float], attention: Callable[[], float]) -> None:
        self.rounds: dict[str, Round] = {}
        self.counts: Counter[str] = Counter(dict.fromkeys(COUNTERS, 0))
        self._clock = clock
        self._attention = attention
        self._leases = _Leases(attention)
        self._held: dict[str, Lease] = {}  # also the expired ones, for as long as a stream names them
        self._finished: LRUCache[str, bool] = LRUCache(1024)
        self._shut_down = False

    @property
    def pending(self) -> dict[str, Lease]:
        self.expire()
        return {key: self._held[key] for key in self._leases}

    @property
    def pending_count(self) -> int:
        return len(self._leases)

    def request(self, plan: Plan) -> tuple[Round, bool]:
        """The round for this plan, and whether it is new."""
        if self._shut_down:
            raise Unavailable("The coordinator is shutting down.")
        for other in self.rounds.values():
            if other.plan == plan and plan.max is not None and self._clock() < other.closes:
                other.waiters += 1
                self.counts["joins"] += 1
                return other, False
        if len(self.rounds) >= MAX_ROUNDS:
            raise Busy(f"{MAX_ROUNDS} rounds are in flight, which is the limit. Wait for one, or end one.")
        round_ = Round(secrets.token_hex(8), plan)
        self.rounds[round_.id] = round_
        self.counts["rounds"] += 1
        return round_, True

    def open(self, round_: Round) -> None:
        round_.opened = self._clock()
        round_.closes = min(round_.closes, round_.opened + round_.plan.window)

    def stop(self, round_: Round) -> None:
        """Closes the window now. Last batches are still awaited."""
        round_.closes = min(round_.closes, self._clock())

    def is_closed(self, round_: Round) -> bool:
        return self._clock() >= round_.closes

    def elapsed(self, round_: Round) -> float:
        return 0.0 if round_.opened is None else max(min(self._clock(), round_.closes) - round_.opened, 0.0)

    def dispatch(self, round_: Round, node_id: str, attempts: Iterable[str] = ()) -> SampleRequest:
        """The request for one node, on which `attempts` are known to run."""
        self.lose(round_, node_id)
        round_.dispatched += 1
        stream = round_.streams[node_id] = Stream(f"{round_.id}.{round_.dispatched}", self._attention())
        self._hold(round_, node_id, stream, frozenset([node_id, *attempts]))
        plan = round_.plan
        options = (plan.interval, plan.max, self.elapsed(round_), plan.native, plan.dump, plan.cpu_budget)
        return SampleRequest(round_.id, stream.name, plan.selection, *options)

    def accept(self, batch: SampleBatch) -> bool:
        """Whether the batch is to be merged."""
        self._collect_expiries()
        round_ = self.rounds.get(batch.round_id)
        stream = round_.streams.get(batch.node_id) if round_ else None
        if round_ is None or stream is None or stream.name != batch.stream:
            is_known = round_ is not None or batch.round_id in self._finished
            self.counts["late_replies" if is_known else "unknown_replies"] += 1
            return False
        if batch.sequence < stream.next_sequence:
            self.counts["duplicate_replies"] += 1
            return False
        stream.next_sequence, stream.heard = batch.sequence + 1, self._attention()
        round_.silent.difference_update(batch.running)
        leases = () if batch.final else (batch.node_id, *batch.running)
        self._hold(round_, batch.node_id, stream, frozenset(leases))
        if batch.final:
            del round_.streams[batch.node_id]
        return True

    def lose(self, round_: Round, node_id: str) -> None:
        """Gives up on a node's stream."""
        if stream := round_.streams.pop(node_id, None):
            round_.silent |= stream.leases
            self._hold(round_, node_id, stream, frozenset())

    def expire(self) -> None:
        """Gives up on the streams that are silent for a lease's length, or whose last batch is overdue."""
        self._collect_expiries()
        now = self._attention()
        for round_ in self.rounds.values():
            if round_.overdue == math.inf and self.is_closed(round_):
                round_.overdue = now + (NATIVE_GRACE_SECONDS if round_.plan.native else GRACE_SECONDS)
            oldest = math.inf if now >= round_.overdue else now - LEASE_SECONDS
            for node_id in [key for key, stream in round_.streams.items() if stream.heard <= oldest]:
                self.lose(round_, node_id)
                round_.expired_nodes.append(node_id)

    def finish(self, round_: Round) -> None:
        for node_id in list(round_.streams):
            self.lose(round_, node_id)
        del self.rounds[round_.id]
        self._finished[round_.id] = True

    def shut_down(self) -> None:
        self._shut_down = True
        for round_ in self.rounds.values():
            self.stop(round_)

    def _collect_expiries(self) -> None:
        self._leases.expire()
        while self._leases.expired:
            key = self._leases.expired.pop()
            self.counts["expiries"] += 1
            for round_ in self._held[key].rounds if key in self._held else ():
                round_.silent.add(key)

    def _hold(self, round_: Round, node_id: str, stream: Stream, keys: frozenset[str]) -> None:
        leases, held = self._leases, self._held
        alone = Lease(node_id, (round_,))  # shared by all the keys that no other round holds
        with leases.timer:  # read once for all keys
            for key in stream.leases - keys:
                where, rounds = held.pop(key)
                if len(rounds) > 1:
                    at = rounds.index(round_)
                    held[key] = Lease(where, rounds[:at] + rounds[at + 1 :])
                else:
                    with _IF_IT_HAS_NOT_EXPIRED:
                        del leases[key]
            for key in keys - stream.leases:
                before = held.get(key)
                held[key] = Lease(before.node_id, (*before.rounds, round_)) if before else alone
            for key in keys:
                leases[key] = None
        stream.leases = keys
        if keys:
            round_.silent.discard(node_id)
