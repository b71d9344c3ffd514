"""Builds profiles without Ray, through the real batches and the real merger."""

from coordinator.profile.merge import Merger
from coordinator.profile.model import ProfileData
from coordinator.report.profile import Profile
from rayflame_workers import protocol
from rayflame_workers.protocol import (
    NO_WAIT,
    ON_CPU,
    Effort,
    Frame,
    NodeUsage,
    SampleBatch,
    TrackId,
    TrackPart,
    Work,
)
from rayflame_workers.sampling.levels import pack_levels

JOB = "01000000"
NODE = "a1" * 28
INTERVAL = 0.05


def frame(function, file="job.py", line=1, kind="user"):
    return Frame(function, file, line, kind)


def trace(*entries):
    """Each entry is a function name, a `Frame`, or a pair of a `Frame` and its current line."""
    frames = [frame(entry) if isinstance(entry, str) else entry for entry in entries]
    return tuple((entry, entry.line + 1) if isinstance(entry, Frame) else entry for entry in frames)


def task(number, vertex="shard", job=JOB, attempt=0, label=None):
    task_id = f"{number:016x}" + "f" * 24 + job
    worker_id = f"{number:056x}"
    return Work(
        job, vertex, "task", "", label or vertex, None, worker_id, 100 + number, task_id, attempt, vertex
    )


def call(actor, number=0, vertex="Trainer.step", job=JOB, label=None, kind="actor"):
    """Call `number` to an actor, or with None, the actor's work outside any call."""
    actor_id = f"{actor + 1:024x}" + job
    task_id = None if number is None else f"{number:016x}" + actor_id
    label = label or f"Trainer(rank={actor})"
    return Work(job, vertex, kind, "", label, actor_id, f"{actor:056x}", 100 + actor, task_id, 0, vertex)


def row(stack, count=1, state=ON_CPU, slot=0, wait=NO_WAIT):
    return stack, state, slot, count, round(count * INTERVAL * 1e6), wait


def track(work, *rows, thread="MainThread", tid=None, role="task", pid=None, **usage):
    identity = TrackId(work, pid or work.pid, work.pid if tid is None else tid, thread, role)
    return TrackPart(identity, len(rows), **usage), rows


def node_usage(end=5.0, seconds=5.0, cores=4, **figures):
    blank = NodeUsage(end, seconds, cores, 0, 0, 0, 0, 0, cores * seconds, 2**30, 2**33, 0, 0)
    return blank._replace(**figures)


def batch(*tracks, node=NODE, round_id="0" * 16, stream="s", sequence=0, final=True, levels=(), **fields):
    traces, waits = {}, {}
    rows = [
        (traces.setdefault(stack, len(traces)), state, slot, waits.setdefault(wait, len(waits)), *amounts)
        for _, track_rows in tracks
        for stack, state, slot, *amounts, wait in track_rows
    ]
    packed = pack_levels(levels, lambda activity: traces.setdefault(activity.trace, len(traces)))
    fields.update(zip(("gauges", "points", "steps"), ([each.gauge for each in levels], *packed), strict=True))
    fields = {"usage": node_usage(), "effort": Effort(5.0, 100, 100), "samplers": ["outside"], **fields}
    fields.update(waits=list(waits), rows=protocol.as_columns(rows), tracks=[part for part, _ in tracks])
    keys = b"".join(map(protocol.trace_key, traces))
    stacks = protocol.pack_traces(list(traces))
    made = SampleBatch(round_id, node, stream, sequence, final, keys, stacks, **fields)
    return protocol.BatchUnpacker().unpack(protocol.BatchPacker().pack(made))


def merger(bounds=None, seconds=5.0, profile_id="0" * 16):
    return Merger(ProfileData(profile_id, "test", 1_700_000_000.0, seconds, INTERVAL), bounds)


def profile(*batches, **options):
    """`profile(batch(track(task(0), row(trace("shard", "parse"), 100))))`"""
    merged = merger(**options)
    for each in batches:
        merged.add(each)
    return Profile._of(merged.last()())
