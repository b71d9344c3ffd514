import random
import statistics

import pytest

from rayflame_workers.protocol import SampleRequest, Selection
from rayflame_workers.sampling.pacing import Budget, Schedule


def schedule_of(interval, most, elapsed=0.0, resumes=False):
    request = SampleRequest("round", "stream", Selection(), interval, most, elapsed, resumes=resumes)
    return Schedule(100.0, request, random.Random(1))


def run(schedule, lateness=0.0):
    ticks = []
    while not schedule.is_counted:
        now = schedule.tick_due + lateness
        ticks.append((now, *schedule.tick(now)))
    return ticks


@pytest.mark.parametrize("lateness", [0, 0.002])
def test_there_are_max_ticks_whose_times_add_up_to_the_window(lateness):
    ticks = run(schedule_of(0.01, 500), lateness)
    assert len(ticks) == 500
    assert sum(micros for _, _, micros in ticks) / 1e6 == pytest.approx(5, abs=1e-4)
    assert {slot for _, slot, _ in ticks} == set(range(10))


def test_ticks_do_not_lock_on_to_work_with_their_own_period():
    ticks = run(schedule_of(0.01, 4000))
    assert statistics.mean(now % 0.01 < 0.0025 for now, _, _ in ticks) == pytest.approx(0.25, abs=0.03)


def test_a_late_agent_ends_with_the_window_and_speaks_only_for_its_part():
    ticks = run(schedule_of(0.05, 100, elapsed=3.0))
    assert len(ticks) == 40
    assert sum(micros for _, _, micros in ticks) / 1e6 == pytest.approx(2, abs=1e-4)
    assert len(run(schedule_of(0.05, 1, elapsed=3.0))) == 1


@pytest.mark.parametrize("handover", [0.301, 0.349, 0.77])
def test_two_streams_of_one_round_take_at_most_max_samples_and_lose_no_seconds(handover):
    first, ticks = schedule_of(0.05, 30), []
    while first.tick_due < 100 + handover:
        ticks.append(first.tick(first.tick_due))
    first.stop(100 + handover)
    ticks += [first.tick(100 + handover), *(each[1:] for each in run(schedule_of(0.05, 30, handover, True)))]
    assert 29 <= len(ticks) <= 30
    assert sum(micros for _, micros in ticks) / 1e6 == pytest.approx(1.5, abs=1e-4)


@pytest.mark.parametrize(("upkeep", "share_of_ticks"), [(0.0, 0.25), (0.05, 0.2), (0.9, 0.125)])
def test_ticks_get_the_budget_less_the_upkeep_and_at_least_half(upkeep, share_of_ticks):
    budget, now, gap = Budget(0.0, 0.25), 0.0, 0.0
    for _ in range(1000):
        gap = max(budget.earliest(now, 0.01, upkeep * gap) - now, 0.01)
        now += gap
    assert 1000 * 0.01 / now == pytest.approx(share_of_ticks, abs=0.01)
