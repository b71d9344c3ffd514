"""Context variables, and tasks running or suspended."""

import importlib.util
import sys

import pytest

from benchmarks.accuracy import MAX_IMPOSSIBLE_SHARE
from rayflame_workers.cpython import TAG_CHANGED, Unsupported
from tests.support.needs import missing
from tests.workers.cpython.targets import frames_of, main_thread, names_of, read_until, samples_while_running


@pytest.fixture
def uvloop():
    return "uvloop" if importlib.util.find_spec("uvloop") else missing("uvloop is not installed")


def variables(reader, context):
    return {name: reader.text(address) for name, address in reader.context_values(context).items()}


def label(reader, context):
    address = reader.context_values(context).get("label")
    return address and reader.text(address)


def test_context_variables_are_never_those_of_an_earlier_context(play, python):
    target, reader, expected = play(python, "contexts")
    reader.read()
    thread = main_thread(reader)
    assert variables(reader, thread.context) == expected
    for index in range(20):
        target.proceed()
        target.report()
        read_until(reader, lambda: "<lambda>" in names_of(thread.stack))
        assert variables(reader, thread.context) == {"label": f"{index:06}"}
        target.proceed()


def suspended(reader):
    return list(filter(None, map(reader.suspended, reader.task_handles())))


def check_chains(reader, expected):
    tasks = suspended(reader)
    assert {label(reader, task.context): frames_of(task.stack) for task in tasks} == expected
    assert len(tasks) == len(expected)


def test_await_chains_are_as_the_target_sees_them(play, python):
    check_chains(*play(python, "in_loop", "waiting")[1:])


def test_await_chains_under_uvloop(play, uvloop):
    check_chains(*play(sys.executable, "in_loop", "waiting", uvloop)[1:])


def test_a_cython_coroutine_is_part_of_a_chain(play, uvloop):
    _, reader, _ = play(sys.executable, "in_loop", "in_cython", uvloop)
    (task,) = suspended(reader)
    assert [(code.module, code.name) for code, _ in task.stack.frames] == [
        ("loop_scenes", "awaiting"),
        ("uvloop.loop", "Loop.sock_recv"),
    ]


def test_each_of_many_tasks_is_found_once(play, python):
    target, reader, _ = play(python, "in_loop", "many")
    assert suspended(reader) == []
    target.proceed()
    total = target.report()
    assert sorted(int(label(reader, task.context)) for task in suspended(reader)) == list(range(total))


def test_more_tasks_than_can_be_listed_are_refused_and_not_cut(play, python, monkeypatch):
    target, reader, _ = play(python, "in_loop", "many")
    target.proceed()
    monkeypatch.setattr("rayflame_workers.cpython.tasks._MAX_LISTED", target.report())
    with pytest.raises(Unsupported, match="1,000 asyncio tasks or more"):
        reader.task_handles()


def test_no_tasks_without_asyncio(play, python):
    assert play(python, "variety")[1].task_handles() == []


def check_short_steps(reader):
    reader.tagger = lambda thread: label(reader, thread.context)
    verdicts = []
    for thread in samples_while_running(reader, 500):
        names = names_of(thread.stack)
        if thread.tag is not TAG_CHANGED and "step" in names:
            verdicts.append(names[0] == "<module>" and names[names.index("step") - 1] == thread.tag)
    # Not even one copy is atomic, so this has the same bound as impossible stacks.
    assert verdicts.count(False) < len(verdicts) * MAX_IMPOSSIBLE_SHARE


def test_stack_and_tag_belong_together_in_short_steps(play, python):
    check_short_steps(play(python, "in_loop", "short_steps")[1])


def test_stack_and_tag_belong_together_under_uvloop(play, uvloop):
    check_short_steps(play(sys.executable, "in_loop", "short_steps", uvloop)[1])
