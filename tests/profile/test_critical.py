"""The critical view, on jobs whose timelines are known."""

import random
from itertools import pairwise

import pytest

from coordinator.profile import pending
from coordinator.profile.pending import Holder, Pending
from rayflame_workers.protocol import AWAITING, HOLDS_GIL, ON_CPU, WANTS_GIL, Wait
from tests.support.profiles import JOB, call, frame, task
from tests.support.timelines import DRIVER, GET, blocked, critical_shares, gets, job, runs, thread

A, B, C = task(1, "a"), task(2, "b"), task(3, "c")
HOG = thread(call(7, vertex="Hog.spin"), runs(0, 5, "spin"))


def test_time_goes_down_a_chain_and_none_to_work_that_nobody_waits_for():
    made = job(
        thread(DRIVER, runs(0, 1, "main"), gets(1, 5, "main", A)),
        thread(A, runs(1, 2, "a"), gets(2, 5, "a", B)),
        thread(B, blocked(2, 5, "b", "fetch")),
        HOG,
    )
    assert critical_shares(made) == {"main": 0.2, "main > a": 0.2, "main > a > b > fetch": 0.6}
    assert critical_shares(made, vertex="b") == {"main > a > b > fetch": 0.6}
    assert made.functions(view="critical")[0].name == "fetch (job.py:1)"
    assert made.flame("Hog.spin", view="critical")["value"] == 0


def test_beside_a_driver_that_only_sleeps_time_begins_at_the_loops_that_wait():
    asleep = thread(DRIVER, blocked(0, 5, "main"))
    loop = [thread(A, runs(0, 1, "a"), gets(1, 5, "a", B)), thread(B, runs(1, 5, "b"))]
    assert critical_shares(job(asleep, *loop, HOG)) == {"a": 0.2, "a > b": 0.8}
    assert critical_shares(job(asleep, HOG)) == {"main": 1.0}


def test_a_wait_for_all_goes_to_the_last_to_end_and_a_wait_for_any_is_shared():
    tasks = [thread(A, runs(0, 2, "a")), thread(B, runs(0, 4, "b"))]
    for_all = job(thread(DRIVER, gets(0, 4, "main", A, B), runs(4, 5, "main")), *tasks)
    for_any = job(thread(DRIVER, gets(0, 2, "main", A, B, any_one=True), runs(2, 5, "main")), *tasks)
    assert critical_shares(for_all) == {"main > b": 0.8, "main": 0.2}
    assert critical_shares(for_any) == {"main > a": 0.2, "main > b": 0.2, "main": 0.6}


def test_before_a_task_starts_its_time_goes_to_work_that_ends_first():
    stages = [thread(A, runs(0, 1, "a")), thread(B, runs(1, 3.5, "b")), thread(C, runs(3.5, 4, "c"))]
    made = job(thread(DRIVER, gets(0, 4, "main", C), runs(4, 5, "main")), *stages, HOG)
    assert critical_shares(made) == {
        "main > [inferred] > a": 0.2,
        "main > [inferred] > b": 0.5,
        "main > c": 0.1,
        "main": 0.2,
    }


def test_a_wait_that_ends_with_the_window_gives_no_time_to_work_that_goes_on():
    made = job(
        thread(DRIVER, gets(0, 4.9, "main", B)), thread(A, runs(0, 3, "a")), thread(B, runs(3, 4.9, "b")), HOG
    )
    assert critical_shares(made)["main > [inferred] > a"] == 0.6


def test_a_queued_call_waits_for_its_actors_current_one():
    made = job(thread(DRIVER, gets(0, 5, "main", call(0, 1))), thread(call(0, 0), runs(0, 5, "step")), HOG)
    assert critical_shares(made) == {"main > [queued behind] > step": 1.0}


def test_a_suspended_call_leads_on_to_what_it_awaits():
    api = call(0, vertex="Api.get")
    made = job(
        thread(DRIVER, gets(0, 5, "main", api)),
        thread(
            api, gets(0, 3, "handle", A, state=AWAITING), runs(3, 5, "handle", "nap", state=AWAITING), tid=0
        ),
        thread(A, runs(0, 3, "a")),
    )
    assert critical_shares(made) == {"main > handle > a": 0.6, "main > handle > nap": 0.4}


def test_of_a_pool_of_children_only_the_busy_one_counts():
    idle = (
        frame("_process_worker", "concurrent/futures/process.py", kind="python"),
        frame("Queue.get", "multiprocessing/queues.py", kind="python"),
    )
    forked = ("a", frame("BaseProcess.run", "multiprocessing/process.py", kind="python"))
    made = job(
        thread(DRIVER, gets(0, 5, "main", A)),
        thread(A, blocked(0, 5, "a", kind="child", ids=(501, 502), any_one=True)),
        thread(A, blocked(0, 5, *forked, *idle, kind="pipe"), pid=501, role="child"),
        thread(A, runs(0, 5, *forked, "grade"), pid=502, role="child"),
    )
    assert critical_shares(made) == {"main > a > grade": 1.0}


def test_a_thread_without_the_gil_waits_for_the_collector():
    rays = A._replace(vertex="(ray)", kind="ray", task_id=None)
    collector = runs(
        1, 4, frame("run", "ray/_private/gc.py", kind="ray"), state=ON_CPU | HOLDS_GIL, wait=Wait("gc")
    )
    made = job(
        thread(A, runs(0, 1, "a"), runs(1, 4, "a", state=WANTS_GIL), runs(4, 5, "a")),
        thread(rays, collector, tid=7, role="thread"),
    )
    assert critical_shares(made) == {"a": 0.4, "a > run > [garbage collector]": 0.6}


