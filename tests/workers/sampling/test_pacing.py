import random
import statistics

import pytest

from rayflame_workers.sampling.pacing import Budget, Schedule


def run(schedule, lateness=0.0):
    ticks = []
    while schedule.tick_due < float("inf") and schedule.may_tick(now := schedule.tick_due + lateness):
        ticks.append((now, *schedule.tick(now)))
    return ticks


@pytest.mark.parametrize("lateness", [0, 0.002])
def test_there_are_max_ticks_whose_times_add_up_to_the_window(lateness):
    ticks = run(Schedule(100.0, 0.0, 0.01, 500, random.Random(1)), lateness)
    assert len(ticks) == 500
    assert sum(micros for _, _, micros in ticks) / 1e6 == pytest.approx(5, abs=0.01)
    assert {slot for _, slot, _ in ticks} >= set(range(10))


def test_ticks_do_not_lock_on_to_work_with_their_own_period():
    ticks = run(Schedule(0.0, 0.0, 0.01, 4000, random.Random(2)))
    assert statistics.mean(now % 0.01 < 0.0025 for now, _, _ in ticks) == pytest.approx(0.25, abs=0.03)


def test_a_late_agent_ends_with_the_window_but_still_takes_a_snapshot():
    schedule = Schedule(100.0, 3.0, 0.05, 100, random.Random(3))
    assert (len(run(schedule)), schedule.closes) == (40, 102.0)
    assert len(run(Schedule(100.0, 3.0, 0.05, 1, random.Random(3)))) == 1


def test_a_read_for_another_round_counts_once_per_interval():
    schedule = Schedule(0.0, 0.0, 1.0, 10, random.Random(4))
    assert schedule.may_tick(0.001)
    schedule.tick(0.001)
    assert not schedule.may_tick(0.9) and schedule.may_tick(1.0)


def test_one_stack_does_not_vouch_for_a_long_stall():
    assert Schedule(0.0, 0.0, 0.05, None, random.Random(5)).tick(30.0) == (60, 1_000_000)


def test_the_budget_holds_the_agent_to_its_share():
    budget, now, cpu = Budget(0.0, 0.0), 0.0, 0.0
    for _ in range(1000):
        now, cpu = budget.earliest(now, cpu, 0.25) + 0.01, cpu + 0.01
    assert cpu / now == pytest.approx(0.25, abs=0.01)
