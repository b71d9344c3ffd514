"""The simulated cluster: the batches that each node sends, and a GCS with the records of its tasks."""

import gc
import multiprocessing
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from ray.core.generated.common_pb2 import CoreWorkerStats
from ray.core.generated.node_manager_pb2 import GetNodeStatsReply

from coordinator.head.rounds.book import batch_seconds
from rayflame_workers import protocol
from rayflame_workers.protocol import SLOT_SECONDS, Frame
from tests.support.simulated.gcs import Gcs, task_event

WORKERS = 64
FINISHED_PER_NODE = 30  # with the running ones, 1,000 nodes stay within the 100,000 tasks that a GCS keeps
STACKS = 2000
DEPTH = 40
INTERVAL = 0.05
JOB = "01000000"
NODE_MARK = "N" * 8  # as long as what takes its place, so that a replay needs no packing
_HOUR = 3600


def _task_id(node: str, number: int) -> str:
    return f"{node}{number:08x}{'f' * 24}{JOB}"


def _worker_id(node: str, number: int) -> str:
    return f"{node}{number:08x}".ljust(56, "0")


def node_batches(nodes: int, window: float, waiting: bool) -> list[protocol.SampleBatch]:
    """One node's batches. Each sample of each worker is in a random one of the stacks.

    If they are `waiting`, each task waits for the next on its node, but for the last.
    """
    rng = random.Random(0)
    steps = [
        (Frame(f"step_{branch}", "job.py", 3 * branch + 1, "user"), 3 * branch + 2) for branch in range(10)
    ]
    root = (Frame("wander", "job.py", 40, "user"), 44)
    traces = [(root, *rng.choices(steps, k=DEPTH - 1)) for _ in range(STACKS)]
    keys = [protocol.trace_key(trace) for trace in traces]
    tracks, waits = [], []
    for number in range(WORKERS):
        where = (None, _worker_id(NODE_MARK, number), 1000 + number, _task_id(NODE_MARK, number), 0, "wander")
        work = protocol.Work(JOB, "wander", "task", "job.wander", "wander", *where)
        tracks.append(protocol.TrackId(work, work.pid, work.pid, "MainThread", "task"))
        waits.append(protocol.Wait("tasks", tasks=(_task_id(NODE_MARK, number + 1),)))
    waits[-1] = protocol.NO_WAIT
    period = batch_seconds(nodes)
    ends = [period * (0.625 + step) for step in range(int(window / period) + 1)]
    ends = [round(end / SLOT_SECONDS) * SLOT_SECONDS for end in ends if window - end > period / 4] + [window]
    batches = []
    for sequence, (start, end) in enumerate(zip([0.0, *ends], ends, strict=False)):
        used, rows, parts, seconds = {}, [], [], end - start
        ticks = range(round(start / INTERVAL), round(end / INTERVAL))
        for number, track in enumerate(tracks):
            cells = Counter(
                (rng.randrange(STACKS), int((tick + 0.5) * INTERVAL / SLOT_SECONDS)) for tick in ticks
            )
            for (stack, slot), count in cells.items():
                micros = round(count * INTERVAL * 1e6)
                rows.append((used.setdefault(stack, len(used)), 0, slot, number * waiting, count, micros))
            parts.append(protocol.TrackPart(track, len(cells), user=seconds / 50, waiting=seconds * 0.98))
        cpu = (seconds, seconds / 4, 0.0, 0.0, 0.0, seconds * (WORKERS - 1.25))
        batch = protocol.SampleBatch(
            "",
            NODE_MARK.ljust(56, "0"),
            "",
            sequence,
            end == window,
            b"".join(keys[stack] for stack in used),
            protocol.pack_traces([traces[stack] for stack in used]),
            protocol.as_columns(rows),
            parts,
            [track.work.lease_key for track in tracks],
            samplers=["outside"],
            effort=protocol.Effort(seconds, len(ticks), len(ticks) * WORKERS),
            usage=protocol.NodeUsage(end, seconds, WORKERS, *cpu, 2**33, 2**38, 0, 0),
            waits=waits if waiting else [protocol.NO_WAIT],
        )
        batches.append(batch)
    return batches


def plain(value):
    """By field names, which any version of the protocol can read."""
    if hasattr(value, "_asdict"):
        return {name: plain(each) for name, each in value._asdict().items()}
    return [plain(each) for each in value] if isinstance(value, list) else value


def _fill(gcs: Gcs, nodes: int, port: int) -> None:
    """Tasks take an hour, and the running ones have just begun. But one has run for 30 hours."""
    now = time.time()
    gcs.add_job(JOB)
    for node in (f"{number:08x}" for number in range(nodes)):
        node_id = node.ljust(56, "0")
        gcs.add_node(node_id, port)
        for number in range(WORKERS + FINISHED_PER_NODE):
            times = {
                "RUNNING": now - (30 * _HOUR if (node, number) == (f"{nodes // 2:08x}", WORKERS - 1) else 0)
            }
            times = times if number < WORKERS else {"RUNNING": now - _HOUR, "FINISHED": now}
            where = {
                "node_id": node_id,
                "worker_id": _worker_id(node, number % WORKERS),
                "pid": 1000 + number % WORKERS,
            }
            gcs.record(task_event(_task_id(node, number), "wander", **where, **times))
    busy = GetNodeStatsReply(
        core_workers_stats=[
            CoreWorkerStats(
                worker_id=bytes(28), job_id=bytes.fromhex(JOB), pid=1000 + each, num_running_tasks=1
            )
            for each in range(WORKERS)
        ]
    )
    gcs.node_stats = lambda _: busy


@contextmanager
def serving_gcs(nodes: int):
    """Yields the address of a gRPC server, in a process of its own, that is the GCS and every raylet."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=_serve, args=(nodes, theirs), daemon=True)
    server.start()
    theirs.close()
    with ours:
        yield f"127.0.0.1:{ours.recv()}"
    server.join()


def _serve(nodes: int, pipe) -> None:
    gcs, task_thread = Gcs(), threading.Lock()

    class Handler(grpc.GenericRpcHandler):
        def service(self, details):
            method = details.method.rpartition("/")[2]

            def answer(request: bytes, _) -> bytes:
                # A real GCS has one thread for all questions about tasks.
                with task_thread if method == "GetTaskEvents" else threading.Lock():
                    began = time.monotonic()
                    reply, seconds = gcs.answer(method, request)
                    time.sleep(max(began + seconds - time.monotonic(), 0))
                return reply

            return grpc.unary_unary_rpc_method_handler(answer)

    server = grpc.server(ThreadPoolExecutor(16), [Handler()])
    port = server.add_insecure_port("127.0.0.1:0")
    _fill(gcs, nodes, port)
    gc.freeze()
    server.start()
    pipe.send(port)
    pipe.poll(None)  # until the other end is closed
    server.stop(0).wait()
