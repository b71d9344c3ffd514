"""A denial of the memory alone, as Yama's is, which this stands in for."""

import os
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from rayflame_workers.cpython import Denied, Memory, NotPython, ReadError
from rayflame_workers.readers import outside
from rayflame_workers.readers.permission import Observed

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

YAMA = Observed("linux", 1000, 1000, ptrace_scope=1)
NEVER_USED = SimpleNamespace(open=lambda pid: pytest.fail("sudo was used"))


@pytest.fixture
def deny(monkeypatch):
    def refuse(pid):
        raise Denied("no")

    def deny(seen):
        monkeypatch.setattr("rayflame_workers.cpython.reader.Memory", refuse)
        monkeypatch.setattr(outside, "observe", lambda pid: seen)

    return deny


@pytest.fixture
def pid(start):
    target = start("def waiting(): say('ready'); input()\nwaiting()")
    target.hear()
    return target.pid


def test_sudo_is_used_only_after_a_denial_that_it_can_lift(deny, pid):
    outside.open_outside(pid, False, NEVER_USED).close()
    deny(YAMA._replace(ptrace_scope=3))
    with pytest.raises(Denied):
        outside.open_outside(pid, False, NEVER_USED)
    deny(YAMA)
    sudo = SimpleNamespace(open=lambda pid: Memory(pid, os.open(f"/proc/{pid}/mem", os.O_RDONLY)))
    with closing(outside.open_outside(pid, False, sudo)) as reader:
        assert [thread.stack.frames[-1][0].name for thread in reader.read()] == ["waiting"]


def test_a_child_that_is_not_python_is_no_denial(deny):
    deny(YAMA)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child, pytest.raises(NotPython):
        outside.open_outside(child.pid, True, NEVER_USED)


@pytest.mark.parametrize(("limit_seconds", "error"), [(1000, ReadError), (0, Denied)])
def test_under_the_setting_a_new_child_has_time_to_open_itself(deny, pid, monkeypatch, limit_seconds, error):
    deny(YAMA._replace(has_setting=True))
    monkeypatch.setattr(outside, "_OPENING_SECONDS", limit_seconds)
    with pytest.raises(ReadError) as raised:
        outside.open_outside(pid, True, None)
    assert raised.type is error
