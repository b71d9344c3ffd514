"""What the coordinator and its agents say to each other, as msgpack.

A batch's rows are columns of numbers and its stacks have content keys, so that merging needs no Python step
per row and none per known stack. A track, wait or gauge that the stream's previous batch had travels as its
number there, so a stream's batches must all be unpacked, in order.
"""

from __future__ import annotations

import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from itertools import count, starmap
from typing import Any, NamedTuple, get_args

import msgpack

from rayflame_workers.gauges import Gauge

NAMESPACE = "rayflame"  # of the profiler's own actors
BATCH_SECONDS = 2.0
SLOT_SECONDS = 0.5  # the finest time bucket

Row = tuple[int, int, int, int, int, int]  # stack, state, slot, wait, samples, microseconds; each below 2**32

# The bits of a row's state.
ON_CPU = 1
HOLDS_GIL = 2
WANTS_GIL = 4
AWAITING = 8
DISK_WAIT = 16
STOPPED = 32
IN_LOOP = 64  # a coroutine that is running, and so holds its event loop
STATE_UNKNOWN = 128  # the system does not say whether the thread runs: it is neither on nor off the CPU


CYTHON_ENDINGS = (".pyx", ".pxi")


class Frame(NamedTuple):
    function: str
    file: str  # import-relative
    line: int  # of the `def`; 0 for native frames and marks
    kind: str  # user, library, python (the standard library), ray, native or mark

    @property
    def name(self) -> str:
        return f"{self.function} ({self.file}:{self.line})" if self.file else self.function


Trace = tuple[tuple[Frame, int], ...]  # (frame, current line), root first


def mark(text: str) -> Frame:
    """A frame that stands for something that is not code."""
    return Frame(f"[{text}]", "", 0, "mark")


class Selection(NamedTuple):
    """The work that a round samples. Every field that is set must match."""

    job_id: str | None = None
    task_ids: tuple[str, ...] = ()
    vertex: str | None = None
    actor_id: str | None = None
    worker_id: str | None = None
    attempt: int | None = None
    children: bool = True  # child processes too
    sudo: bool = False  # closed processes too, opened through sudo
    focus: tuple[str, ...] = ()  # selects nothing. These calls are never folded into a crowd or left out


class SampleRequest(NamedTuple):
    round_id: str
    stream: str  # names one agent's run of batches; a node has several if its agent is replaced
    selection: Selection
    interval: float
    max: int | None  # None: until told to stop
    elapsed: float = 0.0  # how long the window has been open; the nodes' clocks need not agree
    native: bool = False
    dump: bool = False  # keep idle threads too
    cpu_budget: float = 0.5  # cores
    batch_seconds: float = BATCH_SECONDS
    first_batch: float | None = None  # seconds until it is cut, if it is wanted early
    resumes: bool = False  # it follows a stream of the same round, which has just taken its last sample


class Work(NamedTuple):
    """Where samples belong."""

    job_id: str
    vertex: str
    kind: str  # task, actor, data, serve, train, tune, driver, background or ray
    origin: str  # the function's full name, which tells equal vertex names apart
    label: str
    actor_id: str | None
    worker_id: str
    pid: int
    task_id: str | None = None  # None: outside any attempt, or not known
    attempt: int | None = None
    task_name: str = ""

    @property
    def subtask_key(self) -> str:
        return self.actor_id or self.task_id or self.worker_id

    @property
    def lease_key(self) -> str:
        return attempt_key(self.task_id, self.attempt) if self.task_id else self.worker_id


def attempt_key(task_id: str, number: int | None) -> str:
    return f"{task_id}:{number}"


class TrackId(NamedTuple):
    """One thread, while it does one piece of work."""

    work: Work
    pid: int
    tid: int
    thread: str
    role: str  # see `Track.role`


