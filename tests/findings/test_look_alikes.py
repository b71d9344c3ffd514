"""Each fault beside the healthy job that looks most like it."""

import pytest

from rayflame_workers.protocol import AWAITING, HOLDS_GIL, IN_LOOP, ON_CPU, Wait
from tests.support.profiles import call, frame, task
from tests.support.timelines import DRIVER, GET, blocked, causes, gets, job, runs, thread

REDUCE = frame("all_reduce", "torch/distributed/distributed_c10d.py", kind="library")
BARRIER = frame("barrier", "torch/distributed/distributed_c10d.py", kind="library")
REPORT = frame("report", "ray/train/v2/api/train_fn_utils.py", kind="ray")
NEXT_BATCH = frame("DataIterator.iter_batches", "ray/data/iterator.py", kind="ray")


def rank(number, *spans):
    return thread(call(number, None, "train", label=f"rank {number}", kind="train"), *spans)


@pytest.mark.parametrize(
    ("other", "found"),
    [
        (blocked(0, 5, "train", BARRIER, kind="lock"), [("deadlock", "train", "train")]),
        (
            blocked(0, 5, "train", REPORT, GET, kind="tasks", tasks=("0" * 48,)),
            [("deadlock", "train", "train")],
        ),
        (blocked(0, 5, "train", REPORT, kind="socket"), [("stuck", "train", "train")]),
        (blocked(0, 5, "train", REDUCE, kind="lock"), [("bottleneck", "train", "train")]),
    ],
    ids=["another collective", "a report", "an upload", "the same collective"],
)
def test_ranks_are_deadlocked_only_where_each_waits_for_the_others(other, found):
    made = job(rank(0, other), *(rank(n, blocked(0, 5, "train", REDUCE, kind="lock")) for n in (1, 2)))
    assert causes(made) == found
    assert made.findings[0].subtask == (None if found[0][0] == "bottleneck" else 0)


@pytest.mark.parametrize(("kind", "kinds"), [("socket", ["bottleneck"]), ("sleep", [])])
def test_many_that_stand_still_together_are_held_only_by_something_outside(kind, kinds):
    tasks = [task(n, "fetch") for n in range(4)]
    made = job(
        thread(DRIVER, gets(0, 5, "main", *tasks)),
        *(thread(each, blocked(0, 5, "fetch", kind=kind)) for each in tasks),
    )
    assert [each for each, _, _ in causes(made)] == kinds


def test_the_last_one_left_is_named_with_its_finished_peers():
    calls = [call(n, vertex="Parser.parse") for n in range(6)]
    made = job(thread(DRIVER, gets(0, 5, "main", *calls)), thread(calls[1], runs(0, 5, "parse")))
    assert causes(made) == [("straggler", "Parser.parse", "parse")]
    assert (
        "is the last one left: it has run for 5.0 s, and 5 others have finished" in made.findings[0].message
    )


def test_a_driver_that_works_between_waves_of_tasks_is_the_bottleneck():
    waves = [[task(4 * wave + n, "map") for n in range(4)] for wave in range(10)]
    driver = [
        span
        for at, wave in enumerate(waves)
        for span in (
            gets(at / 2, at / 2 + 0.15, "main", *wave),
            runs(at / 2 + 0.15, at / 2 + 0.5, "main", "merge"),
        )
    ]
    tasks = (
        thread(each, runs(at / 2, at / 2 + 0.15, "map")) for at, wave in enumerate(waves) for each in wave
    )
    assert causes(job(thread(DRIVER, *driver), *tasks)) == [("bottleneck", "(driver)", "merge")]


def test_a_pool_that_never_rests_limits_a_pipeline_however_far_another_operator_runs_ahead():
    made = job(
        thread(DRIVER, blocked(0, 5, "main", NEXT_BATCH)),
        thread(call(9, vertex="Embed", kind="data"), runs(0, 5, "embed")),
        *(thread(task(n, "Read")._replace(kind="data"), runs(0, 5, "read")) for n in range(3)),
    )
    assert causes(made) == [("bottleneck", "Embed", "embed")]
    assert "its pool of 1 actor never rests" in made.findings[0].message


