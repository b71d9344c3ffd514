"""Many rounds on one loop, on a fake clock."""

import random
import re
from itertools import pairwise

import pytest

from rayflame_workers.protocol import BATCH_SECONDS, Selection
from tests.workers.sampling.node import Node, call_of


def assert_whole(result, workers, window):
    """It ended on time, and has each worker's seconds, and all its samples or their true rate."""
    request = result.round.request
    assert window <= result.took + 1e-6 < window + 1
    assert list(result.seconds.values()) == pytest.approx([window] * workers, abs=0.002)
    assert max(after - before for before, after in pairwise([0, *result.arrivals])) < 2 * BATCH_SECONDS
    assert len(result.batches[-1].running) == workers
    if message := result.problems.get("rate_lowered"):
        assert float(re.search(r"at ([\d.]+) Hz", message)[1]) == pytest.approx(
            result.ticks / window, rel=0.01
        )
    else:
        assert result.ticks >= 0.9 * window / request.interval - 2


def test_31_rounds_share_their_reads_and_each_has_every_sample():
    node = Node(20, read_seconds=450e-6)
    results = [node.begin(0.05 + 0.002 * n, 30) for n in range(31)]
    node.run()
    for result in results:
        assert_whole(result, 20, 30 * result.round.request.interval)
        assert (result.ticks, result.problems) == (30, {})
    assert node.reads < 31 * 30 * 20 / 5


def test_one_rounds_budget_never_lowers_anothers_rate():
    node = Node(4, read_seconds=500e-6)
    gentle, usual = node.begin(0.001, 5000, cpu_budget=0.01), node.begin(0.05, 100)
    node.run()
    assert (usual.ticks, usual.problems) == (100, {})
    assert "within 0.01 cores" in gentle.problems["rate_lowered"]
    assert_whole(gentle, 4, 5)


def test_a_lower_rate_costs_no_seconds_and_invents_no_waiting():
    node = Node(10, read_seconds=0.003)
    gentle = node.begin(0.1, 300, cpu_budget=0.01)
    node.run()
    assert gentle.ticks < 15
    assert_whole(gentle, 10, 30)
    assert node.cpu.now < 0.01 * 30 + 0.15
    parts = [part for batch in gentle.batches for part in batch.tracks]
    assert sum(part.user + part.system for part in parts) == pytest.approx(300, rel=0.01)


def test_rounds_that_want_more_than_there_is_get_equal_parts_and_a_small_one_all_it_wants():
    node = Node(4, read_seconds=0.002)
    greedy = [node.begin(0.001, 2000, Selection(worker_id=f"w{n}"), cpu_budget=1) for n in range(3)]
    modest = node.begin(0.02, 100, Selection(worker_id="w3"))
    node.run()
    assert (modest.ticks, modest.problems) == (100, {})
    for result in greedy:
        assert result.ticks == pytest.approx(300, rel=0.05)
        assert "could not keep up" in result.problems["rate_lowered"]
        assert_whole(result, 1, 2)


@pytest.mark.parametrize("seed", range(10))
def test_every_round_is_whole_whatever_runs_beside_it(seed):
    rng = random.Random(seed)
    workers = rng.randint(1, 8)
    node, expected = Node(workers, rng.choice([1e-4, 1e-3, 5e-3]), seed), []
    for _ in range(rng.randint(1, 5)):
        interval = rng.choice([0.01, 0.05, 1.0, 7.0])
        most = max(round(rng.uniform(0.1, 4) / interval), rng.randint(1, 3))
        expected.append((node.begin(interval, most, cpu_budget=rng.choice([0.01, 0.1, 1])), most * interval))
        node.run(rng.random(), until=lambda: False)
    node.run()
    for result, window in expected:
        assert_whole(result, workers, window)
        assert result.ticks <= result.round.request.max
    assert not any(process.watchers for process in node.processes.all)


def test_a_recording_counts_up_to_its_stop():
    node = Node(2, read_seconds=1e-4)
    recording = node.begin(1.0, None)
    node.run(3.3)
    node.sampler.finish(recording.round)
    node.run()
    assert_whole(recording, 2, 3.3)


def test_a_stalled_agent_says_what_it_missed():
    node = Node(1, read_seconds=1e-4)
    result = node.begin(0.05, 400)
    node.run(1)
    node.clock.now += 10
    node.run()
    assert sum(result.seconds.values()) == pytest.approx(13, abs=0.1)
    assert "7.0 s of the window have no samples" in result.problems["agent_stalled"]


def test_a_fault_ends_only_the_rounds_that_meet_it():
    node = Node(2, read_seconds=1e-4)
    node.processes.all[0].reader.read = lambda: 1 / 0
    broken, healthy = (node.begin(0.05, 20, Selection(worker_id=f"w{n}")) for n in range(2))
    node.run()
    assert isinstance(broken.error, ZeroDivisionError)
    assert healthy.samples == {(call_of(1).task_id, "work"): 20}
