"""Threads: who exists, who has run, and in which state."""

import os
import signal
import sys
import threading
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from rayflame_workers.cpython import TAG_CHANGED, ReadError, RunState, Stack, Thread, ThreadClock
from tests.workers.cpython.targets import by_name, main_thread, names_of, read_until, run_with_reader


def settle(reader):
    """Reads until every thread is asleep and parked."""
    read_until(reader, lambda: all(thread.state is RunState.SLEEPING for thread in reader.threads))
    read_until(reader, lambda: not any(reader.read() for _ in range(200)))


def test_a_parked_thread_that_has_moved_shows_in_the_next_read(play, python):
    target, reader, _ = play(python, "crowd")
    assert len(reader.read()) == 101
    settle(reader)
    target.proceed()
    target.report()
    assert {thread.name for thread in reader.read()} <= {"MainThread", "renamed", "50"}
    assert names_of(by_name(reader)["50"].stack)[-4:] == ["mover", "recurse", "recurse", "park"]


def test_a_new_name_is_noticed(play):
    target, reader, _ = play(sys.executable, "crowd")
    reader.read()
    target.proceed()
    target.report()
    assert any(thread.name == "renamed" for _ in range(7000) for thread in reader.read())


def test_a_c_call_that_keeps_the_gil_makes_others_wait(play, python):
    _, reader, _ = play(python, "contention")
    expected = {
        "MainThread": (RunState.SLEEPING, True, "contention"),
        "rival": (RunState.GIL_WAIT, False, "spin"),
        "asleep": (RunState.SLEEPING, False, "park"),
    }
    reader.read()

    def seen():
        rival = by_name(reader)["rival"]
        leaves = {t: names_of(t.stack)[-1:] for t in reader.threads} | {rival: ["spin"]}
        return {t.name: (t.state, t.holds_gil, *leaves[t]) for t in reader.threads}

    read_until(reader, lambda: seen() == expected)


def test_a_busy_thread_runs_holds_the_gil_and_can_be_stopped(play, python):
    target, reader, _ = play(python, "contention")
    target.proceed()
    reader.read()
    rival = by_name(reader)["rival"]
    read_until(reader, lambda: rival.holds_gil and rival.state is RunState.RUNNING and rival.cpu_ns > 10**7)
    assert not main_thread(reader).holds_gil
    read_until(reader, lambda: reader.cpu_ns >= rival.cpu_ns)
    os.kill(target.pid, signal.SIGSTOP)
    read_until(reader, lambda: all(thread.state is RunState.STOPPED for thread in reader.threads))


def test_a_thread_that_ran_without_the_gil_is_tagged_again(play, python):
    target, reader, report = play(python, "without_gil")
    reader.tagger = lambda _: reader.memory.pointer(report["cell"])
    settle(reader)
    thread = by_name(reader)["in C"]
    stack = thread.stack
    assert thread.tag == 0
    Path(f"/proc/{target.pid}/fd/{report['pipe']}").write_text("42 ")
    read_until(reader, lambda: thread.tag == 42)
    assert thread.stack is stack


@pytest.mark.parametrize("fault", ["changes", "fails"])
def test_an_unsteady_tag_is_marked(play, fault):
    _, reader, _ = play(sys.executable, "variety")
    calls = count()
    reader.tagger = lambda _: next(calls) if fault == "changes" else reader.memory.pointer(0)
    assert {thread.tag for thread in reader.read()} == {TAG_CHANGED}
    assert names_of(by_name(reader)["plain"].stack)[-1] == "park"


def test_threads_come_and_go(play, python):
    target, reader, _ = play(python, "churn")
    known, ended = set(), set()
    while len(ended) < 100:
        for thread in reader.read():
            assert thread not in ended
            (known if thread.alive else ended).add(thread)
        assert known - ended == set(reader.threads)
        tids = [thread.tid for thread in reader.threads]
        assert all(tids)
        assert len(set(tids)) == len(tids)
    assert names_of(by_name(reader)["steady"].stack)[-1] == "park"
    target.proceed()
    target.report()
    read_until(reader, lambda: sorted(thread.name for thread in reader.threads) == ["MainThread", "steady"])


def test_more_threads_than_descriptors(play):
    target, _, _ = play(sys.executable, "crowd")
    program = """
import resource, sys
from rayflame_workers.cpython import ProcessReader, RunState
resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
reader = ProcessReader(int(sys.argv[1]))
threads = reader.read()
others = [open("/dev/null") for _ in range(15)]
print(sum(bool(t.stack.frames) and t.state is not RunState.UNKNOWN for t in threads if not t.is_main))
"""
    assert run_with_reader(sys.executable, program, target.pid) == "100\n"


def test_closing_gives_back_every_descriptor(play, attach):
    target, _, _ = play(sys.executable, "variety")

    def descriptors():
        links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        return sum(link.startswith(f"/proc/{target.pid}/") for link in links)

    before = descriptors()
    reader = attach(target.pid)
    reader.read()
    assert descriptors() > before
    reader.close()
    assert descriptors() == before
    with pytest.raises(ReadError):
        reader.read()


def test_a_clock_follows_a_thread_until_it_ends():
    release = threading.Event()

    def work_then_sleep():
        while time.thread_time() < 0.02:  # some kernels count less than a tick as nothing
            pass
        release.wait()

    sleeper = threading.Thread(target=work_then_sleep, name="a) R (")
    sleeper.start()
    thread = Thread(sleeper.ident, sleeper.native_id, False, Stack(()))
    with closing(ThreadClock(os.getpid(), thread.tid)) as clock:
        try:
            while thread.state is not RunState.SLEEPING or not thread.cpu_ns:
                clock.update(thread)
        finally:
            release.set()
        while thread.state is not RunState.UNKNOWN:
            clock.update(thread)
    assert thread.cpu_ns > 0
