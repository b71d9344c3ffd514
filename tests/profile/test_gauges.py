"""Memory on its way from readings to a profile and its file."""

import random
from itertools import accumulate, chain

import pytest

import coordinator
from coordinator.profile.bounds import Bounds
from coordinator.profile.gauges import HEIGHT, KIND, STACK
from rayflame_workers.gauges import KEPT
from tests.support.levels import MB, Life, measured, steady
from tests.support.profiles import batch, call, profile, row, task, trace, track

WORK = trace("work")


def megabytes(subtask):
    return [round(each / MB) for each in subtask.memory]


def test_an_actor_has_its_process_and_its_children(tmp_path):
    script = chain(steady(WORK, 100 * MB, 2), steady(WORK, 300 * MB, 1), steady(WORK, 150 * MB, 2))
    child = Life(call(0), steady(trace("load"), 10 * MB, 5), pid=900, role="child")
    made = measured(Life(call(0), script), child, Life(call(1), steady(WORK, 70 * MB, 5)))
    made.save(tmp_path / "p.rayflame")
    for each in made, coordinator.load(tmp_path / "p.rayflame"):
        assert list(map(megabytes, each.vertices["Trainer.step"].subtasks)) == [[110, 310, 160], [70] * 3]
    assert megabytes(made.between(3, 5).vertices["Trainer.step"].subtasks[0]) == [160] * 3


def test_a_plain_task_has_its_worker_only_while_it_runs():
    first = Life(task(0), steady(WORK, 100 * MB, 2))
    second = Life(task(1)._replace(pid=100), steady(WORK, 400 * MB, 2), start=2)
    subtasks = measured(first, second).vertices["shard"].subtasks
    assert list(map(megabytes, subtasks)) == [[100] * 3, [400] * 3]


def test_a_constructor_does_not_get_what_its_actor_takes_later():
    constructor = call(0, 1, "Trainer.__init__")
    made = measured(
        Life(constructor, steady(WORK, 100 * MB, 2)), Life(call(0), steady(WORK, 400 * MB, 2), start=2)
    )
    assert megabytes(made.vertices["Trainer.__init__"].subtasks[0]) == [100] * 3


def test_memory_that_was_not_measured_is_none():
    assert profile(batch(track(task(0), row(WORK)))).vertices["shard"].subtasks[0].memory is None


@pytest.mark.parametrize("seed", range(10))
def test_each_stack_keeps_what_no_later_reading_was_below(seed):
    rng = random.Random(seed)
    levels = list(accumulate((rng.randint(-90, 100) for _ in range(400)), initial=10**5))
    names = [rng.choice("abc") for _ in levels]
    floors = [min(levels[at:]) for at in range(len(levels))]
    expected = dict.fromkeys("abc", 0)
    for name, before, after in zip(names[1:], floors, floors[1:], strict=False):
        expected[name] += after - before

    def kept(**options):
        script = [(trace(name), level * 1024) for name, level in zip(names, levels, strict=True)]
        made, found = measured(Life(call(0), script), **options), dict.fromkeys("abc", 0)
        for step in made.gauges.settled():
            if step[KIND] == KEPT and step[HEIGHT]:
                found[made.places[step[STACK]].frame.function] += step[HEIGHT]
        return found

    assert kept() == expected
    assert sum(kept(bounds=Bounds(buckets=4)).values()) == sum(expected.values())