@pytest.mark.parametrize(("actors", "kinds"), [(range(5), ["overhead"]), ([0] * 5, [])])
def test_a_new_worker_for_each_call_is_overhead(actors, kinds):
    calls = [call(actor, at, "Model.run") for at, actor in enumerate(actors)]
    made = job(
        thread(DRIVER, *(gets(at, at + 1, "main", each) for at, each in enumerate(calls))),
        *(thread(each, runs(at + 0.8, at + 1, "run")) for at, each in enumerate(calls)),
    )
    assert [kind for kind, _, _ in causes(made)] == kinds
    assert not kinds or "starting workers" in made.findings[0].message


@pytest.mark.parametrize(("starts", "kinds"), [([2], []), ([0.5, 2, 3.5], ["bottleneck"])])
def test_one_collection_is_no_bottleneck(starts, kinds):
    work, spans, at = task(1, "a"), [], 0
    for start in starts:
        end = start + 1.5 / len(starts)
        spans += [runs(at, start, "b"), runs(start, end, "b", state=ON_CPU | HOLDS_GIL, wait=Wait("gc"))]
        at = end
    made = job(thread(work, *spans, runs(at, 5, "b")))
    assert [kind for kind, _, _ in causes(made)] == kinds


@pytest.mark.parametrize(
    ("function", "found"), [("episode", [("stuck", "Engine.play", "tool")]), ("beat", [])]
)
def test_a_coroutine_that_stands_still_is_lost_only_among_others_like_it(function, found):
    others = [runs(0, 5, "episode", "generate", state=AWAITING) for _ in range(8)]
    made = job(
        thread(call(0, vertex="Engine.play"), runs(0, 5, function, "tool", state=AWAITING), *others, tid=0)
    )
    assert causes(made) == found


def test_a_call_that_gathers_passes_its_time_on_to_its_coroutines():
    play = call(0, vertex="Engine.play")
    spans = (
        runs(0, 5, "play", state=AWAITING, wait=Wait("coroutines")),
        runs(0, 5, "episode", "tool", state=AWAITING),
    )
    made = job(thread(DRIVER, gets(0, 5, "main", play)), thread(play, *spans, tid=0))
    assert causes(made) == [("bottleneck", "Engine.play", "tool")]
    assert made.findings[0].figures["share"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("blocks", "kinds"), [([(2, 2.4)], ["blocked_event_loop"]), ([(n, n + 0.1) for n in range(4)], [])]
)
def test_one_long_block_counts_though_it_is_rare_and_a_few_short_ones_do_not(blocks, kinds):
    def request(number, *span, **options):
        return thread(call(0, number, "Api", kind="serve"), runs(*span, **options), tid=7)

    made = job(
        *(request(n, n / 4, n / 4 + 0.2, "handle", state=AWAITING) for n in range(19)),
        *(request(50 + n, *times, "handle", "fetch", state=IN_LOOP) for n, times in enumerate(blocks)),
    )
    assert [kind for kind, _, _ in causes(made)] == kinds


@pytest.mark.parametrize(
    "stack",
    [
        [frame("Server.serve", "uvicorn/server.py", kind="library")],
        [frame("AioServer._request_call", "server.pyx.pxi")],
        [
            frame("run", "ray/serve/_private/controller.py", kind="ray"),
            frame("copy", "pydantic/main.py", kind="library"),
        ],
    ],
)
def test_what_ray_runs_for_itself_is_not_the_users_work(stack):
    assert job(thread(call(0, vertex="Proxy.run"), runs(0, 5, *stack))).findings == []


QUEUE_GET = frame("Queue.get", "queue.py", kind="library")
EVENT_WAIT = frame("Event.wait", "threading.py", kind="library")


