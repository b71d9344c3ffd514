import json

from coordinator.report.dump import Dump, whole_report
from rayflame_workers.protocol import AWAITING, HOLDS_GIL, ON_CPU, STATE_UNKNOWN, WANTS_GIL, Problem, mark
from tests.findings.jobs import RAY_GET, STEP
from tests.support.profiles import batch, call, frame, profile, row, task, trace, track

GET = trace((STEP, 41), RAY_GET)
CHECKPOINT = trace((STEP, 39), (frame("checkpoint", "train.py", 30), 33))
FRAMELESS = trace(mark("no Python frames"))


def waiting(work, stack=GET, **options):
    return track(work, row(stack, state=0), **options)


def dump(*tracks):
    return Dump(profile(batch(*tracks)))


def ranks(size=8):
    return [waiting(call(rank), CHECKPOINT if rank == 2 else GET) for rank in range(size)]


def test_a_thread_without_a_run_state_is_not_said_to_wait():
    made = dump(track(call(2), row(CHECKPOINT, state=STATE_UNKNOWN)))
    assert made.states == {"unknown": 1}
    assert made.summary == "Trainer(rank=2) is in `checkpoint` at train.py:33."


def test_the_sentence_says_where_everyone_is_and_who_differs():
    helpers = [waiting(call(rank), trace("beat"), tid=1, role="thread") for rank in range(8)]
    assert dump(*ranks(), *helpers).summary == (
        "7 of 8 wait in `ray.get` at train.py:41; Trainer(rank=2) waits in `checkpoint` at train.py:33."
    )


def test_the_team_with_an_exception_comes_first_and_the_driver_last():
    driver = waiting(call(20, None, "(driver)", label="driver (pid 7)", kind="driver"))
    others = [track(task(number), row(trace("shard", "parse"))) for number in range(30)]
    assert dump(driver, *others, *ranks()).summary.split(". ") == [
        "Trainer: 7 of 8 wait in `ray.get` at train.py:41;"
        " Trainer(rank=2) waits in `checkpoint` at train.py:33",
        "shard: all 30 run in `parse` at job.py:2",
        "driver (pid 7) waits in `ray.get` at train.py:41.",
    ]


def test_actors_of_a_class_are_compared_across_methods():
    odd = waiting(call(9, vertex="Trainer.save"), CHECKPOINT)
    assert dump(odd, waiting(call(0)), waiting(call(1))).summary.startswith("2 of 3 wait in `ray.get`")


def test_thousands_of_threads_make_a_short_sentence_and_report():
    running = [track(call(3000 + n), row(trace(STEP, f"phase{n}"))) for n in range(200)]
    made = dump(*ranks(3000), *running)
    assert made.summary == (
        "2,999 of 3,200 wait in `ray.get` at train.py:41; Trainer(rank=2) waits in `checkpoint` at"
        " train.py:33; Trainer(rank=3000) runs in `phase0` at job.py:2; 199 more are in 199 other places."
    )
    assert len(str(made).splitlines()) < 300
    assert "2,999 threads in ray.get at train.py:41" in str(made)


def test_a_polling_rank_that_is_awake_does_not_differ():
    barrier = frame("barrier", "train.py", 1)
    polling = [waiting(call(rank), trace(STEP, (barrier, 3))) for rank in range(3)]
    awake = track(call(3), row(trace(STEP, (barrier, 2))))
    assert dump(awake, *polling).summary == "All 4 wait in `barrier` at train.py:3."


def test_a_blocked_loop_speaks_for_its_coroutines():
    parked = track(call(0, 1), row(trace("serve"), 500, AWAITING), tid=0)
    made = dump(parked, waiting(call(0), CHECKPOINT))
    assert made.summary == "Trainer(rank=0) waits in `checkpoint` at train.py:33."
    assert made.states == {"awaiting": 500, "sleeping": 1}
    assert dump(parked).summary == "All 500 await in `serve` at job.py:2."


def test_nothing_to_see_is_said():
    assert dump().summary == "No threads were found."
    assert dump(waiting(call(0), FRAMELESS, role="idle")).summary.startswith("No thread is in your code")


def test_what_could_not_be_read_is_never_said_to_be_idle_or_like_the_rest():
    def denied(*tracks):
        return profile(batch(*tracks, problems=[Problem("denied", "Process 7 cannot be read.")]))

    idle = waiting(call(0, None, "(ray)", kind="ray"), FRAMELESS, role="idle")
    for made in (denied(), denied(idle)):
        assert Dump(made).summary.startswith("Where the job stands is not known")
        assert str(made).startswith("There is no answer: part of the job could not be read.")
    assert Dump(denied(*ranks(2))).summary.endswith(". Part of the job could not be read.")


def test_equal_stacks_are_grouped_across_nodes_with_the_smallest_first():
    tracks = ranks()
    idle = waiting(call(0, None, "(ray)", kind="ray"), FRAMELESS, role="idle")
    made = Dump(profile(batch(*tracks[:4], idle), batch(*tracks[4:], node="b2" * 28)))
    assert [(len(group.threads), group.idle) for group in made.groups] == [(1, False), (7, False), (1, True)]
    assert len({thread.node_id for thread in made.groups[1].threads}) == 2
    assert made.flame()["value"] == len(made.threads) == 9


def test_json_has_each_threads_state_gil_and_attempt():
    holder = track(task(0, attempt=1), row(CHECKPOINT, state=ON_CPU | HOLDS_GIL))
    other = track(task(0, attempt=1), row(GET, state=WANTS_GIL), thread="pool", tid=7, role="thread")
    problem = Problem("node_lost", "It is gone.")
    data = json.loads(json.dumps(Dump(profile(batch(holder, other, problems=[problem]))).as_json()))
    assert data["states"] == {"running": 1, "gil_wait": 1}
    assert data["problems"] == [problem._asdict()] and "node_lost: It is gone." in data["text"]
    group = data["groups"][0]
    assert (group["where"], group["stack"][-1]["line"]) == ("checkpoint at train.py:33", 33)
    [thread] = group["threads"]
    assert (thread["holds_gil"], thread["task_id"], thread["attempt"]) == (True, task(0).task_id, 1)
    assert "stack" not in thread


def test_the_odd_one_among_peers_comes_before_a_lone_task_and_the_driver():
    driver = waiting(call(20, None, "(driver)", kind="driver"), trace("a_main"))
    made = Dump(profile(batch(driver, waiting(task(30), trace("a_lone_task")), *ranks())))
    assert [group.threads[0].vertex for group in made.groups] == [
        "Trainer.step",
        "shard",
        "Trainer.step",
        "(driver)",
    ]


def test_the_whole_report_has_every_stack_thread_and_frame():
    deep = waiting(task(0), trace(*(f"level_{n}" for n in range(50))))
    made = Dump(profile(batch(deep, *ranks(), *(waiting(task(n), trace(f"own_{n}")) for n in range(1, 60)))))
    counted = ("    level_", "    own_", "Trainer.step #")
    assert [whole_report(made).count(text) for text in counted] == [50, 59, 8]
    assert all(str(made).count(text) < whole_report(made).count(text) for text in counted)
