"""Proves the reading of waits on this interpreter and this Ray, against waits planted in the own process."""

from __future__ import annotations

import asyncio
import os
import threading
import time
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue

import ray

from rayflame_workers.attribution.waits.futures import Futures
from rayflame_workers.attribution.waits.links import conclude
from rayflame_workers.attribution.waits.pools import Pools
from rayflame_workers.attribution.waits.references import References
from rayflame_workers.cpython import ProcessReader, RunState, Shape, Thread, Unsupported, check_collector
from rayflame_workers.protocol import Wait
from rayflame_workers.ray_private import waiting

_NUMBER = 2**40 + 1
_PATIENCE_SECONDS = 5


def check_waits() -> Shape:
    """Returns where a reference keeps its id. Raises `ReadError` unless what is planted is read back."""
    if missing := waiting.missing_variables():
        raise Unsupported(f"Ray {ray.__version__} has no variable {missing[0]}")
    check_collector()
    with closing(ProcessReader(os.getpid())) as reader, closing(asyncio.new_event_loop()) as loop:
        shape = waiting.find_shape(reader)
        references, reference = References(shape), ray.ObjectRef(waiting.KNOWN_ID)
        seen = [
            *_of_thread(reader, references, reference),
            loop.run_until_complete(_of_task(reader, references, reference)),
        ]
    known = Wait("tasks", tasks=(waiting.task_of(waiting.KNOWN_ID),))
    expected = [known, _NUMBER, "SimpleQueue.get", known]
    if seen != expected:
        raise Unsupported(f"the agent read its own waits as {seen}, not {expected}")
    return shape


def _of_thread(reader: ProcessReader, references: References, reference: object) -> list[object]:
    departures: SimpleQueue[None] = SimpleQueue()

    def stay(listed: list[object], number: int) -> None:
        departures.get()

    helper = threading.Thread(target=stay, args=([reference], _NUMBER), daemon=True)
    helper.start()
    try:
        thread = _once_asleep(reader, helper.ident)
        frame = reader.inspector.frame(thread, thread.stack.frames[-1][0])
        wait = conclude(references.of_list(frame["listed"], False, False))
        return [wait, frame["number"].number(), reader.inspector.c_function(thread).removeprefix("_queue.")]
    finally:
        departures.put(None)
        helper.join()


def _once_asleep(reader: ProcessReader, ident: int | None) -> Thread:
    for _ in range(_PATIENCE_SECONDS * 1000):
        time.sleep(0.001)
        reader.read()
        for thread in reader.threads:
            is_there = any(code.name.endswith("stay") for code, _ in thread.stack.frames)
            if thread.ident == ident and is_there and thread.state is RunState.SLEEPING:
                return thread
    raise Unsupported("the agent did not see its own thread wait")


async def _of_task(reader: ProcessReader, references: References, reference: object) -> Wait:
    future: Future[None] = Future()
    setattr(future, waiting.FUTURE_REFERENCE, reference)

    async def wait() -> None:
        await asyncio.wrap_future(future)

    task = asyncio.ensure_future(wait())
    await asyncio.sleep(0)
    futures = Futures(references, Pools(reader, reader.inspector))
    try:
        return conclude(futures.of_task(reader.inspector.value(id(task))))
    finally:
        future.set_result(None)
        await task