class TrackPart(NamedTuple):
    """One track's share of a batch. Times are seconds."""

    track: TrackId
    row_count: int
    user: float = 0.0
    system: float = 0.0
    queued: float = 0.0
    waiting: float = 0.0
    native: float = 0.0


class Wait(NamedTuple):
    """What a thread or a coroutine was waiting for, or the C code that it was in. It holds no user's value.

    The kinds:
    - tasks: the results of `tasks`.
    - deployment: a Serve request that has no replica yet. `detail` is the deployment.
    - child, thread: `ids` are the pids of children, or the tids of threads in the same process.
    - socket, pipe, file_lock, disk: `detail` is the peer's address or the file's name, where known.
    - c_call: `detail` is the C function.
    - coroutines: other tasks of its event loop, which wait for nothing that leads elsewhere.
    - lock, sleep, channel (of a compiled graph), gc (this thread runs the garbage collector).
    """

    kind: str
    detail: str = ""
    tasks: tuple[str, ...] = ()  # sorted ids. Some may have finished
    ids: tuple[int, ...] = ()
    any_one: bool = False  # it ends before all of them have
    timed: bool = False  # it ends by itself
    unread: int = 0  # references beyond `tasks`, which were left out to keep to the CPU budget


NO_WAIT = Wait("")  # nothing, or not known


class Problem(NamedTuple):
    """Something that a profile lacks, with its cause and remedy."""

    cause: str
    message: str
    node_id: str | None = None
    task_id: str | None = None


class NodeUsage(NamedTuple):
    """A machine's figures over one stretch of the window. CPU is in seconds, summed over the cores."""

    end: float  # seconds into the window
    seconds: float
    cores: float
    user: float
    system: float
    iowait: float
    interrupts: float
    steal: float
    idle: float
    memory_used: int
    memory_total: int
    bytes_received: int
    bytes_sent: int
    # The rest is of the node's control group, as in a pod. All are 0 where it sets no such limit.
    cpu_limit: float = 0.0  # cores, by quota or by pinning
    group_cpu: float = 0.0
    quota_periods: float = 0
    throttled_periods: float = 0  # those in which the quota ran out
    memory_limit: int = 0
    group_memory: int = 0
    kill_memory: int = 0  # the use at which Ray's monitor kills a worker. 0: it is off, or that is not known


class Effort(NamedTuple):
    """The sampler's account of itself, over one batch or summed over many."""

    seconds: float = 0.0
    ticks: int = 0
    reads: int = 0  # one per process and tick
    failed_reads: int = 0
    repaired_reads: int = 0
    cpu_seconds: float = 0.0

    def plus(self, other: Effort) -> Effort:
        return Effort._make(mine + theirs for mine, theirs in zip(self, other, strict=True))


def as_columns(rows: Sequence[Row]) -> list[array[int]]:
    """Each of the narrowest type that holds it, as the coordinator keeps them."""
    columns = zip(*rows, strict=True) if rows else [()] * len(get_args(Row))
    return [array(_narrowest(max(column, default=0)), column) for column in columns]


def _narrowest(largest: int) -> str:
    return "B" if largest < 2**8 else "H" if largest < 2**16 else "I"


class SampleBatch(NamedTuple):
    round_id: str
    node_id: str
    stream: str
    sequence: int
    final: bool
    stack_keys: bytes = b""
    stacks: bytes = b""
    rows: Sequence[array[int]] = as_columns(())  # of all tracks, in their order
    tracks: Sequence[TrackPart] = ()
    running: Sequence[str] = ()  # the lease keys of work that has not ended
    problems: Sequence[Problem] = ()
    samplers: Sequence[str] = ()  # outside, inside, native
    effort: Effort = Effort()
    usage: NodeUsage | None = None
    waits: Sequence[Wait] = (NO_WAIT,)
    gauges: Sequence[Gauge] = ()
    points: bytes = b""
    steps: bytes = b""


