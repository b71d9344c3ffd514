import statistics

import pytest

from coordinator.remote.metrics import Durations
from tests.support.clock import Clock


def test_figures_are_exact_and_failures_count():
    clock = Clock()
    durations = Durations(clock=clock)
    for seconds in range(1, 100):
        with durations.timed("merge"):
            clock.now += seconds
    with pytest.raises(KeyError), durations.timed("merge"):
        clock.now += 100
        raise KeyError

    deviation = statistics.pstdev(range(1, 101))
    expected = {"count": 100, "failures": 1, "mean": 50.5, "deviation": deviation, "min": 1, "max": 100}
    assert durations.report()["merge"] == pytest.approx(expected | {"p50": 50, "p90": 90, "p99": 99})