@pytest.mark.parametrize(
    ("stack", "found"),
    [(["prefetch", "download"], [("bottleneck", "Model.step", "download")]), (["beat", EVENT_WAIT], [])],
)
def test_a_wait_at_a_queue_goes_to_a_thread_that_works_and_not_to_a_heartbeat(stack, found):
    step = call(0, vertex="Model.step")
    made = job(
        thread(DRIVER, gets(0, 5, "main", step)),
        thread(step, blocked(0, 5, "step", QUEUE_GET, kind="lock"), tid=1),
        thread(step, blocked(0, 5, *stack), role="thread", tid=2),
    )
    assert causes(made) == found


def test_consumers_of_rays_queue_wait_for_the_producer_and_not_for_each_other():
    producer, consumers = task(9, "produce"), [task(n, "consume") for n in range(3)]
    get = frame("Queue.get", "ray/util/queue.py", kind="ray")
    starved = blocked(0, 5, "consume", get, GET, kind="tasks", tasks=(call(7).task_id,))
    made = job(
        thread(DRIVER, gets(0, 5, "main", producer, *consumers)),
        thread(producer, runs(0, 5, "produce", "scan")),
        *(thread(each, starved) for each in consumers),
    )
    assert causes(made) == [("bottleneck", "produce", "scan")]
    assert made.findings[0].figures["share"] == pytest.approx(1)


def test_a_brief_last_task_does_not_take_the_time_of_the_one_that_made_its_argument():
    rounds = [(at / 2, task(2 * at, "parse"), task(2 * at + 1, "write")) for at in range(9)]
    made = job(
        thread(DRIVER, *(gets(at, at + 0.5, "main", last) for at, _, last in rounds), runs(4.5, 5, "main")),
        *(thread(first, runs(at, at + 0.4, "parse")) for at, first, _ in rounds),
        *(thread(last, runs(at + 0.4, at + 0.5, "write")) for at, _, last in rounds),
    )
    assert causes(made) == [("bottleneck", "parse", "parse")]


def test_a_brief_call_does_not_take_the_time_of_the_one_that_it_was_queued_behind():
    rounds = [(at / 2, call(0, 2 * at, "Store.push"), call(0, 2 * at + 1, "Store.pull")) for at in range(10)]
    made = job(
        thread(DRIVER, *(gets(at, at + 0.5, "main", pull) for at, _, pull in rounds)),
        *(thread(push, runs(at, at + 0.4, "push")) for at, push, _ in rounds),
        *(thread(pull, runs(at + 0.4, at + 0.5, "pull")) for at, _, pull in rounds),
    )
    assert causes(made) == [("bottleneck", "Store.push", "push")]


@pytest.mark.parametrize(
    ("below", "calls", "advice"),
    [
        ([frame("pickle_dumps", "ray/_common/serialization.py", kind="ray")], 20, "Define it once"),
        ([], 20, "`ray.put` it once"),
        ([], 2000, "give each a batch"),
    ],
    ids=["a function defined anew", "a large array", "tiny tasks"],
)
def test_time_in_submitting_is_explained_by_what_is_sent(below, calls, advice):
    remote = frame("RemoteFunction._remote", "ray/remote_function.py", kind="ray")
    made = job(thread(DRIVER, runs(0, 5, "main", remote, *below)), thread(task(0, "f"), runs(0, 0.1, "f")))
    made.vertices["f"].finished_seconds = [0.002] * calls
    assert causes(made) == [("overhead", "(driver)", "main")] and advice in made.findings[0].message


def test_a_long_run_of_submissions_is_no_stall():
    remote = frame("RemoteFunction._remote", "ray/remote_function.py", kind="ray")
    spans = runs(0, 1, "main", "plan"), runs(1, 4, "main", remote), runs(4, 5, "main", "plan")
    assert [kind for kind, _, _ in causes(job(thread(DRIVER, *spans)))] == ["overhead", "bottleneck"]


