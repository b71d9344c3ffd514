"""The state of each node in one round. Free of I/O: events come in, and instructions go out.

    RESTING --wanted--> STARTING --agent ready--> READY --window opens--> STREAMING --last batch--> DONE
       ^                                                                      | stop, widen, or no work
       +------------------------------- last batch ---------------------- FINISHING

A failure leads back to RESTING, and too many in a row to DONE. A node holds its agent from START to RELEASE.
The rule: a node that was wanted has been read, or has a gap that says why not.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

TRIES = 3
LATE_SECONDS = 0.5
UNWANTED_SECONDS = 20.0  # then a node leaves a long round, so that it can scale down
HEALTHY_SECONDS = 30.0  # a stream that lasts so long wipes out the failures before it


class State(Enum):
    RESTING = auto()
    STARTING = auto()
    READY = auto()
    STREAMING = auto()
    FINISHING = auto()
    DONE = auto()


class Do(Enum):
    START = auto()  # get a ready agent
    SAMPLE = auto()  # begin a stream
    FINISH = auto()  # ask for the stream's last batch
    RELEASE = auto()  # let go of the agent, and of its stream if it has one


class Instruction(NamedTuple):
    do: Do
    node_id: str


class Gap(NamedTuple):
    """Why samples are missing from a node."""

    cause: str
    reason: str


@dataclass
class _Node:
    state: State = State.RESTING
    asked_at: float = 0.0  # for an agent
    wanted_at: float = 0.0
    failures: int = 0
    has_samples: bool | None = None  # in the latest batch since it got its agent
    samples_again: bool = False  # as soon as this stream has ended


_WAITING = (State.STARTING, State.READY)
_LISTENING = (State.STREAMING, State.FINISHING)


class Nodes:
    def __init__(self) -> None:
        self.gaps: dict[str, Gap] = {}
        self.read: set[str] = set()
        self._nodes: dict[str, _Node] = {}
        self._counts: Counter[State] = Counter()
        self._opened_at: float | None = None
        self._is_closed = False

    def count(self, *states: State) -> int:
        return sum(self._counts[state] for state in states)

    @property
    def held(self) -> int:
        """How many nodes hold an agent."""
        return self.count(*_WAITING, *_LISTENING)

    @property
    def is_over(self) -> bool:
        return self._is_closed and not self.held

    def delivering(self) -> set[str]:
        """The nodes whose latest batch had samples."""
        return {key for key, node in self._nodes.items() if node.has_samples}

    def expected(self) -> set[str]:
        """The nodes whose first batch is still to come."""
        return {key for key, node in self._in(*_WAITING, State.STREAMING) if node.has_samples is None}

    def want(self, node_ids: Iterable[str], now: float) -> list[Instruction]:
        instructions = []
        for key in () if self._is_closed else node_ids:
            if key not in self._nodes:
                self._nodes[key] = _Node()
                self._counts[State.RESTING] += 1
            node = self._nodes[key]
            node.wanted_at = now
            if node.state is State.RESTING:
                node.asked_at = now
                instructions += self._move(key, State.STARTING, Do.START)
        return instructions

    def agent_ready(self, key: str, now: float) -> list[Instruction]:
        node = self._nodes[key]
        if node.state is not State.STARTING:
            return []
        if self._opened_at is None:
            return self._move(key, State.READY)
        since, until = max(node.asked_at - self._opened_at, 0.0), now - self._opened_at
        if until - since > LATE_SECONDS:
            reason = f"it was starting from {since:.1f} s to {until:.1f} s of the window"
            self.gaps.setdefault(key, Gap("late_agent", reason))
        return self._move(key, State.STREAMING, Do.SAMPLE)

    def open(self, now: float) -> list[Instruction]:
        self._opened_at = now
        return self._move_all(self._in(State.READY), State.STREAMING, Do.SAMPLE)

    def batch(self, key: str, has_samples: bool, final: bool, now: float) -> list[Instruction]:
        node = self._nodes[key]
        if node.state not in _LISTENING:
            return []
        self.read.add(key)
        node.has_samples = has_samples
        if now - node.asked_at > HEALTHY_SECONDS:
            node.failures = 0
        if not final:
            return []
        if node.samples_again and not self._is_closed:
            node.samples_again = False
            return self._move(key, State.STREAMING, Do.SAMPLE)
        # A stream that ends unasked has taken all the samples that the round allows.
        return self._move(key, State.DONE if node.state is State.STREAMING else State.RESTING, Do.RELEASE)

    def fail(self, key: str, gap: Gap) -> list[Instruction]:
        node = self._nodes[key]
        if node.state not in (*_WAITING, *_LISTENING):
            return []
        node.failures += 1
        if node.failures >= TRIES:
            gap = gap._replace(reason=f"{gap.reason.rstrip('.')}, and the round gave up after {TRIES} tries")
        self.gaps[key] = gap
        is_hopeless = gap.cause == "refused" or node.failures >= TRIES
        return self._move(key, State.DONE if is_hopeless else State.RESTING, Do.RELEASE)

    def widen(self) -> list[Instruction]:
        """The round's selection has changed, so each stream gives way to a new one."""
        streaming = [] if self._is_closed else self._in(State.STREAMING)
        for _, node in streaming:
            node.samples_again = True
        return self._move_all(streaming, State.FINISHING, Do.FINISH)

    def tick(self, now: float) -> list[Instruction]:
        idle = [
            (key, node)
            for key, node in self._in(State.STREAMING)
            if now - node.wanted_at > UNWANTED_SECONDS and not node.has_samples
        ]
        return self._move_all(idle, State.FINISHING, Do.FINISH)

    def forget(self, key: str) -> None:
        """For a round without end: a node that holds no agent starts afresh when it is next wanted."""
        if key in self._nodes and self._nodes[key].state in (State.RESTING, State.DONE):
            self._counts[self._nodes.pop(key).state] -= 1
            self.gaps.pop(key, None)
            self.read.discard(key)

    def close(self, early: bool) -> list[Instruction]:
        """Streams know when the window ends, so they are told only if that comes `early`."""
        self._is_closed = True
        waiting = self._in(*_WAITING)
        for key, _ in waiting:
            self.gaps.setdefault(key, Gap("late_agent", "it had not started when the window closed"))
        instructions = self._move_all(waiting, State.DONE, Do.RELEASE)
        return instructions + self._move_all(
            self._in(State.STREAMING) if early else [], State.FINISHING, Do.FINISH
        )

    def check(self) -> None:
        """The invariants, which tests check after every event."""
        assert +self._counts == Counter(node.state for node in self._nodes.values())
        assert not (self._is_closed and self.count(*_WAITING))
        assert not self.count(*_LISTENING) if self._opened_at is None else not self.count(State.READY)
        for key, node in self._nodes.items():
            assert node.failures < TRIES or node.state is State.DONE
            assert node.state is State.FINISHING or not node.samples_again
            assert node.state in (*_WAITING, *_LISTENING) or key in self.read or key in self.gaps

    def _in(self, *states: State) -> list[tuple[str, _Node]]:
        if not self.count(*states):
            return []
        return [(key, node) for key, node in self._nodes.items() if node.state in states]

    def _move_all(self, nodes: list[tuple[str, _Node]], state: State, do: Do) -> list[Instruction]:
        return [instruction for key, _ in nodes for instruction in self._move(key, state, do)]

    def _move(self, key: str, state: State, do: Do | None = None) -> list[Instruction]:
        node = self._nodes[key]
        self._counts[node.state] -= 1
        self._counts[state] += 1
        node.state = state
        if do is Do.RELEASE:
            node.has_samples, node.samples_again = None, False
        return [Instruction(do, key)] if do else []
