"""A stretch: all that the watch saw of the cluster between two moments. The store holds nothing else.

Times are epoch seconds by the head's clock. Segments begin on the grid of their time bucket, and every bucket
is a whole number of the next finer one, so rows can be added up again and again with their totals exact.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from coordinator.profile.assembly import VertexKey
from coordinator.profile.columns import Columns, narrow, spans
from coordinator.profile.gauges import STACK
from coordinator.profile.merge import PROBLEMS_PER_CAUSE
from coordinator.profile.model import Node
from coordinator.profile.pending import Pending
from coordinator.profile.segment import Segment
from coordinator.profile.stacks import Location, StackTable
from coordinator.profile.timerange import cut_columns, prorated
from rayflame_workers.protocol import SLOT_SECONDS, Frame, Problem, TrackId

Span = tuple[float, float]


class Lapse(NamedTuple):
    """A time for which samples are missing."""

    start: float
    end: float
    cause: str
    node_id: str | None = None  # None: of the whole cluster


class Loss(NamedTuple):
    """A worker that came to a bad end."""

    at: float
    worker_id: str
    node_id: str
    pid: int
    job_id: str
    cause: str
    message: str
    calls: tuple[str, ...] = ()  # the lease keys of those that it was last seen to run


@dataclass(frozen=True, eq=False)
class Stretch:
    start: float
    end: float
    interval: float
    bucket_seconds: float = SLOT_SECONDS
    stacks: StackTable = field(default_factory=StackTable)
    segments: Sequence[Segment] = ()
    nodes: Mapping[str, Node] = field(default_factory=dict)  # their usage ends at epoch seconds
    folded: Counter[VertexKey] = field(default_factory=Counter)
    was_running: frozenset[str] = frozenset()  # lease keys, at its start
    running: frozenset[str] = frozenset()  # and at its end
    watched: Sequence[Span] = ()  # when every node that had work was heard, or has a lapse
    lapses: Sequence[Lapse] = ()
    losses: Sequence[Loss] = ()
    problems: Sequence[Problem] = ()
    pending: Sequence[Pending] = ()  # at its end
    cpus: float = 0.0
    jobs: Mapping[str, str] = field(default_factory=dict)  # their names, by id

    @property
    def rows(self) -> int:
        return sum(each.columns.rows.size for each in self.segments)

    @property
    def tracks(self) -> list[TrackId]:
        return [track for each in self.segments for track in each.tracks]


def floor_to(moment: float, bucket_seconds: float) -> float:
    return math.floor(moment / bucket_seconds) * bucket_seconds


def ceil_to(moment: float, bucket_seconds: float) -> float:
    return math.ceil(moment / bucket_seconds) * bucket_seconds


def joined_spans(every: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(every):
        if joined and start <= joined[-1][1] + SLOT_SECONDS:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        elif end > start:
            joined.append((start, end))
    return joined


def joined_lapses(lapses: Iterable[Lapse]) -> list[Lapse]:
    alike: dict[tuple[str, str | None], list[Span]] = defaultdict(list)
    for lapse in lapses:
        alike[lapse.cause, lapse.node_id].append((lapse.start, lapse.end))
    return [Lapse(*span, *key) for key, own in alike.items() for span in joined_spans(own)]


def unwatched(watched: Iterable[Span], start: float, end: float) -> list[Lapse]:
    edges = [start, *(min(max(edge, start), end) for span in joined_spans(watched) for edge in span), end]
    pairs = zip(edges[::2], edges[1::2], strict=True)
    return [Lapse(first, last, "not_watched") for first, last in pairs if last - first > SLOT_SECONDS]


def combine(stretches: Sequence[Stretch]) -> Stretch:
    """Oldest first. The result has one stack table, of only the stacks in use."""
    table, first, last = _Table(), stretches[0], stretches[-1]
    segments = [segment for each in stretches for segment in table.adopt(each)]
    by_cause: dict[str, dict[Problem, None]] = defaultdict(dict)
    for problem in chain.from_iterable(each.problems for each in stretches):
        by_cause[problem.cause][problem] = None
    folded: Counter[VertexKey] = Counter()
    for each in stretches:
        folded.update(each.folded)
    return Stretch(
        min(each.start for each in stretches),
        max(each.end for each in stretches),
        max(each.interval for each in stretches),
        max(each.bucket_seconds for each in stretches),
        table.stacks,
        segments,
        joined_nodes(node for each in stretches for node in each.nodes.values()),
        folded,
        first.was_running,
        last.running,
        joined_spans(span for each in stretches for span in each.watched),
        joined_lapses(lapse for each in stretches for lapse in each.lapses),
        [loss for each in stretches for loss in each.losses],
        [problem for own in by_cause.values() for problem in list(own)[-PROBLEMS_PER_CAUSE:]],
        last.pending,
        max(each.cpus for each in stretches),
        {key: name for each in stretches for key, name in each.jobs.items()},
    )


def cut(stretch: Stretch, start: float, end: float) -> Stretch:
    """`start` and `end` are on the grid of its buckets. Rows are exact, and other figures are prorated."""
    if start <= stretch.start and stretch.end <= end:
        return stretch
    segments, running = [], set(stretch.running)
    for segment in stretch.segments:
        first, stop = (round((edge - segment.start) / SLOT_SECONDS) for edge in (start, end))
        first, columns = max(first, 0), segment.columns
        goes_on = np.flatnonzero(columns.per_track(columns.rows.slot.astype(np.int64) >= stop))
        running.update(segment.tracks[at].work.lease_key for at in goes_on.tolist())
        columns = cut_columns(columns, first, stop)
        gauges = segment.gauges.between(first, stop)
        inside = segment._replace(start=segment.start + first * SLOT_SECONDS, columns=columns, gauges=gauges)
        segments.append(with_tracks(inside, np.flatnonzero(columns.sizes).tolist()))
    start, end = max(start, stretch.start), min(end, stretch.end)
    part = max(end - start, 0.0) / max(stretch.end - stretch.start, SLOT_SECONDS)
    return replace(
        stretch,
        start=start,
        end=end,
        segments=segments,
        nodes={key: replace(each, effort=prorated(each.effort, part)) for key, each in stretch.nodes.items()},
        folded=Counter({key: math.ceil(count * part) for key, count in stretch.folded.items()}),
        running=frozenset(running),
        pending=[work for work in stretch.pending if (work.since or 0.0) < end],
    )


def only(stretch: Stretch, is_kept: Callable[[str, TrackId], bool]) -> Stretch:
    """`is_kept` is given a node's id and a track."""
    segments = [
        with_tracks(each, [at for at, track in enumerate(each.tracks) if is_kept(each.node_id, track)])
        for each in stretch.segments
    ]
    return replace(stretch, segments=segments)


