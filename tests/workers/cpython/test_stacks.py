"""Stacks, against each target's own view of them."""

import sys
from pathlib import Path

import pytest

from benchmarks import accuracy
from rayflame_workers.cpython import TAG_CHANGED, RunState, codes, stacks
from rayflame_workers.cpython.stacks import MAX_DEPTH
from tests.workers.cpython.targets import (
    by_name,
    frames_of,
    main_thread,
    names_of,
    read_until,
    run_with_reader,
    samples_while_running,
)


def test_every_kind_of_frame_is_as_the_target_sees_it(play, python):
    target, reader, expected = play(python, "variety")
    reader.read()
    threads = by_name(reader)
    assert threads.pop("MainThread").tid == target.pid == main_thread(reader).tid
    seen = {
        name: {"ident": t.ident, "tid": t.tid, "frames": frames_of(t.stack)} for name, t in threads.items()
    }
    assert seen == expected
    assert not any(t.stack.cut or t.stack.repaired or t.is_main for t in threads.values())


def test_a_deep_stack_is_cut_and_keeps_its_root(play, python):
    _, reader, expected = play(python, "deep")
    reader.read()
    stack = by_name(reader)["deep"].stack
    assert stack.cut
    assert frames_of(stack) == expected["frames"][:MAX_DEPTH]


@pytest.mark.parametrize("depth", [300, 900])
def test_a_quick_deep_recursion_is_read_from_its_root(play, python, depth):
    _, reader, _ = play(python, "plunging", str(depth))
    stacks = [names_of(thread.stack) for thread in samples_while_running(reader, 1000)]
    whole = [names for names in stacks if names[:2] == ["<module>", "plunging"] and len(names) <= depth + 3]
    # The read races with the target, which frees its frames. From 3.13 the target wins far more often,
    # by a margin that depends on the machine. 3.10 has no chunks, so its frames are copied one by one.
    assert len(whole) >= {(3, 10): 100, (3, 11): 850, (3, 12): 850}.get(reader.version[:2], 400)
    assert len(stacks) - len(whole) - stacks.count([]) <= 10  # the rest are unreadable, and not wrong
    deep = depth * 2 / 3 if reader.version >= (3, 11) else 3
    read_until(reader, lambda: deep < len(main_thread(reader).stack.frames) <= depth + 3)


def test_a_generator_can_be_the_root(play, python):
    _, reader, expected = play(python, "rootless")
    read_until(reader, lambda: expected in [frames_of(thread.stack) for thread in reader.threads])


def test_a_thread_that_never_ran_python_code_has_an_empty_stack(play, python):
    _, reader, _ = play(python, "frameless")
    read_until(reader, lambda: [thread.state for thread in reader.threads] == [RunState.SLEEPING] * 2)
    (stack,) = (thread.stack for thread in reader.threads if not thread.is_main)
    assert (stack.frames, stack.cut) == ((), False)


def test_new_code_at_an_old_address_gets_its_own_name(play, python):
    target, reader, _ = play(python, "reuse_in_steps")
    for index in range(60):
        reader.read()
        generated = [code for code, _ in main_thread(reader).stack.frames if code.filename.startswith("<")]
        if generated:  # a read may fail while the target is on its way to rest
            assert generated == [(f"f{index:06}", f"<{index:06}>", 1, "")]
        read_until(reader, lambda index=index: f"f{index:06}" in names_of(main_thread(reader).stack))
        target.proceed()
        target.report()


def test_code_that_is_replaced_all_the_time_is_named_rightly(play, python):
    _, reader, counter = play(python, "reuse_quickly")
    reader.tagger = lambda _: reader.memory.pointer(counter)
    checked = 0
    for thread in samples_while_running(reader, 200):
        names = [name for name in names_of(thread.stack) if name[1:].isdigit()]
        if names and thread.tag is not TAG_CHANGED:
            # A name is read after the tag, so it can be newer, but never older.
            assert thread.tag <= int(names[0][1:]) <= reader.memory.pointer(counter)
            checked += 1
    assert checked


def test_short_calls_are_not_mixed(launch, attach, python):
    target = launch([python, Path(accuracy.__file__), "--run", "two_chains"])
    target.process.stdout.readline()
    stacks = [names_of(thread.stack) for thread in samples_while_running(attach(target.pid), 500)]
    assert accuracy.impossible_share(stacks) <= accuracy.MAX_IMPOSSIBLE_SHARE


def test_the_scores_notice_wrong_stacks():
    true, mixed = ["two_chains", "left_1", "left_2"], ["two_chains", "left_1", "right_2"]
    assert accuracy.impossible_share([true, mixed, ["left_3", "spin"], true, ["other"]]) == 0.5
    assert accuracy.split_error_points([["heavy"], ["light_steps", "spin"], ["other"]]) == 25


def test_a_stack_that_returns_is_the_same_object(play, python):
    target, reader, _ = play(python, "contexts")
    stacks = []
    for _ in range(2):
        target.proceed()
        target.report()
        read_until(reader, lambda: names_of(main_thread(reader).stack)[-2:] == ["<lambda>", "wait_for_test"])
        read_until(reader, lambda: main_thread(reader).state.value == "sleeping")
        stacks.append(main_thread(reader).stack)
        target.proceed()
    assert stacks[0] is stacks[1]


def test_equal_stacks_of_two_processes_are_one_object(play):
    readers = [play(sys.executable, "variety")[1] for _ in range(2)]
    for reader in readers:
        reader.read()
    one, other = map(by_name, readers)
    assert one["plain"].stack is other["plain"].stack is not other["generators"].stack


def test_stacks_stay_true_when_the_caches_overflow(play, python, monkeypatch):
    monkeypatch.setattr(stacks, "_MAX_WEIGHT", 0)
    monkeypatch.setattr(codes, "_MAX_CODES", 2)
    target, reader, _ = play(python, "contexts")
    for _ in range(3):
        target.proceed()
        target.report()
        expected = ["<module>", "contexts", "<lambda>", "wait_for_test"]
        read_until(reader, lambda expected=expected: names_of(main_thread(reader).stack) == expected)
        target.proceed()
        read_until(reader, lambda: names_of(main_thread(reader).stack)[1:] == ["contexts", "wait_for_test"])


def test_line_tables_decode_as_in_the_interpreter(python):
    program = """
import json.decoder, sys
from rayflame_workers.cpython.lines import line_at
far_apart = "def f(x):\\n  while x:\\n" + "\\n" * 5000 + "    x = [" + "x + 1, " * 200 + "]"
codes = [compile(text, "", "exec") for text in (open(json.decoder.__file__).read(), far_apart)]
checked = 0
for code in codes:
    codes += [constant for constant in code.co_consts if hasattr(constant, "co_lines")]
    for start, end, line in code.co_lines():
        for offset in {start, end - 2} if line and start < end else ():
            assert line_at(code.co_linetable, sys.version_info.minor, code.co_firstlineno, offset) == line
            checked += 1
print(checked)
"""
    assert int(run_with_reader(python, program)) > 300