class BatchPacker:
    """The sending end of one stream."""

    def __init__(self) -> None:
        self._sent: dict[TrackId | Wait | Gauge, int] = {}

    def pack(self, batch: SampleBatch) -> bytes:
        known = self._sent.get
        fields = batch._asdict()
        fields["tracks"] = [(known(part.track, part.track), *part[1:]) for part in batch.tracks]
        fields["waits"] = [known(wait, wait) for wait in batch.waits]
        fields["gauges"] = [known(gauge, gauge) for gauge in batch.gauges]
        # Above 100 KB a reply goes through Ray's object store, where it competes with the job's data.
        columns = [(column.typecode, column.tobytes()) for column in batch.rows]
        fields["rows"] = zlib.compress(pack_value([columns, batch.points, batch.steps]), 1)
        fields["points"] = fields["steps"] = b""
        self._sent = {each: number for number, each in enumerate(_named_in(batch))}
        return pack_value(list(fields.values()))


class BatchUnpacker:
    """The receiving end of one stream. What it has seen before comes back as the same object."""

    def __init__(self) -> None:
        self._received: list[Any] = []

    def unpack(self, data: bytes) -> SampleBatch:
        raw: Any = SampleBatch(*unpack_value(data))
        columns, points, steps = unpack_value(zlib.decompress(raw.rows))
        known = self._received
        make = tuple.__new__  # a large cluster sends tens of thousands of tracks a second

        first_equal = dict[Any, Any]().setdefault  # most of the names in a batch are the same few

        def track(sent: Any) -> Any:
            if isinstance(sent, int):
                return known[sent]
            work, *own = sent
            return make(TrackId, (make(Work, map(first_equal, work, work)), *map(first_equal, own, own)))

        batch: SampleBatch = raw._replace(
            rows=list(starmap(array, columns)),
            points=points,
            steps=steps,
            gauges=[known[sent] if isinstance(sent, int) else Gauge(*sent) for sent in raw.gauges],
            tracks=[make(TrackPart, (track(part[0]), *part[1:])) for part in raw.tracks],
            waits=[known[sent] if isinstance(sent, int) else Wait(*sent) for sent in raw.waits],
            problems=[Problem(*problem) for problem in raw.problems],
            effort=Effort(*raw.effort),
            usage=raw.usage and NodeUsage(*raw.usage),
        )
        self._received = _named_in(batch)
        return batch


def _named_in(batch: SampleBatch) -> list[TrackId | Wait | Gauge]:
    return [*(part.track for part in batch.tracks), *batch.waits, *batch.gauges]


def pack_value(value: object) -> bytes:
    # File names may hold lone surrogates, which must not cost a batch.
    packed: bytes = msgpack.packb(value, unicode_errors="backslashreplace")
    return packed


def unpack_value(data: bytes) -> Any:
    return msgpack.unpackb(data, use_list=False)


def unpack_request(data: bytes) -> SampleRequest:
    request = SampleRequest(*unpack_value(data))
    return request._replace(selection=Selection(*request.selection))


def trace_key(trace: Trace) -> bytes:
    """Eight bytes that are equal for equal traces, on any node."""
    return join_keys(map(location_key, trace))


def location_key(location: tuple[Frame, int]) -> bytes:
    return join_keys([pack_value(location)])


def join_keys(keys: Iterable[bytes]) -> bytes:
    return blake2b(b"".join(keys), digest_size=8).digest()


def pack_traces(traces: Sequence[Trace]) -> bytes:
    locations: dict[tuple[Frame, int], int] = defaultdict(count().__next__)
    stacks = [list(map(locations.__getitem__, trace)) for trace in traces]
    return zlib.compress(pack_value([list(locations), stacks]), 1)


def unpack_traces(data: bytes) -> tuple[list[tuple[Frame, int]], Sequence[Sequence[int]]]:
    """The distinct (frame, line) pairs, and each stack as indexes into them."""
    locations, stacks = unpack_value(zlib.decompress(data))
    return [(Frame(*frame), line) for frame, line in locations], stacks
