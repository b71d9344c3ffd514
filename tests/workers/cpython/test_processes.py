"""Opening a process, and losing it."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from rayflame_workers.cpython import (
    Gone,
    Memory,
    NotPython,
    ProcessReader,
    ReadError,
    Unsupported,
    layout,
    runtime,
    self_check,
)
from tests.support.needs import missing
from tests.workers.cpython.targets import SCENES, by_name, frames_of, main_thread, read_until, run_with_reader


def start_cat(launch, **options):
    target = launch(["cat"], **options)
    target.proceed()
    target.process.stdout.readline()
    return target


def test_each_interpreter_checks_itself_and_reads_another(play, python):
    target, _, expected = play(sys.executable, "variety")
    program = """
import json, sys
from rayflame_workers.cpython import ProcessReader, self_check
self_check()
threads = [t for t in ProcessReader(int(sys.argv[1])).read() if not t.is_main]
print(json.dumps({t.name: [[*code, line] for code, line in t.stack.frames] for t in threads}))
"""
    seen = json.loads(run_with_reader(python, program, target.pid))
    assert seen == {name: thread["frames"] for name, thread in expected.items()}


@pytest.mark.parametrize("field", ["code_name", "code_first_line", "thread_context", "interpreter_threads"])
def test_the_self_check_notices_a_wrong_layout(monkeypatch, field):
    def shifted(*arguments):
        true = layout.layout_of(*arguments)
        return replace(true, **{field: getattr(true, field) - (24 if field == "thread_context" else 8)})

    monkeypatch.setattr(runtime, "layout_of", shifted)
    with pytest.raises(Unsupported):
        self_check()


def test_a_child_forked_from_a_thread(launch, attach, python):
    report = launch([python, "-W", "ignore", SCENES, "forked"]).report()
    reader = attach(report["pid"])
    assert len(reader.read()) == 2
    assert main_thread(reader).tid == report["pid"]
    assert frames_of(by_name(reader)["child"].stack) == report["thread"]["frames"]


def test_a_target_in_another_pid_namespace(launch, attach, python):
    unshare = ["unshare", "--pid", "--fork", *(["--map-root-user"] if os.getuid() else [])]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("this user may not make pid namespaces")
    target = launch([*unshare, python, SCENES, "variety"])
    expected = target.report()
    pid = int(Path(f"/proc/{target.pid}/task/{target.pid}/children").read_text())
    reader = attach(pid)
    assert {thread.tid for thread in reader.read()} == set(map(int, os.listdir(f"/proc/{pid}/task")))
    assert frames_of(by_name(reader)["plain"].stack) == expected["plain"]["frames"]


def test_an_exit_during_a_read(play, python):
    target, reader, _ = play(python, "variety")
    reader.tagger = lambda _: (target.process.kill(), target.process.wait())
    with pytest.raises(Gone):
        reader.read()
    with pytest.raises(Gone):
        ProcessReader(target.pid)


def test_an_exec_during_a_read(play, attach, python):
    target, reader, _ = play(python, "replaced")
    reports = []
    reader.tagger = lambda _: reports or reports.append((target.proceed(), target.report()))
    with pytest.raises(Gone):
        read_until(reader, lambda: False, seconds=0.5)
    assert len(attach(target.pid).read()) == 1 + len(reports[0][1])


@pytest.fixture
def library():
    """This Python's own, since the builds of the other versions have none."""
    path = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    return path if ".so" in path.suffixes and path.exists() else missing("this Python has no shared library")


def test_an_interpreter_that_is_not_initialised_has_no_threads(launch, attach, library):
    reader = attach(start_cat(launch, env=os.environ | {"LD_PRELOAD": str(library)}).pid)
    assert reader.version == sys.version_info[:3]
    assert reader.read() == []
    assert reader.task_handles() == []


def test_a_python_that_is_upgraded_under_its_process(launch, attach, library, tmp_path):
    copy = shutil.copy(library, tmp_path)
    target = launch([sys.executable, SCENES, "variety"], env=os.environ | {"LD_PRELOAD": copy})
    expected = target.report()
    os.unlink(copy)
    Path(copy).write_text("another release")
    reader = attach(target.pid)
    reader.read()
    assert f"{copy} (deleted)" in Path(f"/proc/{target.pid}/maps").read_text()
    assert frames_of(by_name(reader)["plain"].stack) == expected["plain"]["frames"]


def test_a_loaded_binary_says_what_its_file_says(play, python):
    memory = play(python, "variety")[1].memory
    binaries = runtime._loaded_binaries(memory, ("libpython",))
    base, on_disk = next((base, each) for _, base, each in binaries if "Py_GetVersion" in each.names)
    loaded = runtime._inspect_loaded(memory, base)
    assert (loaded.names["_PyRuntime"], loaded.version) == (on_disk.names["_PyRuntime"], on_disk.version)


def test_a_process_is_followed_from_its_first_moment(launch, attach, python):
    target = launch([python, SCENES, "variety"])
    reader = None
    while reader is None or len(reader.threads) < 9:
        assert target.process.poll() is None
        try:
            reader = reader or attach(target.pid)
            reader.read()
        except (Gone, NotPython):  # a launcher script
            reader = None
        except Unsupported:
            raise
        except ReadError:
            pass
    expected = target.report()["plain"]["frames"]
    read_until(reader, lambda: expected in [frames_of(thread.stack) for thread in reader.threads])


def test_another_program_is_not_python(launch):
    with pytest.raises(NotPython, match="no CPython runtime"):
        ProcessReader(start_cat(launch).pid)


def test_a_denial_leaves_the_clock(launch):
    if not os.getuid() and not shutil.which("setpriv"):
        missing("setpriv is not installed")
    prefix = [] if os.getuid() else ["setpriv", "--bounding-set=-sys_ptrace"]
    target = launch([sys.executable, SCENES, "undumpable"])
    target.report()
    program = """
import sys
from rayflame_workers.cpython import *
pid, thread = int(sys.argv[1]), Thread(0, 0, True, Stack(()))
try:
    ProcessReader(pid)
except Denied:
    ThreadClock(pid, pid).update(thread)
    print(thread.state is not RunState.UNKNOWN and thread.cpu_ns > 0)
"""
    assert run_with_reader(sys.executable, program, target.pid, prefix=prefix) == "True\n"


def test_macos_imports_and_is_unsupported():
    program = """
import ctypes, random, sys
sys.platform = "darwin"
from rayflame_workers.cpython import ProcessReader, Unsupported
try:
    ProcessReader(1)
except Unsupported as error:
    print(error)
"""
    assert "darwin" in run_with_reader(sys.executable, program)


@pytest.mark.parametrize("version", [(3, 9, 18), (3, 15, 0)])
def test_an_unknown_version_is_named(version):
    with pytest.raises(Unsupported, match=".".join(map(str, version))):
        layout.layout_of(version, Memory(os.getpid()), 0)


@pytest.mark.parametrize(
    ("address", "size"),
    [(0, 8), (-8, 8), (1 << 70, 8), (id(None), -1), (id(None), 1 << 40)],
    ids=["null", "negative address", "huge address", "negative size", "huge size"],
)
def test_a_bad_read_is_an_error_but_no_exit(address, size):
    with pytest.raises(ReadError) as caught:
        Memory(os.getpid()).read(address, size)
    assert not isinstance(caught.value, Gone)
