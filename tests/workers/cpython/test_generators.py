"""Generators that yield between a snapshot and the reads that follow it."""

import ctypes
import os
import random
import sys
from contextlib import closing

import psutil
import pytest

from rayflame_workers.cpython.memory import Memory
from rayflame_workers.cpython.objects import PAGE_SIZE
from rayflame_workers.cpython.runtime import find_runtime
from rayflame_workers.cpython.snapshots import shapes_of
from rayflame_workers.cpython.strays import Strays
from tests.workers.cpython.targets import main_thread, names_of, read_until
from tests.workers.readers.targets import until


def test_a_generator_that_is_always_read_late_comes_to_show_its_own_caller(play, python, monkeypatch):
    target, reader, _ = play(python, "two_callers")
    receive = Strays.receive

    def advance():
        target.proceed()
        target.report()
        until(lambda: psutil.Process(target.pid).status() == psutil.STATUS_SLEEPING)

    def yield_after_snapshot(strays, copy):
        monkeypatch.setattr(Strays, "receive", receive)
        advance()
        receive(strays, copy)

    for _ in range(40):
        read_until(reader, lambda: "pausing" in names_of(main_thread(reader).stack))
        advance()
        read_until(reader, lambda: "pausing" not in names_of(main_thread(reader).stack))
        advance()
    callers = []
    for _ in range(6):
        monkeypatch.setattr(Strays, "receive", yield_after_snapshot)
        read_until(reader, lambda: Strays.receive is receive)
        callers += [name for name in names_of(main_thread(reader).stack) if name.endswith("_caller")]
        advance()
    assert callers[-3:] == ["rare_caller"] * 3


@pytest.mark.skipif(sys.version_info < (3, 11), reason="on 3.10 the snapshot itself copies frames")
def test_a_frame_is_copied_with_the_snapshot_wherever_it_lies_in_a_page(cleanup):
    memory = cleanup.enter_context(closing(Memory(os.getpid())))
    shapes = shapes_of(find_runtime(memory).layout)
    content = random.Random(0).randbytes(3 * PAGE_SIZE)
    buffer = ctypes.create_string_buffer(len(content))
    start = ctypes.addressof(buffer)
    for offset in range(0, PAGE_SIZE, 8):
        buffer.raw = content
        strays = Strays(memory, shapes, start)
        strays.region(start + offset)
        strays.plan(saw_generator=True)
        strays.receive(memory.gather(*strays.wanted))
        buffer.raw = bytes(len(content))
        data, base, _, _ = strays.region(start + offset)
        assert shapes.frame.at(data, start + offset - base) == shapes.frame.at(content, offset)
