"""Mixed mode, end to end."""

import ctypes
import os
import subprocess
import sys
import zlib
from collections import Counter

import psutil
import ray

import coordinator
from tests.support.clusters import on
from tests.support.jobs import rest, wait_for
from tests.support.trees import function_of, paths, samples_in, share

# A thread can have only one tracer, so py-spy fails on a process that this debugger holds.
DEBUGGER = (
    "import ctypes, sys; print(ctypes.CDLL(None).ptrace(0x4206, int(sys.argv[1]), None, None)); input()"
)


def squeeze(gate):
    noise = os.urandom(2**22)
    gate.arrive()
    while not gate.is_open():
        zlib.compress(noise)


@ray.remote
def mixed(gate, is_native):
    (squeeze if is_native else rest)(gate)


@ray.remote(max_concurrency=2)
class Pool:
    def pid(self):
        ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))  # admits the debugger under Yama
        return os.getpid()

    def pack(self, gate):
        squeeze(gate)

    def nap(self, gate):
        rest(gate)


def native_samples(tree, word=""):
    """Samples in and below the native frames with `word` in their name."""
    total, todo = 0, [tree]
    while todo:
        node = todo.pop()
        if node["kind"] == "native" and word in node["name"]:
            total += node["value"]
        else:
            todo += node["children"]
    return total


def assert_no_spy_is_left():
    def spies():
        return [each for each in psutil.Process().children(recursive=True) if is_spy(each)]

    def is_spy(process):
        try:
            return process.name() == "py-spy" and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_for(lambda: not spies())


def test_native_frames_land_under_their_own_subtask(gate):
    refs = [mixed.options(**on(index)).remote(gate, index == 1) for index in range(2)]
    gate.wait_for_arrivals(2)
    profile = coordinator.profile_task(refs, max=80, native=True)

    assert profile.problems == []
    sleeper, packer = (profile.flame("mixed", index) for index in range(2))
    assert [node.samplers for node in profile.nodes.values()] == [["native", "outside"]] * 2
    assert [function_of(child) for child in profile.flame()["children"]] == ["mixed"]
    assert (share(sleeper, "rest"), share(packer, "squeeze")) == (1, 1)
    assert native_samples(packer, "deflate") > 0.7 * packer["value"]
    assert native_samples(sleeper, "deflate") == 0 < native_samples(sleeper)
    assert paths(sleeper) + paths(packer) == paths(profile.flame("mixed"))
    assert_no_spy_is_left()
    gate.open()
    assert ray.get(refs) == [None, None]


def test_calls_in_one_process_keep_their_own_native_frames(gate):
    pool = Pool.options(**on(1)).remote()
    calls = [pool.pack.remote(gate), pool.nap.remote(gate)]
    gate.wait_for_arrivals(2)
    profile = coordinator.profile_task(calls, max=60, native=True)
    packing = Counter({name: native_samples(profile.flame(name), "deflate") for name in profile.vertices})

    assert sorted(profile.vertices) == ["Pool.nap", "Pool.pack"]
    assert list(+packing) == ["Pool.pack"]


def test_the_python_frames_still_come_when_py_spy_fails(gate):
    pool = Pool.options(**on(1)).remote()
    pid = ray.get(pool.pid.remote())
    call = pool.nap.remote(gate)
    gate.wait_for_arrivals(1)
    command = [sys.executable, "-uc", DEBUGGER, str(pid)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as debugger:
        assert debugger.stdout.readline() == b"0\n"
        profile = coordinator.profile_task(call, max=40, native=True)
        debugger.kill()
    tree = profile.flame("Pool.nap")

    assert [problem.cause for problem in profile.problems] == ["native_failed"]
    assert f"Process {pid} has its Python frames only: py-spy" in profile.problems[0].message
    assert samples_in(tree, "rest") == tree["value"] > 0 == native_samples(tree)
    assert_no_spy_is_left()
    gate.open()
    assert ray.get(call) is None
