"""Profiles with figures that are easy to work out in one's head."""

from coordinator.profile.pending import ACTOR_BUSY, RESOURCES_TAKEN, Holder, Pending
from rayflame_workers.protocol import AWAITING, HOLDS_GIL, ON_CPU, Problem, Wait, Work
from tests.support.profiles import JOB, NODE, batch, call, frame, node_usage, profile, row, task, trace, track

OTHER_NODE = "b2" * 28
SLOW_RANK = 2
RUNNING, SLEEPING = ON_CPU | HOLDS_GIL, 0

MAIN_LOOP = frame("main_loop", "ray/_private/worker.py", 1000, "ray")
GET = frame("get", "ray/_private/worker.py", 2800, "ray")
LOADS = frame("loads", "json/__init__.py", 299, "python")
MATMUL = frame("matmul", "numpy/linalg.py", 70, "library")
STEP = frame("Trainer.step", "train.py", 20)
CHECKPOINT = frame("checkpoint", "train.py", 30)
BARRIER = frame("barrier", "train.py", 40)
SHARD = frame("shard", "job.py", 5)
PARSE = frame("parse", "job.py", 10)
SCORE = frame("score", "job.py", 50)


def nothing(*problems):
    return profile(batch(problems=problems))


def one_task(*rows, **options):
    return profile(batch(track(task(0), *rows)), **options)


def shards():
    """200 samples. Subtask 0: parse 60 (20 of them in loads), score 40. Subtask 1: parse 20, score 80."""
    first = track(
        task(0),
        row(trace(MAIN_LOOP, SHARD, (PARSE, 11)), 30, RUNNING, slot=0),
        row(trace(MAIN_LOOP, SHARD, (PARSE, 12)), 10, RUNNING, slot=1),
        row(trace(MAIN_LOOP, SHARD, (PARSE, 12), LOADS), 20, RUNNING, slot=2),
        row(trace(MAIN_LOOP, SHARD, SCORE, MATMUL), 40, ON_CPU, slot=7),
        row(trace(SHARD, "fetch"), 7, AWAITING, slot=7),
        user=4.0,
        system=0.5,
        queued=0.5,
    )
    second = track(
        task(1),
        row(trace(MAIN_LOOP, SHARD, (PARSE, 11)), 20, SLEEPING, slot=0),
        row(trace(MAIN_LOOP, SHARD, SCORE, MATMUL), 70, ON_CPU, slot=8),
        row(trace(MAIN_LOOP, SHARD, SCORE, LOADS), 10, RUNNING, slot=9),
        user=4.0,
        waiting=1.0,
    )
    busy = node_usage(user=9.0, system=1.0, idle=10.0, bytes_received=5 * 2**20)
    made = profile(batch(first, usage=busy), batch(second, node=OTHER_NODE))
    made.nodes[NODE].hostname, made.nodes[OTHER_NODE].hostname = "alpha", "beta"
    return made


def training():
    """Eight ranks. One writes a checkpoint while the others wait for it."""

    def rank(index):
        late = trace(STEP, CHECKPOINT) if index == SLOW_RANK else trace(STEP, BARRIER, GET)
        rows = [row(trace(STEP, MATMUL), 2, ON_CPU, slot) for slot in range(10)]
        rows += [row(late, 8, SLEEPING, slot) for slot in range(10)]
        return track(call(index), *rows, user=1.0, waiting=4.0)

    lost = Problem("node_lost", "A node was lost after 2 s, so its later samples are missing.", OTHER_NODE)
    return profile(batch(*map(rank, range(8)), problems=[lost]), profile_id="1" * 16)


def snapshot():
    ranks = [
        track(
            call(index),
            row(trace(STEP, CHECKPOINT) if index == SLOW_RANK else trace(STEP, BARRIER, GET), 1, 0),
        )
        for index in range(8)
    ]
    idle = track(call(0, None), row(trace(MAIN_LOOP), 1, SLEEPING), thread="flusher", tid=7, role="idle")
    return profile(batch(*ranks, idle))


DRIVER = Work(JOB, "(driver)", "driver", "", "driver (pid 1)", None, "d" * 56, 1)
MAIN = frame("main", "job.py", 60)


def _throughout(work, *parts):
    """Each part is a stack, its samples in each of ten slots, and its wait."""
    rows = [row(stack, count, SLEEPING, slot, wait) for stack, count, wait in parts for slot in range(10)]
    return track(work, *rows)


def _waiting(work, function, *task_ids):
    return _throughout(work, (trace(function, GET), 10, Wait("tasks", tasks=task_ids)))


