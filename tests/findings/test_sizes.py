"""A fault is named whatever the size of the job, and however much else there is to look at."""

import random

import pytest

from coordinator.profile import columns
from tests.findings.jobs import BARRIERS, COMPUTE, LOAD, LOCK, SLOW, Job, alarms, doing

GET = BARRIERS["ray.get"]
SIZES = (8, 300, 5000)


def steady(job, what):
    return job.add((-60, [(what, 120)]), kind="actor")


def slow_rank(size):
    job = Job(random.Random(size), samples=40)
    for rank in range(size):
        job.add(job.noisy({COMPUTE: 3, SLOW: 7} if rank == 5 else {COMPUTE: 3, GET: 7}), kind="actor")
    return [(each.kind, each.subtask, each.frame) for each in alarms(job.profile())]


@pytest.mark.parametrize("size", SIZES)
def test_a_slow_rank(size):
    assert slow_rank(size) == [("straggler", 5, "slow_path (job.py:1)")]


def test_the_answer_does_not_depend_on_how_the_work_is_cut_up(monkeypatch):
    whole = slow_rank(300)
    monkeypatch.setattr(columns, "_CHUNK_ROWS", 50)
    assert slow_rank(300) == whole


@pytest.mark.parametrize("size", SIZES)
def test_a_hung_rank(size):
    job = Job(random.Random(size), samples=40)
    for rank in range(size):
        steady(job, LOCK if rank == 5 else GET)
    assert next((each.kind, each.subtask) for each in alarms(job.profile())) == ("stuck", 5)


def test_a_slow_rank_is_found_behind_many_that_differ_more():
    job = Job(random.Random(0))
    for rank in range(20):  # each waits somewhere of its own, which makes none of them a culprit
        job.add(job.noisy({doing(30 + rank, f"barrier_{rank}", state=0): 9, LOAD: 1}), kind="actor")
    slow = job.add(job.noisy({COMPUTE: 11, SLOW: 9}), kind="actor")
    for _ in range(200):
        job.add(job.noisy({COMPUTE: 12, GET: 8}), kind="actor")
    assert [each.subtask for each in alarms(job.profile())] == [slow.index]


def test_hangs_that_are_not_listed_are_counted():
    job = Job(random.Random(0))
    for rank in range(100):
        steady(job, doing(30 + rank, f"update_{rank}", state=0) if rank < 12 else GET)
    stuck = [each for each in job.profile().findings if each.kind == "stuck"]
    assert len(stuck) == 5 and stuck[-1].message.endswith("Not listed: 7 smaller findings of this kind.")