@pytest.mark.parametrize("state", [0, ON_CPU])
def test_peers_in_a_collective_wait_for_the_last_to_arrive(state):
    def rank(number, *step):
        spans = [
            span._replace(start=span.start + at / 2, end=span.end + at / 2)
            for at in range(10)
            for span in step
        ]
        return thread(call(number), *spans)

    quick = (runs(0, 0.1, "step", "compute"), runs(0.1, 0.5, "step", "all_reduce", state=state))
    slow = (
        runs(0, 0.1, "step", "compute"),
        runs(0.1, 0.45, "step", "save"),
        runs(0.45, 0.5, "step", "all_reduce", state=state),
    )
    made = job(rank(0, *quick), rank(1, *slow), rank(2, *quick))
    assert critical_shares(made) == {"step > compute": 0.2, "step > save": 0.7, "step > all_reduce": 0.1}
    made = job(rank(0, *quick), rank(1, *slow), asked=[call(0).actor_id])
    assert critical_shares(made)["step > all_reduce > [inferred] > step > save"] == 0.56


def test_stages_that_spin_on_a_channel_wait_for_the_one_that_does_not():
    reading = runs(
        0, 5, frame("read", "ray/experimental/channel/common.py", kind="ray"), wait=Wait("channel")
    )
    made = job(
        thread(DRIVER, runs(0, 5, "main", GET, wait=Wait("channel"))),
        *(thread(call(n), blocked(0, 5, "forward", "encode") if n == 1 else reading) for n in range(4)),
    )
    assert critical_shares(made) == {"main > [inferred] > forward > encode": 1.0}


def test_a_wait_ends_at_work_that_cannot_start_in_every_range():
    stuck = Pending(JOB, "task", "a", 1, pending.NO_NODE, {"GPU": 1}, {}, task_ids=(A.task_id,), stalled=True)
    made = job(thread(DRIVER, gets(0, 5, "main", A)), HOG, pending=[stuck])
    assert critical_shares(made) == critical_shares(made.between(1, 3)) == {"main > [a cannot start]": 1.0}


def test_a_wait_for_room_goes_to_the_busy_holders():
    holders = (Holder(JOB, "task", "b", 1, {"CPU": 1}, idle=False),)
    queued = Pending(
        JOB, "task", "a", 1, pending.RESOURCES_TAKEN, {"CPU": 1}, {}, holders, (A.task_id,), stalled=True
    )
    made = job(thread(DRIVER, gets(0, 5, "main", A)), thread(B, runs(0, 5, "b")), pending=[queued])
    assert critical_shares(made) == {"main > [inferred] > b": 1.0}


def test_what_tasks_do_not_account_for_is_rays():
    tasks = [task(n, "tiny") for n in range(10)]
    made = job(
        thread(DRIVER, *(gets(n / 2, n / 2 + 0.5, "main", each) for n, each in enumerate(tasks))),
        *(thread(each, runs(n / 2, n / 2 + 0.1, "tiny")) for n, each in enumerate(tasks)),
    )
    assert critical_shares(made) == {"main > tiny": 0.2, "main > [scheduling and transfers]": 0.8}


def test_the_roots_of_a_serve_app_are_its_requests():
    gateway, ranker = call(0, vertex="Gateway", kind="serve"), call(1, vertex="Ranker", kind="serve")
    made = job(
        thread(DRIVER, blocked(0, 5, "main")),
        thread(gateway, gets(0, 2, "route", ranker, state=AWAITING), tid=0),
        thread(ranker, runs(0, 2, "rank")),
    )
    assert critical_shares(made) == {"route > rank": 0.4, "[no requests]": 0.6}


def test_time_without_samples_is_not_idle_and_jobs_share_the_window():
    other = task(9, "other", job="02000000")
    made = job(thread(DRIVER, runs(0, 2, "main")), thread(other, runs(0, 5, "other")))
    assert critical_shares(made) == {"main": 0.2, "[not sampled]": 0.3, "other": 0.5}


def test_a_wide_wait_keeps_its_shares():
    tasks = [task(n, "shard") for n in range(6000)]
    made = job(
        thread(DRIVER, gets(0, 1, "main", *tasks)),
        *(
            thread(each, runs(0, 1, "shard", "rare" if n % 10 == 0 else "usual"))
            for n, each in enumerate(tasks)
        ),
        seconds=1.0,
    )
    assert critical_shares(made) == {"main > shard > usual": 0.9, "main > shard > rare": 0.1}


@pytest.mark.parametrize("seed", range(25))
def test_whoever_waits_for_whom_it_sums_to_the_window(seed):
    rng = random.Random(seed)
    works = [rng.choice([task(n, rng.choice("ab")), call(n % 3, n)]) for n in range(8)]

    def timeline():
        edges = sorted(rng.sample(range(51), rng.randint(2, 6)))
        for start, end in pairwise(edges):
            function, others = rng.choice(["f", "g", "barrier"]), rng.sample(works, rng.randint(0, 3))
            yield rng.choice(
                [
                    gets(start / 10, end / 10, function, *others, any_one=rng.random() < 0.3),
                    runs(start / 10, end / 10, "f", function, state=rng.choice([0, ON_CPU, WANTS_GIL])),
                    blocked(
                        start / 10,
                        end / 10,
                        function,
                        kind=rng.choice(["child", "thread", "gc", "channel"]),
                        ids=(101,),
                    ),
                ]
            )

    made = job(*(thread(work, *timeline()) for work in [DRIVER, *works]))
    tree = made.flame(view="critical")
    assert (tree["value"], tree["seconds"]) == (5000, 5.0)
    assert sum(made.flame(name, view="critical")["value"] for name in made.vertices) == 5000
    assert str(made)
