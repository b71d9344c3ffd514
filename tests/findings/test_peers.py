"""Stragglers and hangs: what is said, and the cases that only look like one."""

import random

import pytest

from coordinator.profile.model import Usage
from tests.findings.jobs import (
    BARRIERS,
    COMPUTE,
    LOAD,
    LOCK,
    NAP,
    RAY_GET,
    SLOW,
    WRITE,
    Job,
    alarms,
    doing,
    lockstep,
)
from tests.support.profiles import NODE, frame, trace

GET = BARRIERS["ray.get"]
IDLE = doing(30, frame("Queue.get", "queue.py", 154, "python"), state=0)


@pytest.fixture
def job():
    return Job(random.Random(0))


def steady(job, *mixes, **options):
    for mix in mixes:
        job.add(job.noisy(mix if isinstance(mix, dict) else {mix: 1}), **{"kind": "actor", **options})


def named(job):
    return [(each.kind, each.subtask) for each in alarms(job.profile())]


def test_a_straggler_is_told_with_its_place_and_figures(job):
    lockstep(job, 8, GET, lambda rank: [(COMPUTE, 0.1), (NAP, 0.397 * (rank == 2))])
    finding = job.profile().findings[0]
    assert (finding.kind, finding.vertex, finding.subtask) == ("straggler", "step", 2)
    assert (finding.frame, finding.line, finding.node_id) == ("checkpoint (job.py:1)", 2, NODE)
    assert finding.message.startswith(
        "rank 2 spends 80% of its time in `checkpoint` at job.py:2, against 0% for 7 peers in step,"
        " which wait in `ray.get` at train.py:20 instead (80%)."
    )
    assert finding.figures["share"] == pytest.approx(0.8)


def test_a_slow_line_in_the_function_itself(job):
    lockstep(job, 8, GET, lambda rank: [(COMPUTE, 0.1), (doing(17, state=0), 0.4 * (rank == 2))])
    [finding] = alarms(job.profile())
    assert (finding.subtask, finding.frame, finding.line) == (2, "step (train.py:10)", 17)


def test_code_that_the_user_installed_is_theirs(job):
    step, save, wait = (frame(name, "app/train.py", kind="library") for name in ("step", "save", "barrier"))
    work, slow = (trace(step), 1), (trace(step, save, frame("dump", "torch/io.py", kind="library")), 1)
    steady(job, {slow: 9, work: 1}, *[{(trace(step, wait), 0): 9, work: 1}] * 3)
    [finding] = alarms(job.profile())
    assert finding.frame == "save (app/train.py:1)"


def test_two_stragglers_in_one_place_are_one_finding(job):
    lockstep(job, 8, GET, lambda rank: [(COMPUTE, 0.1), (NAP, 0.4 * (rank in (2, 5)))])
    [finding] = alarms(job.profile())
    assert finding.figures["subtasks"] == 2
    assert "rank 2" in finding.message and "rank 5" in finding.message


def test_of_two_ranks_only_a_barrier_tells_who_is_late(job):
    steady(job, {GET: 8, COMPUTE: 2}, {COMPUTE: 8, LOAD: 2})
    steady(job, {LOAD: 9, COMPUTE: 1}, {WRITE: 9, COMPUTE: 1}, name="other")
    assert [(each.vertex, each.subtask) for each in alarms(job.profile())] == [("step", 1)]


@pytest.mark.parametrize("barrier", BARRIERS.values(), ids=BARRIERS)
def test_a_fast_rank_that_waits_is_not_blamed(job, barrier):
    lockstep(job, 8, barrier, lambda rank: [(COMPUTE, 0.1 if rank == 2 else job.rng.uniform(0.36, 0.4))])
    assert named(job) == []


def test_a_rank_that_waits_for_peers_at_work_is_not_stuck(job):
    steady(job, GET, *[{COMPUTE: 1, LOAD: 1}] * 7)
    assert named(job) == []


def test_a_rank_at_another_barrier_is_stuck(job):
    steady(job, doing(25, RAY_GET, state=0), *[GET] * 7)
    assert named(job)[0] == ("stuck", 0)


@pytest.mark.parametrize("mixes", [[IDLE] + [{COMPUTE: 1, LOAD: 1}] * 7, [COMPUTE] + [IDLE] * 7])
def test_consumers_without_input_are_idle(job, mixes):
    steady(job, *mixes)
    assert named(job) == []


def test_a_rank_without_input_holds_up_a_barrier(job):
    steady(job, IDLE, *[GET] * 7)
    assert named(job) == [("stuck", 0), ("straggler", 0)]


def test_a_rank_that_gets_through_the_barrier_is_slow_but_not_stuck(job):
    steady(job, NAP, *[{GET: 8, COMPUTE: 2}] * 7, usage=Usage(user=0.01))
    assert named(job) == [("straggler", 0)]


def test_a_task_that_is_ahead_is_no_straggler(job):
    for number in range(4):
        job.add((-10, [(COMPUTE, 10.6 if number == 0 else 20), (WRITE, 60)]))
    assert named(job) == []


def test_tasks_that_all_differ_have_no_odd_one(job):
    steady(job, LOAD, WRITE, COMPUTE, NAP, LOCK, SLOW, kind="task")
    assert named(job) == []


def test_an_earlier_run_of_the_vertex_hides_nothing(job):
    steady(job, {SLOW: 19, COMPUTE: 1}, *[{COMPUTE: 1, WRITE: 1}] * 3, kind="task")
    job.vertex().finished_seconds += [100.0] * 4
    assert named(job) == [("straggler", 0)]


def test_parked_helpers_and_drivers_are_not_compared(job):
    steady(job, LOCK, *[GET] * 7, name="(driver)", kind="driver")
    steady(job, LOCK, *[GET] * 7)
    for track in job.vertex().tracks:
        track.role = "thread"
    assert job.profile().findings == []


def test_work_that_waits_for_its_own_busy_threads_is_not_stuck(job):
    steady(job, LOCK, *[GET] * 7)
    helper = job.add(job.noisy({COMPUTE: 1}), name="helper", usage=Usage(user=4)).tracks[0]
    helper.role = "thread"
    job.vertex().subtasks[0].unattributed.append(helper)
    del job.data.vertices["helper"]
    assert named(job) == [("straggler", 0)]


def test_an_overdue_task_is_told_against_its_siblings(job):
    job.add((-25, [(SLOW, 100)]))
    job.vertex().finished_seconds += [1.9, 2.0, 2.1]
    [finding] = alarms(job.profile())
    assert finding.message.startswith(
        "step #0 has run for 30.0 s, and 3 finished siblings in step took about 2.0 s."
        " It spends 100% of its time in `slow_path` > `helper` at job.py:2."
    )


@pytest.mark.parametrize(
    "what", [GET, doing(11, frame("_find_and_load", "<frozen importlib>", kind="python"))]
)
def test_a_task_that_waits_for_others_or_imports_is_not_overdue(job, what):
    job.add((-25, [(what, 100)]))
    job.vertex().finished_seconds += [1.9, 2.0, 2.1]
    assert named(job) == []
