"""A stand-in takes sudo's place, and grants nothing. Real sudo under Yama is in `benchmarks.qemu`."""

import fcntl
import gc
import os
import sys

import psutil
import pytest
from ray import _raylet

from rayflame_workers.cpython.memory import span
from rayflame_workers.readers.sudo import Sudo, SudoFailed
from tests.workers.readers.targets import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

AS_IT_IS = f'shift; SUDO_UID={os.getuid()} exec "$@"'
SECRET = """
    import ctypes
    secret = ctypes.create_string_buffer(b"in memory")
    say(os.getpid(), ctypes.addressof(secret)); input()
"""
AS_RAY = f"""
    import mmap
    with open({_raylet.__file__!r}, "rb") as file:
        core = mmap.mmap(file.fileno(), 4096, access=mmap.ACCESS_READ)
"""
IN_A_CHILD = """
    if os.fork():
        os.wait()
    core.close()
"""


@pytest.fixture
def install_sudo(tmp_path, monkeypatch):
    """Returns the file that gets a line for each run."""
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(body=AS_IT_IS):
        (tmp_path / "sudo").write_text(f'#!/bin/sh\necho $$ "$@" >> {tmp_path}/runs\n{body}\n')
        (tmp_path / "sudo").chmod(0o755)
        return tmp_path / "runs"

    return install


@pytest.mark.parametrize("source", [AS_RAY + SECRET, AS_RAY + IN_A_CHILD + SECRET], ids=["worker", "child"])
def test_a_workers_memory_is_lent_for_reading_only(install_sudo, start, source):
    install_sudo()
    pid, address = map(int, start(source).hear().split())
    memory = Sudo().open(pid)
    assert memory.read(address, 9) == b"in memory"
    assert memory.gather(span(address + 3, 6) + span(address, 2), 8) == b"memoryin"
    assert fcntl.fcntl(memory._fd, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY


def test_a_process_outside_ray_is_refused_and_the_next_is_served(install_sudo, start):
    runs = install_sudo()
    # Its parent leaves, or it would descend from these tests, which have loaded Ray.
    stranger = start("\n    if os.fork(): os._exit(0)" + SECRET)
    pid = int(stranger.hear().split()[0])
    until(lambda: psutil.Process(pid).ppid() != stranger.pid)
    sudo = Sudo()
    with pytest.raises(SudoFailed, match="neither a Ray worker"):
        sudo.open(pid)
    assert sudo.open(os.getpid()).pid == os.getpid()
    (run,) = runs.read_text().splitlines()
    assert run.split()[1:6] == ["-n", sys.executable, "-I", "-S", "-B"]


def test_another_users_worker_is_refused(install_sudo):
    install_sudo(f'shift; SUDO_UID={os.getuid() + 1} exec "$@"')
    with pytest.raises(SudoFailed, match="does not run as Ray's user"):
        Sudo().open(os.getpid())


def test_the_opener_ends_with_its_user(install_sudo):
    runs = install_sudo()
    sudo = Sudo()
    assert not runs.exists()
    sudo.start()
    opener = psutil.Process(int(runs.read_text().split()[0]))
    del sudo
    gc.collect()
    assert not psutil.wait_procs([opener], timeout=60)[1]


def test_a_refusal_is_quoted_and_sudo_is_not_asked_again(install_sudo):
    runs = install_sudo("echo 'sudo: a password is required' >&2; exit 1")
    sudo = Sudo()
    for _ in range(2):
        with pytest.raises(SudoFailed, match="a password is required"):
            sudo.open(os.getpid())
    assert len(runs.read_text().splitlines()) == 1


def test_a_missing_sudo_is_named(install_sudo):
    with pytest.raises(SudoFailed, match="not installed"):
        Sudo().start()