def chain():
    """The driver waits for `shard`, which waits for `load`: 80% at a socket. None waits for `spin`."""
    socket = Wait("socket", "10.0.0.5:5432")
    load = _throughout(
        task(1, "load"), (trace("load", "query"), 8, socket), (trace("load"), 2, Wait("sleep"))
    )
    spin = track(task(2, "spin"), *(row(trace("spin"), 10, RUNNING, slot) for slot in range(10)))
    waiters = _waiting(DRIVER, MAIN, task(0).task_id), _waiting(task(0), SHARD, task(1).task_id)
    return profile(batch(*waiters, load, spin))


def deadlock():
    """`assign` waits for `lookup`, which waits for a second call to the actor of `assign`."""
    assign, lookup = (
        call(0, 0, "Scheduler.assign", label="Scheduler"),
        call(1, 0, "Registry.lookup", label="Registry"),
    )
    queued = call(0, 1).task_id
    made = profile(
        batch(
            _waiting(DRIVER, MAIN, assign.task_id),
            _waiting(assign, frame("Scheduler.assign", line=8), lookup.task_id),
            _waiting(lookup, frame("Registry.lookup", line=15), queued),
        )
    )
    made.pending = [
        Pending(
            JOB,
            "task",
            "Scheduler.load",
            1,
            ACTOR_BUSY,
            {},
            {},
            (),
            (queued,),
            (assign.actor_id,),
            stalled=True,
        )
    ]
    return made


def starved():
    """The driver waits for tasks whose CPUs are with an idle actor."""
    idle = _throughout(call(0, None, "Holder", label="Holder"), (trace("nap"), 10, Wait("sleep")))
    made = profile(batch(_waiting(DRIVER, MAIN, task(5).task_id), idle))
    holder = Holder(JOB, "actor", "Holder", 1, {"CPU": 4}, True, (call(0).actor_id,))
    wish = RESOURCES_TAKEN, {"CPU": 1}, {"CPU": 0}
    made.pending = [Pending(JOB, "task", "featurize", 8, *wish, (holder,), (task(5).task_id,), stalled=True)]
    return made


def targets():
    def vertex(name, kind, target, works):
        subtasks = [
            {"label": w.label, "task_id": w.task_id, "actor_id": w.actor_id, "node_id": NODE, "pid": w.pid}
            for w in works
        ]
        running = len(works) if target else 0
        return {
            "name": name,
            "target": target,
            "kind": kind,
            "running": running,
            "pending": 0,
            "subtasks": subtasks,
        }

    vertices = [
        vertex("shard", "task", f"shard@{JOB}", [task(0), task(1)]),
        vertex("Cache", "idle_actor", None, [call(0, None, label="Cache")]),
    ]
    return {
        "jobs": [{"job_id": JOB, "entrypoint": "python job.py", "vertices": vertices}],
        "nodes": [{"node_id": NODE, "hostname": "alpha", "address": "10.0.0.1", "head": True, "running": 2}],
        "pending": 0,
        "complete": True,
        "missing": [],
    }


HOUR_START = 1_700_000_000


def timeline():
    """An hour, whose first tenth was not watched. `etl.py` has ended, and `train.py` has stalled twice."""

    def job(job_id, name, threads, stretch, stalls=()):
        present = [threads * (step in stretch) for step in range(300)]
        on_cpu = [each * (0.6 + step % 7 / 20) * (step not in stalls) for step, each in enumerate(present)]
        return {"job_id": job_id, "name": name, "present": present, "on_cpu": on_cpu}

    def incident(started, ended, message, profile_id):
        times = {"started": HOUR_START + started, "ended": ended and HOUR_START + ended}
        return {
            "id": str(started),
            "kind": "stall",
            "job_id": JOB,
            "message": message,
            "profile_id": profile_id,
            **times,
        }

    watch = {"watching": True, "interval": 0.1, "job_id": None, "notifies": False, "problems": []}
    return {
        "start": HOUR_START,
        "end": HOUR_START + 3600,
        "step": 12,
        "jobs": [
            job("02000000", "python etl.py", 32, range(30, 140)),
            job(JOB, "python train.py", 8, range(30, 300), [*range(150, 160), *range(270, 300)]),
        ],
        "gaps": [
            {"start": HOUR_START, "end": HOUR_START + 360, "cause": "not_watched", "node_id": None},
            {"start": HOUR_START + 900, "end": HOUR_START + 990, "cause": "agent_lost", "node_id": NODE},
        ],
        "incidents": [
            incident(3240, None, "Rank 2 stands in `checkpoint`.", "1" * 16),
            incident(1800, 1920, "Rank 5 stood in `<b>load</b>`.", None),
        ],
        "watch": {**watch, "since": HOUR_START + 360, "stored_bytes": 5 * 2**20, "oldest": HOUR_START + 360},
    }
