"""On seeded jobs of 4 to 1,000 subtasks, 95% of planted faults are found and 1% of healthy jobs flagged."""

import random

import pytest

from coordinator.profile.model import Usage
from tests.findings.jobs import BARRIERS, COMPUTE, LOAD, LOCK, NAP, SLOW, WRITE, Job, alarms, doing, lockstep

pytestmark = pytest.mark.exhaustive

SIZES = [4] * 36 + [5] * 10 + [8] * 40 + [16] * 10 + [64] * 3 + [1000]
LINES = [doing(11, (COMPUTE[0][1][0], line)) for line in range(2, 14)]
AWAKE = Usage(user=0.01)


def jobs(scenario, sizes=SIZES):
    for seed, size in enumerate(sizes):
        rng = random.Random(f"{scenario.__name__} {seed}")
        job = Job(rng, samples=20 if size == 1000 else rng.choice([20, 100, 100]))
        yield job, size, scenario(job, size)


def any_barrier(job):
    return job.rng.choice(list(BARRIERS.values()))


def jitter(job, seconds, sigma=0.1):
    return seconds * job.rng.lognormvariate(0, sigma)


def step_seconds(job):
    return job.seconds * job.rng.uniform(0.03, 0.1)


# Planted faults. Each returns the index of the culprit and the function to be named.


def rank_with_more_to_compute(job, size):
    odd, step, factor = job.rng.randrange(size), step_seconds(job) / 2, job.rng.uniform(5, 10)
    lockstep(
        job,
        size,
        any_barrier(job),
        lambda rank: [(COMPUTE, jitter(job, step * (factor if rank == odd else 1)))],
    )
    return odd, "compute"


def rank_that_sleeps_while_the_others_spin(job, size):
    odd, step = job.rng.randrange(size), step_seconds(job) / 2
    barrier = BARRIERS[job.rng.choice(["named spin", "unnamed spin"])]
    lockstep(job, size, barrier, lambda rank: [(COMPUTE, jitter(job, step)), (NAP, 4 * step * (rank == odd))])
    return odd, "checkpoint"


def rank_in_one_long_call(job, size):
    odd, barrier = job.rng.randrange(size), any_barrier(job)
    for rank in range(size):
        mix = {SLOW: 1, doing(14, "slow_path"): 1} if rank == odd else {barrier: 1}
        job.add(job.noisy(mix), kind="actor")
    return odd, "slow_path"


def long_task_on_a_slow_path(job, size):
    odd = job.rng.randrange(size)
    for number in range(size):
        mix = {COMPUTE: 2, WRITE: 1, SLOW: 50 * (number == odd)}
        job.add(job.noisy(mix, start=-job.rng.uniform(2, 2 + job.seconds / 3)))
    return odd, "slow_path"


def task_that_outlasts_its_siblings(job, size):
    usual = job.rng.uniform(0.05, 3)
    for _ in range(size - 1):
        job.add((-100, [(COMPUTE, jitter(job, usual, 0.2))]))
    job.add((-10 * usual - 1, [(SLOW, 1000)]))
    return 0, "helper"


def actor_whose_calls_keep_the_driver_waiting(job, size):
    odd, step = job.rng.randrange(size), max(0.1, step_seconds(job))
    job.seconds = job.data.seconds = 5.0
    for rank in range(size):
        work = [(COMPUTE, step), (NAP, 4 * step * (rank == odd))]
        starts = [number * 6 * step for number in range(int(5 / (6 * step)) + 1)]
        job.add(
            *((start, [(what, jitter(job, seconds)) for what, seconds in work]) for start in starts),
            kind="actor",
        )
    return odd, "checkpoint"


def rank_on_a_lock_while_the_others_wait(job, size):
    odd, barrier = job.rng.randrange(size), any_barrier(job)
    for rank in range(size):
        job.add((-30, [(LOCK if rank == odd else barrier, 100)]), kind="actor")
    return odd, "update"


def rank_on_a_lock_while_the_others_work(job, size):
    odd = job.rng.randrange(size)
    for rank in range(size):
        job.add(job.noisy({LOCK: 1} if rank == odd else {COMPUTE: 30, LOAD: 20, LOCK: 1}), kind="actor")
    return odd, "update"


PLANTED = {
    rank_with_more_to_compute: "straggler",
    rank_that_sleeps_while_the_others_spin: "straggler",
    rank_in_one_long_call: "straggler",
    long_task_on_a_slow_path: "straggler",
    task_that_outlasts_its_siblings: "straggler",
    actor_whose_calls_keep_the_driver_waiting: "straggler",
    rank_on_a_lock_while_the_others_wait: "stuck",
    rank_on_a_lock_while_the_others_work: "stuck",
}


def outcome(job, planted, kind):
    """Whether the culprit was named, and whether anyone else was."""
    odd, function = planted
    found = alarms(job.profile())
    named = any((each.kind, each.subtask, each.frame.split()[0]) == (kind, odd, function) for each in found)
    return named, any(each.subtask != odd for each in found)


