"""The cluster's setting, below a stand-in for the raylet. Its effect under Yama is in `benchmarks.qemu`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rayflame_workers
from rayflame_workers import startup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")

WORKER = """
import ctypes, os, subprocess, sys
ctypes.CDLL(None).prctl(15, sys.argv[1].encode())
print(os.getpid(), flush=True)
if os.fork() == 0:
    ctypes.CDLL(None).prctl(15, b"ray::IDLE")
    import rayflame_workers.preload
    subprocess.run(["sh", "-c", '"$0" -c "$1"; true', sys.executable, sys.argv[2]])
else:
    os.wait()
"""
PROGRAM = """
import json, os, sys, threading
if os.fork() == 0:
    theirs = getattr(sys.modules.get("sitecustomize"), "MINE", None)
    calls = getattr(sys.modules.get("ctypes"), "calls", [])
    print(json.dumps([calls, theirs, threading.active_count(), sys.path]))
else:
    os.wait()
"""
# The program finds this in its PYTHONPATH, where the worker, which has loaded the real one, does not look.
NOTING_CTYPES = """
calls, c_ulong = [], int
class CDLL:
    def __init__(self, name): pass
    def prctl(self, option, pid, *_): calls.append([option, pid])
"""


def spawn_below(name, folder):
    (folder / "ctypes.py").write_text(NOTING_CTYPES)
    # A copy of the package alone, as on a node that has only Ray.
    (folder / "rayflame_workers").symlink_to(Path(rayflame_workers.__file__).parent)
    worker = f"import ctypes, sys; sys.path.append({str(folder)!r})\n{WORKER}"
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", worker, name, PROGRAM],
        env=os.environ | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    return map(json.loads, done.stdout.splitlines())


def test_a_program_spawned_through_a_shell_admits_the_raylet_and_so_does_its_fork(tmp_path):
    raylet, (calls, _, threads, path) = spawn_below("raylet", tmp_path)
    assert calls == [[0x59616D61, raylet]] * 2
    assert threads == 1
    assert str(tmp_path) in path
    assert [each for each in path if each.endswith(Path(startup.__file__).parent.name)] == []


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 'ran'")
    _, (calls, theirs, _, _) = spawn_below("raylet", tmp_path)
    assert (len(calls), theirs) == (2, "ran")


def test_without_a_raylet_above_it_a_program_admits_nobody(tmp_path):
    _, (calls, _, _, _) = spawn_below("other", tmp_path)
    assert calls == []
