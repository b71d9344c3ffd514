"""Proves the reader on this interpreter, against a stack whose frames Python itself reports."""

from __future__ import annotations

import gc
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import closing
from contextvars import ContextVar
from queue import SimpleQueue
from types import FrameType

from .collector import Collector
from .errors import Denied, ReadError, Unsupported
from .memory import Memory
from .objects import Objects
from .reader import ProcessReader
from .runtime import find_runtime

_NAME = "rayflame-self-check"
_marker: ContextVar[str] = ContextVar(_NAME)


def self_check() -> None:
    """Raises Unsupported unless the reader sees in this process what Python sees."""
    arrivals: SimpleQueue[FrameType] = SimpleQueue()
    departures: SimpleQueue[None] = SimpleQueue()

    def wait_in_generator() -> Iterator[object]:
        _marker.set(_NAME)
        # One line, so that the stack is the same from the signal on.
        yield arrivals.put(sys._getframe()), departures.get()  # type: ignore[func-returns-value]

    helper = threading.Thread(target=lambda: list(wait_in_generator()), name=_NAME, daemon=True)
    helper.start()
    try:
        frames = [
            (getattr(frame.f_code, "co_qualname", frame.f_code.co_name), frame.f_globals["__name__"], line)
            for frame, line in traceback.walk_stack(arrivals.get())
        ]
        expected = [(helper.native_id, _NAME, _NAME, frames[::-1])]
        seen = _read_thread(helper.ident)
    except (Denied, Unsupported):
        raise
    except ReadError as error:
        raise Unsupported(f"the reader fails on its own Python {sys.version}: {error}") from error
    finally:
        departures.put(None)
        helper.join()
    if seen != expected:
        raise Unsupported(f"the reader misreads its own Python {sys.version}: saw {seen}, not {expected}")


def check_collector() -> None:
    """Raises Unsupported unless the collector's flag is seen set during a collection, and clear after it."""
    with closing(Memory(os.getpid())) as memory:
        runtime, collector = find_runtime(memory), Collector(memory)
        collector.flag = Objects(memory, runtime).interpreter() + runtime.layout.interpreter_collecting
        during = []
        gc.callbacks.append(lambda *_: during.append(collector.look()))
        try:
            while not during:  # another thread may be collecting
                gc.collect(0)
        finally:
            gc.callbacks.pop()
        if not all(during) or collector.look():
            raise Unsupported(f"the garbage collector of Python {sys.version} keeps its flag elsewhere")


def _read_thread(ident: int | None) -> list[object]:
    with closing(ProcessReader(os.getpid())) as reader:
        reader.read()
        return [
            (
                thread.tid,
                thread.name,
                reader.text(reader.context_values(thread.context).get(_NAME, 0)),
                [(code.name, code.module, line) for code, line in thread.stack.frames],
            )
            for thread in reader.threads
            if thread.ident == ident
        ]
