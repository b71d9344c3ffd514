"""One hung call in a crowd of suspended ones, at several sizes."""

import pytest

from rayflame_workers.protocol import Selection
from rayflame_workers.sampling.tally import NAMED_CALLS
from tests.workers.sampling.node import Node, call_of

HUNG = call_of(0, 10**9, "hung")
SIZES = [8, 300, 5000]


def crowd_of(size, read_seconds=150e-6):
    coroutines = {8 * n + 8: ("sleep", call_of(0, n, "handle")) for n in range(size)}
    coroutines[8 * size + 8] = ("wait", HUNG)
    node = Node(1, read_seconds=1e-4)
    node.make_async(coroutines, read_seconds)
    node.prepare()
    return node, coroutines


@pytest.mark.parametrize("size", SIZES)
def test_a_dump_has_each_call_once(size):
    node, coroutines = crowd_of(size)
    dump = node.begin(0.05, 1, dump=True)
    node.run()
    assert dump.samples == {(call.task_id, function): 1 for function, call in coroutines.values()}
    assert dump.problems == {}


@pytest.mark.parametrize("size", SIZES)
def test_a_named_call_has_the_window_and_costs_no_more_than_itself(size):
    node, _ = crowd_of(size)
    before = node.cpu.now
    named = node.begin(0.05, 40, Selection(task_ids=(HUNG.task_id,)))
    node.run()
    assert (named.samples, named.problems) == ({(HUNG.task_id, "wait"): 40}, {})
    assert named.seconds[HUNG.task_id, "wait"] == pytest.approx(2)
    assert node.cpu.now - before < 0.01


@pytest.mark.parametrize("size", SIZES)
def test_a_profile_has_the_odd_call_and_all_the_seconds_of_the_crowd(size):
    node, _ = crowd_of(size)
    result = node.begin(0.05, 40)
    node.run()
    assert result.ticks == 40
    assert result.seconds[HUNG.task_id, "wait"] == pytest.approx(2)
    assert sum(result.seconds.values()) == pytest.approx(2 * (size + 1))
    listed = [seconds for (task_id, _), seconds in result.seconds.items() if task_id]
    assert listed == pytest.approx([2] * (min(size, NAMED_CALLS) + 1))
    causes = {8: set(), 300: {"calls_folded"}, 5000: {"calls_folded", "awaiting_estimated"}}
    assert result.problems.keys() == causes[size]


def test_a_call_in_focus_is_not_folded_into_its_crowd():
    node, coroutines = crowd_of(300)
    plain = node.begin(0.05, 10)
    node.run()
    folded = min(
        {call.task_id for _, call in coroutines.values()} - {task_id for task_id, _ in plain.samples}
    )
    focused = node.begin(0.05, 10, Selection(focus=(folded,)))
    node.run()
    assert focused.samples[folded, "sleep"] == 10
    assert sum(focused.seconds.values()) == pytest.approx(0.5 * 301)


def test_a_dump_that_runs_out_of_time_counts_the_rest_as_not_read():
    node, _ = crowd_of(1000, read_seconds=0.01)
    dump = node.begin(0.05, 1, dump=True)
    node.run()
    assert dump.took < 3
    assert sum(dump.samples.values()) == 1001
    assert dump.samples[None, "[coroutines not read]"] > 500
    assert "awaiting_estimated" in dump.problems


def test_a_dump_of_a_crowd_does_not_hold_up_another_round():
    node, _ = crowd_of(5000)
    other = node.begin(0.01, 100, Selection(task_ids=(HUNG.task_id,)))
    node.begin(0.05, 1, dump=True)
    node.run()
    assert (other.ticks, other.problems) == (100, {})


def test_a_call_that_takes_anothers_place_is_not_mistaken_for_it():
    node, coroutines = crowd_of(8)
    named = node.begin(0.05, 40, Selection(task_ids=(HUNG.task_id,)))
    node.run(1)
    coroutines[max(coroutines)] = ("wait", call_of(0, 77, "hung"))
    node.run()
    assert sum(named.seconds.values()) == pytest.approx(1, abs=0.25)
    assert not named.batches[-1].running
