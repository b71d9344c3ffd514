"""Calls that wait for each other, and the waits that only look so."""

import pytest

from coordinator.profile import pending
from coordinator.profile.pending import Pending
from coordinator.report.dump import Dump
from rayflame_workers.protocol import AWAITING, IN_LOOP
from tests.support.profiles import JOB, call, task
from tests.support.timelines import DRIVER, blocked, gets, job, runs, thread

ASSIGN, CAPACITY = call(0, 0, "Scheduler.assign"), call(0, 1, "Scheduler.capacity")
LOOKUP = call(1, 0, "Registry.lookup")
QUEUED = Pending(
    JOB, "task", "Scheduler.capacity", 1, pending.ACTOR_BUSY, {}, {}, task_ids=(CAPACITY.task_id,)
)
SENTENCE = (
    "`Scheduler.assign` at job.py:9 waits for `Registry.lookup` at job.py:16, which waits for a call that is"
    " queued behind `Scheduler.assign`."
)


def cycle(*more, since=0.0, seconds=5.0, holder=None, also=(), pending=(), **wait):
    holder = dict(holder or {})
    state = holder.pop("state", 0)
    return job(
        thread(DRIVER, gets(0, seconds, "main", ASSIGN)),
        thread(LOOKUP, gets(since, seconds, "lookup", CAPACITY, *also, line=16, **wait)),
        thread(ASSIGN, gets(0, seconds, "assign", LOOKUP, state=state), **holder),
        *more,
        seconds=seconds,
        pending=pending,
    )


def deadlocks(made):
    return [each for each in made.findings if each.kind == "deadlock"]


def test_a_cycle_is_the_only_cause_and_is_drawn():
    made = cycle()
    (finding,) = [each for each in made.findings if each.kind != "hotspot"]
    assert finding.message.startswith(SENTENCE)
    assert (finding.kind, finding.vertex, finding.frame, finding.line) == (
        "deadlock",
        "Scheduler.assign",
        "assign (job.py:1)",
        9,
    )
    assert "Scheduler.assign: ray.get at job.py:9 [queued behind] [deadlock]" in str(made)


@pytest.mark.parametrize("wait", [{"timed": True}, {"any_one": True}, {"unread": 1}, {"since": 4.6}])
def test_a_wait_that_may_end_or_has_not_held_closes_no_cycle(wait):
    assert not deadlocks(cycle(**wait))


def test_a_call_that_may_have_finished_closes_no_cycle_unless_ray_says_that_it_is_queued():
    slow = task(5, "slow")
    working = thread(slow, runs(0, 5, "slow"))
    assert not deadlocks(cycle(working, also=[slow]))
    assert deadlocks(cycle(working, also=[slow], pending=[QUEUED]))


@pytest.mark.parametrize("holder", [{"tid": 7}, {"tid": 0, "state": AWAITING}])
def test_an_actor_that_takes_several_calls_must_be_full_of_waiting_ones(holder):
    other = thread(call(0, 2, "Scheduler.other"), runs(0, 5, "other"), tid=8)
    assert not deadlocks(cycle(holder=holder))
    assert not deadlocks(cycle(other, holder=holder, pending=[QUEUED]))
    assert "max_concurrency" in deadlocks(cycle(holder=holder, pending=[QUEUED]))[0].message


def test_a_blocking_wait_on_an_event_loop_holds_the_whole_actor():
    (finding,) = deadlocks(cycle(holder={"tid": 7, "state": IN_LOOP}))
    assert "event loop" in finding.message


def test_a_dump_says_so_only_where_ray_vouches_for_it():
    assert Dump(cycle(seconds=0.05, pending=[QUEUED])).summary.startswith(SENTENCE)
    assert "queued behind" not in Dump(cycle(seconds=0.05)).summary


def test_an_actor_that_calls_itself_through_a_thread():
    made = job(
        thread(ASSIGN, blocked(0, 5, "assign", kind="thread", ids=(7,))),
        thread(ASSIGN, gets(0, 5, "helper", CAPACITY), tid=7, role="thread"),
    )
    assert "waits for a thread of `Scheduler.assign` at job.py:9" in deadlocks(made)[0].message


def test_a_long_chain_that_ends_in_work_is_no_cycle():
    tasks = [task(n, "nested") for n in range(300)]
    waiting = [thread(each, gets(0, 5, "nested", tasks[n + 1])) for n, each in enumerate(tasks[:-1])]
    assert not deadlocks(job(*waiting, thread(tasks[-1], runs(0, 5, "nested"))))
    assert (
        deadlocks(job(*waiting, thread(tasks[-1], gets(0, 5, "nested", tasks[0]))))[0].figures["calls"] == 300
    )


def test_cycles_through_the_same_lines_are_one_finding():
    made = job(*(thread(call(n), gets(0, 5, "step", call(n, 1))) for n in range(20)))
    assert [each.figures["cycles"] for each in deadlocks(made)] == [20]