@pytest.mark.parametrize(
    ("before", "phase"),
    [("log", frame("Dataset.materialize", "ray/data/dataset.py", kind="ray")), ("parse", "load")],
    ids=["a dataset's run", "between two lines of a log"],
)
def test_a_phase_of_a_script_is_no_stall(before, phase):
    opening = runs(0, 0.8, "main", before), runs(0.8, 1, "main", "log")
    closing = runs(4, 4.2, "main", "log"), runs(4.2, 5, "main", "write")
    made = job(thread(DRIVER, *opening, blocked(1, 4, "main", phase), *closing))
    assert "stall" not in [each.kind for each in made.findings]


SEMAPHORE = frame("Semaphore.acquire", "asyncio/locks.py", kind="library")


@pytest.mark.parametrize(
    ("waits", "holds"),
    [
        (blocked(0, 5, "store", kind="lock"), blocked(0, 5, "store", "flush")),
        (runs(0, 5, "store", SEMAPHORE, state=AWAITING), runs(0, 5, "store", "flush", state=AWAITING)),
    ],
    ids=["threads", "coroutines"],
)
def test_calls_at_a_lock_wait_for_the_one_that_is_past_it(waits, holds):
    calls = [call(0, n, "Cache.store") for n in range(4)]
    made = job(
        thread(DRIVER, gets(0, 5, "main", *calls)),
        *(thread(each, waits if n else holds, tid=n) for n, each in enumerate(calls)),
    )
    assert causes(made) == [("bottleneck", "Cache.store", "flush")]
    assert made.findings[0].figures["inferred"] == pytest.approx(0.75)


@pytest.mark.parametrize(("mappers", "kind"), [(0, "low_parallelism"), (4, "bottleneck")])
def test_a_reducer_in_each_round_is_no_loop_to_spread_out(mappers, kind):
    reducers = [task(at, "merge") for at in range(5)]
    made = job(
        thread(DRIVER, *(gets(at, at + 1, "main", each) for at, each in enumerate(reducers))),
        *(thread(each, runs(at + 0.2, at + 0.95, "merge")) for at, each in enumerate(reducers)),
        *(thread(task(10 + n, "map"), runs(n // 4, n // 4 + 0.2, "map")) for n in range(5 * mappers)),
        submitted={each.task_id: at for at, each in enumerate(reducers)},
    )
    assert made.findings[0].kind == kind


@pytest.mark.parametrize(("doing", "kinds"), [(runs, ["bottleneck"]), (blocked, [])], ids=["works", "sleeps"])
def test_a_driver_that_feeds_a_large_cluster_one_task_at_a_time(doing, kinds):
    tasks = [task(at, "rollout") for at in range(5)]
    made = job(
        thread(DRIVER, doing(0, 5, "main", "update")),
        *(thread(each, runs(at, at + 0.8, "rollout")) for at, each in enumerate(tasks)),
        submitted={each.task_id: at for at, each in enumerate(tasks)},
    )
    made.cpus = 16
    assert [kind for kind, _, _ in causes(made)] == kinds


def test_a_task_that_hangs_is_named_though_each_workers_first_was_slow():
    made = job(thread(DRIVER, blocked(0, 8, "main")), thread(task(0, "f"), blocked(0, 8, "f")), seconds=8)
    made.vertices["f"].finished_seconds = [0.1] * 9 + [1.6] * 4
    assert causes(made) == [("straggler", "f", "f")]


@pytest.mark.parametrize(("is_recording", "kinds"), [(True, ["bottleneck"]), (False, [])])
def test_start_up_does_not_hide_the_bottleneck_of_a_short_recording(is_recording, kinds):
    work = task(0, "fit")
    made = job(thread(DRIVER, gets(0, 5, "main", work)), thread(work, runs(4, 5, "fit")))
    made.is_recording = is_recording
    assert [kind for kind, _, _ in causes(made)] == kinds
