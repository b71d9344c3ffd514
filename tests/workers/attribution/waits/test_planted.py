"""Planted waits of each form, read from another process."""

import random
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from itertools import islice

import pytest

from rayflame_workers import hook
from rayflame_workers.attribution.waits import Waits
from rayflame_workers.cpython import Memory, ReadError, Shape
from rayflame_workers.protocol import Wait, pack_value, unpack_value
from rayflame_workers.readers.calls import Call
from rayflame_workers.readers.inside import InsideReader
from tests.workers.cpython.targets import by_name, main_thread, names_of, read_until
from tests.workers.cpython.test_corruption import SEEDS, garbage

BYTES_AS_REFERENCE = Shape("ObjectRef", 32, 28)


def wait_from(fields):
    return Wait(
        **{name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}
    )


def samples(reader, waits, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            waits.note(reader.read())
        except ReadError:
            pass  # the hook has not answered yet
        else:
            yield
        time.sleep(0.002)


def of_threads(reader, waits):
    return {name: waits.of_thread(thread) for name, thread in by_name(reader).items()}


def suspended_tasks(reader):
    for handle in reader.task_handles():
        with suppress(ReadError):
            yield from filter(None, [reader.suspended(handle)])


def of_coroutines(reader, waits):
    found = {}
    for task in suspended_tasks(reader):
        found |= dict.fromkeys(names_of(task.stack), waits.of_task(task.address, task.stack))
    return found


def assert_all_are_read(reader, report, read=of_threads):
    waits, missing = (
        Waits(reader, BYTES_AS_REFERENCE),
        {name: wait_from(each) for name, each in report.items()},
    )
    assert missing
    for _ in samples(reader, waits):
        seen = read(reader, waits)
        missing = {name: wait for name, wait in missing.items() if seen.get(name) != wait}
        if not missing:
            return
    assert {name: seen.get(name) for name in missing} == missing


@pytest.mark.parametrize("scene", ["references", "children", "threads", "ends", "stage"])
def test_threads(start, attach, python, scene):
    target = start(python, scene)
    report = target.report()
    assert_all_are_read(attach(target.pid), report)


@pytest.mark.parametrize("scene", ["references", "children", "threads", "stage"])
def test_the_hook_gives_the_same_edges(start, cleanup, python, scene):
    target = start(python, scene, HOOK=hook.__file__)
    report = {name: wait for name, wait in target.report().items() if wait["kind"] != "lock"}
    # These take a coroutine, C's memory or a system call.
    for name in ("event loop", "event loop without frames", "queued", "waitpid"):
        report.pop(name, None)
    if many := report.get("get of many"):
        many |= {"tasks": many["tasks"][:64] + many["tasks"][-64:], "unread": 10_000 - 128}
    assert_all_are_read(cleanup.enter_context(closing(InsideReader(target.pid))), report)


def test_a_stage_of_a_compiled_graph_goes_by_its_methods(start, attach):
    target = start(sys.executable, "stage")
    target.report()
    reader, call = attach(target.pid), Call("id", 0, "job.Stage.__ray_call__", "Stage.__ray_call__")
    graphs = Waits(reader, BYTES_AS_REFERENCE).graphs
    read_until(reader, lambda: "_read" in names_of(by_name(reader)["stage"].stack))
    assert graphs.rename(main_thread(reader), call) == call
    assert graphs.rename(by_name(reader)["stage"], call).function == "job.Stage.forward+backward"


def test_coroutines(start, attach, python):
    target = start(python, "coroutines")
    report = target.report()
    assert_all_are_read(attach(target.pid), report, of_coroutines)


def test_a_coroutine_that_rests_keeps_its_wait_beside_a_busy_one(start, attach, python):
    target = start(python, "coroutines")
    report, reader = target.report(), attach(target.pid)
    waits, expected = Waits(reader, BYTES_AS_REFERENCE), wait_from(report["gathered"])
    rounds = (of_coroutines(reader, waits).get("gathered") for _ in samples(reader, waits))
    assert expected in rounds
    assert list(islice(rounds, 5)) == [expected] * 5


def test_c_functions(start, attach):
    target = start(sys.executable, "computing")
    report = target.report()
    assert_all_are_read(attach(target.pid), report)


def next_edge(reader, waits):
    for _ in samples(reader, waits):
        if (wait := waits.of_thread(main_thread(reader))).kind == "tasks":
            return wait
    raise AssertionError("the thread never waited")


def test_the_same_stack_with_another_reference(start, attach, python):
    target = start(python, "moving", "1")
    expected, reader = target.report(), attach(target.pid)
    waits = Waits(reader, BYTES_AS_REFERENCE)
    for _ in range(10):
        assert next_edge(reader, waits) == wait_from(expected)
        target.proceed()
        expected = target.report()


def test_a_long_list_is_cut_while_it_changes_and_whole_when_it_rests(start, attach, monkeypatch):
    target = start(sys.executable, "moving", "10000")
    expected, reader = target.report(), attach(target.pid)
    waits, now = Waits(reader, BYTES_AS_REFERENCE), time.monotonic()
    clock = type("Clock", (), {"monotonic": lambda: now})
    monkeypatch.setattr("rayflame_workers.attribution.waits.references.time", clock)
    for _ in range(4):
        target.proceed()
        expected = wait_from(target.report())
        wait = next_edge(reader, waits)
    assert (wait.tasks, wait.unread) == (expected.tasks[-32:], 10_000 - 32)
    now += 5
    assert any(waits.of_thread(main_thread(reader)) == expected for _ in samples(reader, waits))


def test_a_wait_never_goes_to_the_line_before_or_after(start, attach, python):
    target = start(python, "racing")
    target.report()
    reader, seen = attach(target.pid), Counter()
    waits = Waits(reader, BYTES_AS_REFERENCE)
    for _ in samples(reader, waits):
        thread = main_thread(reader)
        for task in waits.of_thread(thread).tasks:
            seen[names_of(thread.stack)[-2], int(task, 16)] += 1
        if min(seen["one", 1], seen["two", 2]) >= 20:
            break
    assert set(seen) == {("one", 1), ("two", 2)}


def test_the_collector_is_charged_to_the_thread_that_runs_it(start, attach, python):
    target = start(python, "collecting")
    target.report()
    reader, seen = attach(target.pid), Counter()
    waits = Waits(reader, BYTES_AS_REFERENCE)
    for _ in samples(reader, waits):
        seen.update(name for name, wait in of_threads(reader, waits).items() if wait.kind == "gc")
        if seen.total() >= 40:
            break
    assert seen["collector"] >= 38


def test_a_blocked_finalizer_makes_no_other_thread_the_collector(start, attach):
    target = start(sys.executable, "finalizing")
    target.report()
    reader = attach(target.pid)
    waits = Waits(reader, BYTES_AS_REFERENCE)
    kinds = {wait.kind for _ in samples(reader, waits, 0.1) for wait in of_threads(reader, waits).values()}
    assert "lock" in kinds and "gc" not in kinds


@pytest.mark.parametrize("scene", ["references", "children", "threads", "ends", "coroutines"])
def test_garbage_gives_a_wait_that_can_be_sent_or_none(start, attach, monkeypatch, scene):
    target = start(sys.executable, scene)
    report, reader = target.report(), attach(target.pid)
    assert_all_are_read(reader, report, of_coroutines if scene == "coroutines" else of_threads)
    tasks = list(suspended_tasks(reader))
    true_read, generator = Memory.read, random.Random(scene)

    def read(memory, address, size):
        data = bytearray(true_read(memory, address, size))
        if size >= 8 and generator.random() < 0.03:
            at = 8 * generator.randrange(size // 8)
            data[at : at + 8] = garbage(
                generator, address, int.from_bytes(data[at : at + 8], "little"), [address]
            )
        return bytes(data)

    monkeypatch.setattr(Memory, "read", read)
    kinds = set()
    for _ in range(SEEDS):
        waits = Waits(reader, BYTES_AS_REFERENCE)
        seen = [
            *of_threads(reader, waits).values(),
            *(waits.of_task(each.address, each.stack) for each in tasks),
        ]
        kinds |= {Wait(*wait).kind for wait in unpack_value(pack_value(seen))}
    assert kinds - {""}