def with_tracks(segment: Segment, chosen: list[int]) -> Segment:
    if len(chosen) == len(segment.tracks):
        return segment
    own = segment.columns
    sizes = own.sizes[chosen]
    columns = Columns(own.rows.at(spans(own.starts[chosen], sizes)), sizes, own.times[chosen], own.waits)
    return segment._replace(tracks=[segment.tracks[at] for at in chosen], columns=columns)


def joined_nodes(nodes: Iterable[Node]) -> dict[str, Node]:
    joined: dict[str, Node] = {}
    for node in nodes:
        known = joined.setdefault(node.node_id, replace(node, effort=prorated(node.effort, 0), usage=[]))
        known.effort = known.effort.plus(node.effort)
        known.samplers = sorted({*known.samplers, *node.samplers})
        known.usage += node.usage
    return joined


class _Table:
    def __init__(self) -> None:
        self.stacks = StackTable()
        self._frames: dict[Frame, int] = {}
        self._locations: dict[tuple[Frame, int], int] = {}
        self._numbers: dict[tuple[int, ...], int] = {}

    def adopt(self, stretch: Stretch) -> list[Segment]:
        """Its segments, with this table's stacks."""
        table = stretch.stacks
        is_used = np.zeros(len(table.stacks), bool)
        for segment in stretch.segments:
            is_used[segment.columns.rows.stack] = True
            grown = segment.gauges.steps[:, STACK]
            is_used[grown[grown >= 0]] = True
        used = [table.stacks[at] for at in np.flatnonzero(is_used).tolist()]
        places = {at: self._location(table, at) for at in sorted(set(chain.from_iterable(used)))}
        numbers = np.zeros(len(is_used), np.int64)
        numbers[is_used] = [self._stack(tuple(map(places.__getitem__, stack))) for stack in used]

        def moved(segment: Segment) -> Segment:
            rows = segment.columns.rows
            columns = replace(segment.columns, rows=rows._replace(stack=narrow(numbers[rows.stack])))
            return segment._replace(columns=columns, gauges=segment.gauges.with_stacks(numbers))

        return [moved(each) for each in stretch.segments]

    def _stack(self, stack: tuple[int, ...]) -> int:
        number = self._numbers.setdefault(stack, len(self._numbers))
        if number == len(self.stacks.stacks):
            self.stacks.stacks.append(stack)
        return number

    def _location(self, table: StackTable, at: int) -> int:
        frame, line = table.frames[table.locations[at].frame], table.locations[at].line
        if (frame, line) not in self._locations:
            if frame not in self._frames:
                self._frames[frame] = len(self._frames)
                self.stacks.frames.append(frame)
            self._locations[frame, line] = len(self._locations)
            self.stacks.locations.append(Location(self._frames[frame], line))
        return self._locations[frame, line]