@pytest.mark.parametrize("scenario", PLANTED)
def test_planted_faults_are_found(scenario):
    results = [(size, *outcome(job, planted, PLANTED[scenario])) for job, size, planted in jobs(scenario)]
    missed = [size for size, named, _ in results if not named]
    assert len(missed) <= 0.05 * len(SIZES) and 1000 not in missed
    assert not any(wrongly for _, _, wrongly in results)


# Healthy jobs.


def sampling_noise(job, size):
    mix = {what: job.rng.random() ** 2 for what in [*job.rng.sample(LINES, 4), LOAD, WRITE, any_barrier(job)]}
    for _ in range(size):
        job.add(job.noisy(mix), kind="actor")


def balanced_ranks(job, size):
    step = job.rng.choice([0.1, 0.3, 1, 3]) if size < 1000 else 0.5
    lockstep(
        job, size, any_barrier(job), lambda _: [(LOAD, jitter(job, step / 3)), (COMPUTE, jitter(job, step))]
    )


def ranks_on_an_oversubscribed_machine(job, size):
    step, usage = step_seconds(job) * (1 if size < 1000 else 3), Usage(user=1, queued=4)
    lockstep(job, size, any_barrier(job), lambda _: [(COMPUTE, jitter(job, step, 0.4))], usage=usage)


def all_blocked_in_one_place(job, size):
    what = job.rng.choice([LOCK, *BARRIERS.values()])
    for _ in range(size):
        job.add((-job.rng.uniform(0, 60), [(what, 1000)]), kind="actor")


def ranks_that_change_phase_together(job, size):
    change = job.rng.uniform(-0.5, job.seconds + 0.5)
    for _ in range(size):
        job.add((-30, [(LOAD, 30 + change + job.rng.gauss(0, 0.03 * job.seconds)), (COMPUTE, 100)]))


def tasks_that_come_and_go(job, size):
    length = job.rng.choice([2, 5, 10, 30, 100])
    for _ in range(size):
        phases = [(LOAD, 0.2 * length), (COMPUTE, 0.7 * length), (WRITE, 0.1 * length)]
        job.add((job.rng.uniform(-length, job.seconds), [(what, jitter(job, s, 0.05)) for what, s in phases]))


def one_task_that_started_later(job, size):
    loading = job.rng.uniform(1, 10)
    for number in range(size):
        start = job.rng.uniform(-1, job.seconds) if number == 0 else -job.rng.uniform(loading, loading + 0.5)
        job.add((start, [(LOAD, loading), (COMPUTE, 100)]))


def many_short_tasks(job, size):
    usual, sigma = job.rng.choice([0.02, 0.2]), job.rng.choice([0.1, 0.5, 1])
    for _ in range(min(5 * size, 2000)):
        what = job.rng.choice([LOAD, COMPUTE, WRITE])
        job.add((job.rng.uniform(-2, job.seconds), [(what, jitter(job, usual, sigma))]))


def a_job_that_moved_on_to_larger_tasks(job, size):
    for _ in range(size):
        job.add((-100, [(COMPUTE, jitter(job, 0.1))]))
        job.add((-job.rng.uniform(5, 6), [(COMPUTE, 100)]))


def actors_that_alternate_freely(job, size):
    phase = job.seconds * job.rng.choice([0.02, 0.05, 0.1] if size < 1000 else [0.1])
    for _ in range(size):
        timeline = [
            (what, job.rng.expovariate(1 / phase)) for what in [LOAD, COMPUTE] * int(2 * job.seconds / phase)
        ]
        job.add((-job.seconds / 2, [*timeline, (COMPUTE, 100)]), kind="actor", usage=AWAKE)


def a_pool_with_uneven_load(job, size):
    usual = job.rng.choice([0.05, 0.2, 0.5]) if size < 1000 else 0.3
    for _ in range(size):
        now, calls, pause = -1.0, [], job.rng.choice([0, 0.3, 3])
        while now < job.seconds:
            seconds = jitter(job, usual, 0.5)
            calls.append((now, [(COMPUTE, seconds)]))
            now += seconds + pause * job.rng.random()
        job.add(*calls, kind="actor")


HEALTHY = [
    sampling_noise,
    balanced_ranks,
    ranks_on_an_oversubscribed_machine,
    all_blocked_in_one_place,
    ranks_that_change_phase_together,
    tasks_that_come_and_go,
    one_task_that_started_later,
    many_short_tasks,
    a_job_that_moved_on_to_larger_tasks,
    actors_that_alternate_freely,
    a_pool_with_uneven_load,
]


@pytest.mark.parametrize("scenario", HEALTHY)
def test_healthy_jobs_are_left_alone(scenario):
    flagged = [
        (size, found[0].message) for job, size, _ in jobs(scenario) if (found := alarms(job.profile()))
    ]
    assert len(flagged) <= 0.01 * len(SIZES) and 1000 not in dict(flagged)
