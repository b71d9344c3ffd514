"""The first finding is the thing to go and change, and a healthy job has none."""

import pytest

from coordinator.findings import verdict
from rayflame_workers.protocol import AWAITING, HOLDS_GIL, ON_CPU, Wait
from tests.support.profiles import call, frame, task
from tests.support.timelines import DRIVER, blocked, causes, gets, job, runs, thread

A = task(1, "a")
REMOTE = frame("RemoteFunction._remote", "ray/remote_function.py", kind="ray")
PICKLE = frame("SerializationContext.serialize", "ray/_private/serialization.py", kind="ray")


def fan_out(*stacks):
    tasks = [task(n, "shard") for n in range(len(stacks))]
    return job(
        thread(DRIVER, gets(0, 5, "main", *tasks)),
        *(thread(each, runs(0, 5, *stack)) for each, stack in zip(tasks, stacks, strict=True)),
    )


def test_even_parallel_work_is_healthy_and_the_sentence_says_where_its_time_goes():
    made = fan_out(*[("shard", "parse")] * 4)
    assert causes(made) == []
    assert verdict(made, made.findings) == (
        "Nothing stands out. 100% of the job's time goes to `shard` in `parse` at job.py:2."
    )


def test_thin_evidence_says_what_to_ask_for():
    short, gapped = job(thread(A, runs(0, 0.5, "a")), seconds=0.5), job(thread(A, runs(0, 1, "a")))
    assert "Ask for 5 s or more" in verdict(short, short.findings)
    assert "80% of the job's time was not sampled" in verdict(gapped, gapped.findings)


def test_the_end_of_a_chain_is_named_with_its_waiters_and_what_it_waits_for():
    b = task(2, "b")
    made = job(
        thread(DRIVER, gets(0, 5, "main", A, line=30)),
        thread(A, runs(0, 1, "a"), gets(1, 5, "a", b)),
        thread(b, blocked(1, 5, "b", "fetch", kind="socket", detail="10.0.0.5:5432")),
    )
    assert causes(made) == [("bottleneck", "b", "fetch")]
    assert made.findings[0].message.startswith(
        "80% of the job's time (4.0 s) goes to `b` in `fetch` at job.py:2, where it waits for a socket to"
        " 10.0.0.5:5432. The driver at job.py:30 waits for `a` at job.py:9, which waits for it."
    )


def test_a_driver_is_the_bottleneck_only_while_the_cluster_is_idle():
    driver = thread(DRIVER, blocked(0, 5, "main", "upload"))
    assert causes(job(driver)) == [("bottleneck", "(driver)", "upload")]
    assert causes(job(driver, thread(A, runs(0, 5, "a")))) == []


def test_the_collector_is_blamed_and_not_the_line_that_sets_it_off():
    collecting = runs(1, 5, "a", "allocate", state=ON_CPU | HOLDS_GIL, wait=Wait("gc"))
    made = job(thread(DRIVER, gets(0, 5, "main", A)), thread(A, runs(0, 1, "a"), collecting))
    assert made.findings[0].message.startswith(
        "80% of the job's time (4.0 s) goes to the garbage collector in `a`."
    )
    assert [each.frame for each in made.findings if each.kind == "hotspot"] == ["a (job.py:1)"]


def test_collections_during_an_import_are_no_cause():
    loading = frame("_find_and_load", "<frozen importlib._bootstrap>", kind="python")
    collecting = runs(1, 5, "a", loading, state=ON_CPU | HOLDS_GIL, wait=Wait("gc"))
    made = job(thread(DRIVER, gets(0, 5, "main", A)), thread(A, runs(0, 1, "a"), collecting))
    assert not [each for each in made.findings if "garbage collector" in each.message]


@pytest.mark.parametrize("in_turn", [True, False])
def test_a_wait_in_the_loop_is_told_from_a_queue_on_one_cpu(in_turn):
    tasks = [task(n, "load") for n in range(9)]
    spans = [gets(n / 2, n / 2 + 0.5, "main", each, line=36) for n, each in enumerate(tasks)]
    made = job(
        thread(DRIVER, *(spans if in_turn else [gets(0, 4.5, "main", *tasks)])),
        *(thread(each, blocked(n / 2, n / 2 + 0.5, "load", "download")) for n, each in enumerate(tasks)),
        submitted={each.task_id: n / 2 * in_turn for n, each in enumerate(tasks)},
    )
    made.cpus = 4
    assert causes(made) == [
        ("low_parallelism", "(driver)", "main") if in_turn else ("bottleneck", "load", "download")
    ]
    if in_turn:
        assert "one call at a time on 4 CPUs, because the driver at job.py:36" in made.findings[0].message
        assert made.findings[0].figures["saved_seconds"] == pytest.approx(4.5 * 3 / 4)


def test_an_argument_that_is_pickled_for_every_call():
    made = job(thread(DRIVER, runs(0, 4, (frame("main"), 43), REMOTE, PICKLE), runs(4, 5, "main")))
    assert causes(made) == [("overhead", "(driver)", "main")]
    assert made.findings[0].line == 43 and "`ray.put` it once" in made.findings[0].message


def test_tiny_tasks_are_told_from_a_slow_start():
    unseen = [task(n, "tiny") for n in range(100)]
    assert causes(job(thread(DRIVER, runs(0, 2, "main", REMOTE), gets(2, 5, "main", *unseen)))) == [
        ("overhead", "(driver)", "main")
    ]
    assert causes(job(thread(DRIVER, gets(0, 4, "main", A), runs(4, 5, "main")))) == []


@pytest.mark.parametrize(("after", "kinds"), [("compute", ["stall"]), ("write", [])])
def test_a_stall_is_told_from_a_phase(after, kinds):
    made = job(thread(A, runs(0, 1, "a", "compute"), blocked(1, 4, "a", "refresh"), runs(4, 5, "a", after)))
    assert [kind for kind, _, _ in causes(made)] == kinds
    if kinds:
        assert (
            "stood for 3.0 s in `refresh` at job.py:2, from 1.0 s into the window" in made.findings[0].message
        )


def test_the_one_call_among_many_that_never_comes_back():
    def handle(number, start, end, *stack):
        return thread(call(0, number, "Api.get"), runs(start, end, "handle", *stack, state=AWAITING), tid=0)

    made = job(handle(99, 0, 5, "lookup"), *(handle(n, n / 5, n / 5 + 0.2, "reply") for n in range(24)))
    assert causes(made) == [("stuck", "Api.get", "lookup")]


def test_a_fault_that_the_job_waits_for_comes_before_a_larger_one_that_it_does_not():
    def team(vertex, first, slow_seconds):
        for n in range(4):
            spans = []
            for at in range(10):
                middle = at / 2 + (0.05 + slow_seconds if n == 0 else 0.05)
                spans += [
                    runs(at / 2, middle, "step", "slow" if n == 0 else "compute"),
                    runs(middle, at / 2 + 0.5, "step", "barrier", state=0),
                ]
            yield thread(call(first + n, vertex=vertex), *spans)

    awaited = [call(n, vertex="Trainer.step") for n in range(4)]
    made = job(
        thread(DRIVER, gets(0, 5, "main", *awaited)),
        *team("Trainer.step", 0, 0.25),
        *team("Aside.step", 4, 0.4),
    )
    assert causes(made) == [("straggler", "Trainer.step", "slow"), ("straggler", "Aside.step", "slow")]
    assert made.findings[0].message.endswith("Fixing it would save about 3 s of every 5.")
    assert "would save" not in made.findings[1].message
