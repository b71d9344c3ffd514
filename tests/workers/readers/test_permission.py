import os
import subprocess
import sys

import pytest

from rayflame_workers.readers.permission import SETTING, Observed, explain, may_be_python, observe
from tests.support.needs import missing

HOOK = "coordinator.runtime_env()"


def linux(**fields):
    return Observed("linux", 1000, 1000)._replace(**fields)


@pytest.mark.parametrize(
    ("seen", "present", "absent"),
    [
        (linux(ptrace_scope=1), ["ptrace_scope is 1", HOOK, "lets the agent read", "SYS_PTRACE"], ["inside"]),
        (linux(ptrace_scope=2), ["ptrace_scope is 2", HOOK, "from inside", "SYS_PTRACE", "sysctl"], []),
        (linux(ptrace_scope=3), ["ptrace_scope is 3", HOOK, "from inside"], ["SYS_PTRACE", "sysctl"]),
        (linux(ptrace_scope=3, shielded=True), ["ptrace_scope is 3"], ["SYS_PTRACE"]),
        (
            linux(ptrace_scope=1, shielded=True),
            ["not dumpable", HOOK, "from inside", "SYS_PTRACE"],
            ["sysctl"],
        ),
        (linux(target_user=0, shielded=True), ["user 0", "user 1000", "one user"], [HOOK, "dumpable"]),
        (linux(ptrace_scope=0), ["AppArmor", HOOK], ["sysctl"]),
        (linux(target_user=None), ["AppArmor", HOOK], ["None"]),
        (Observed("darwin", 501), ["macOS", HOOK, "from inside"], ["SYS_PTRACE"]),
    ],
)
def test_the_setting_and_the_remedies_that_work_are_named(seen, present, absent):
    message = explain(42, seen, hooked=False)
    assert message.startswith("Process 42 ")
    assert [words for words in present + absent if words in message] == present
    with_hook = explain(42, seen, hooked=True)
    assert present[0] in with_hook
    assert HOOK not in with_hook


RUN, SUDO, INSTALL = "rayflame run", "--sudo", "install rayflame"


@pytest.mark.parametrize(
    ("role", "seen", "offered"),
    [
        ("worker", linux(ptrace_scope=1), [SETTING, HOOK]),
        ("worker", linux(ptrace_scope=1, has_sudo=True), [SETTING, HOOK, SUDO]),
        ("worker", linux(ptrace_scope=1, has_package=False), [SETTING, HOOK, INSTALL]),
        ("worker", linux(ptrace_scope=1, has_setting=True, has_package=False), [HOOK, INSTALL]),
        ("worker", linux(ptrace_scope=1, has_setting=True), [HOOK, INSTALL]),
        ("worker", linux(ptrace_scope=1, has_sudo=True, shielded=True), [SETTING, HOOK]),
        ("worker", linux(ptrace_scope=3, has_sudo=True), [SETTING, HOOK]),
        ("worker", linux(ptrace_scope=1, has_sudo=True, target_user=7), []),
        ("driver", linux(ptrace_scope=1), [SETTING, RUN]),
        ("driver", linux(ptrace_scope=1, below_raylet=False, has_sudo=True), [RUN, SUDO]),
        ("driver", linux(ptrace_scope=2, has_sudo=True), [RUN, SUDO]),
        ("child", linux(ptrace_scope=1), [SETTING]),
        ("child", linux(ptrace_scope=2), []),
    ],
)
def test_each_route_is_offered_only_where_it_works(role, seen, offered):
    message = explain(42, seen, False, role)
    assert [words for words in (SETTING, HOOK, RUN, SUDO, INSTALL) if words in message] == offered


def test_a_sudo_that_failed_is_quoted_and_not_offered_again():
    message = explain(42, linux(ptrace_scope=1, has_sudo=True), False, sudo_failure="it wants a password")
    assert "`--sudo` did not help: it wants a password." in message
    assert message.count(SUDO) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_program_that_is_not_python_is_told_apart_without_its_memory():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        assert (may_be_python(os.getpid()), may_be_python(other.pid)) == (True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_process_that_is_not_dumpable_is_recognised(start):
    # As an ordinary user, since root may read anything.
    target = start(
        """
        import ctypes
        from rayflame_workers.readers.permission import explain_denial
        if os.geteuid() == 0:
            os.setuid(65534)
        dumpable = lambda value: ctypes.CDLL(None).prctl(4, value)
        for value in (1, 0):
            dumpable(value)
            if os.fork() == 0:
                say(explain_denial(os.getppid())); os._exit(0)
            os.wait()
        """,
        flags=(),
    )
    assert ["not dumpable" in target.hear() for _ in range(2)] == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_user_of_a_process_is_observed(start):
    if os.geteuid():
        missing("only root can become another user")
    target = start("os.seteuid(65534); say('ready'); input()")
    target.hear()
    assert (observe(target.pid).target_user, observe(os.getpid()).target_user) == (65534, 0)
    target.end()
    assert observe(target.pid).target_user is None
