"""What `doctor` says of a node, and the line that it prints for the cluster."""

from types import SimpleNamespace

import pytest

from coordinator.head.doctor import fix_for
from rayflame_workers.attribution.process import Abilities
from rayflame_workers.protocol import Problem
from rayflame_workers.readers.permission import SETTING, Observed
from rayflame_workers.readers.sudo import SudoFailed
from rayflame_workers.sampling.diagnosis import diagnose

EXPORT = f"export {SETTING}"


def node(**fields):
    return Observed("linux", 1000, 1000, ptrace_scope=1)._replace(**fields)


def process(is_open, busy=False, is_driver=False):
    executor = SimpleNamespace(busy=busy, actor_id=None, is_driver=is_driver)
    problem = None if is_open else Problem("denied", "the driver" if is_driver else "a worker")
    made = type("Process", (), {"executor": executor, "reader": is_open or None, "problem": problem})()
    made.root = made
    return made


COMMAND, SPARE_WORKER = process(True, is_driver=True), process(False)


@pytest.mark.parametrize(
    ("seen", "ok", "steps"),
    [
        (node(), False, ["export"]),
        (node(ptrace_scope=None), True, []),
        (node(ptrace_scope=0, has_package=False), True, []),
        (node(has_capability=True), True, []),
        (node(ptrace_scope=3, has_capability=True), False, ["export"]),
        (node(has_setting=True), True, []),
        (node(has_package=False), False, ["pip", "export"]),
        (node(has_setting=True, has_package=False), False, ["pip", "export"]),
    ],
)
def test_an_idle_node_is_judged_by_what_its_next_job_would_meet(seen, ok, steps):
    found = diagnose([COMMAND, SPARE_WORKER], Abilities(), seen)
    assert (found.ok, len(found.advice)) == (ok, not ok)
    fix = fix_for([diagnose([], Abilities(), node(ptrace_scope=0)), found])
    assert ([step.split()[0] for step in fix.split(" && ")] if fix else []) == steps
    assert fix is None or fix.endswith(EXPORT)


def test_a_closed_node_whose_jobs_have_the_hook_is_ok_and_still_gets_the_line():
    found = diagnose([COMMAND, SPARE_WORKER, process(True, busy=True)], Abilities(), node())
    assert (found.ok, found.advice, fix_for([found])) == (True, (), EXPORT)


def test_a_closed_driver_has_advice_of_its_own():
    processes = [process(False, is_driver=True), process(False, busy=True), process(False, busy=True)]
    found = diagnose(processes, Abilities(), node())
    assert (found.ok, found.unreadable, found.advice) == (False, 3, ("the driver", "a worker"))
    found = diagnose(processes[:1], Abilities(), node(has_setting=True))
    assert (found.ok, found.advice, fix_for([found])) == (False, ("the driver",), None)


def test_sudo_is_tried_on_an_idle_node():
    def refuse():
        raise SudoFailed("it wants a password")

    assert diagnose([], Abilities(sudo=SimpleNamespace(start=lambda: None)), node()).ok
    found = diagnose([], Abilities(sudo=SimpleNamespace(start=refuse)), node())
    assert (found.ok, found.advice) == (False, ("`--sudo` does not work here: it wants a password.",))
