"""`gpu_idle`: who holds an idle device, and where its wait leads."""

from dataclasses import replace

from rayflame_workers.protocol import Wait
from tests.support.levels import gpu
from tests.support.profiles import batch, call, frame, profile
from tests.support.timelines import DRIVER, blocked, gets, job, runs, thread

RANKS = [call(n, vertex="fit") for n in range(3)]
ALL_REDUCE = frame("all_reduce", "torch/distributed/distributed_c10d.py", 9, "library")
SYNCHRONIZE = frame("synchronize", "torch/cuda/__init__.py", 9, "library")


def with_gpus(made, *devices):
    """Each device is its holder and its load in each slot, or None where NVML does not support that."""
    levels = [each for at, (work, loads) in enumerate(devices) for each in gpu(at, work, loads)]
    return replace(made, gauges=profile(batch(levels=levels)).gauges)


def idle(made):
    return [each for each in made.findings if each.kind == "gpu_idle"]


def training(*spans_of_ranks, others=()):
    ranks = RANKS[: len(spans_of_ranks)]
    threads = [thread(rank, *spans) for rank, spans in zip(ranks, spans_of_ranks, strict=True)]
    return job(thread(DRIVER, gets(0, 5, "main", *ranks)), *threads, *others)


def test_the_wait_of_an_idle_gpu_is_followed_to_the_loader():
    loader = call(7, vertex="Loader.next", label="Loader")
    made = training(
        [gets(0, 4, "fit", loader), runs(4, 5, "fit", "forward")],
        others=[thread(loader, runs(0, 4, "next", "decode"))],
    )
    first = with_gpus(made, (RANKS[0], [0] * 8 + [100] * 2)).findings[0]
    assert (first.kind, first.vertex, first.subtask, first.frame) == (
        "gpu_idle",
        "fit",
        0,
        "decode (job.py:1)",
    )
    assert (
        "Trainer(rank=0) of `fit` holds GPU 0 (T1) of node a1a1a1a1, which is idle for 80% of 5.0 s"
        in first.message
    )


def test_it_is_followed_although_nothing_waits_for_the_holder():
    loader = call(7, vertex="Loader.next", label="Loader")
    made = job(
        thread(DRIVER, blocked(0, 5, "main")),
        thread(RANKS[0], gets(0, 5, "fit", loader)),
        thread(loader, runs(0, 5, "next", "decode")),
    )
    [found] = idle(with_gpus(made, (RANKS[0], [0] * 10)))
    assert "while it waits for `Loader.next` in `decode` at job.py:2." in found.message


def test_the_place_is_where_it_was_while_the_device_was_idle():
    spans = [runs(0, 2.5, "fit", "forward"), blocked(2.5, 5, "fit", "checkpoint", kind="disk")]
    [found] = idle(with_gpus(training(spans, spans), *((rank, [95] * 5 + [0] * 5) for rank in RANKS[:2])))
    assert (found.frame, found.figures["gpus"]) == ("checkpoint (job.py:1)", 2)


def test_a_wait_for_the_device_is_not_what_starves_it():
    item = Wait("c_call", "torch._C.TensorBase.item")
    steps = [
        span
        for start in (step / 2 for step in range(10))
        for span in (
            runs(start, start + 0.2, "fit", "collate"),
            runs(start + 0.2, start + 0.5, "fit", "log", wait=item),
        )
    ]
    [found] = idle(with_gpus(training(steps), (RANKS[0], [55] * 10)))
    assert found.frame == "collate (job.py:1)"


def test_ranks_that_spin_in_a_collective_do_no_useful_work():
    waits = [runs(0, 1, "fit", "forward"), runs(1, 5, "fit", ALL_REDUCE)]
    slow = [
        runs(0, 1, "fit", "forward"),
        runs(1, 4.8, "fit", "long_sequence"),
        runs(4.8, 5, "fit", ALL_REDUCE),
    ]
    [found] = idle(with_gpus(training(waits, waits, slow), *((rank, [100] * 10) for rank in RANKS)))
    assert (found.frame, found.figures["gpus"]) == ("long_sequence (job.py:1)", 2)
    assert "while it waits for Trainer(rank=2)" in found.message
    assert "where NVML counts the device as busy" in found.message


def test_busy_ranks_may_wait_for_each_other_and_for_their_devices():
    even = [runs(0, 3, "fit", "forward"), runs(3, 5, "fit", ALL_REDUCE)]
    syncs = [runs(0, 3, "fit", SYNCHRONIZE), runs(3, 5, "fit", ALL_REDUCE)]
    assert idle(with_gpus(training(even, even, syncs), *((rank, [90] * 10) for rank in RANKS))) == []


def test_a_load_that_is_not_supported_is_unknown_and_not_idle():
    made = with_gpus(training([blocked(0, 5, "fit")]), (RANKS[0], None))
    assert idle(made) == []
    assert "GPU 0 of a1a1a1a1: load unknown, 2.0 GiB of 16.0 GiB, held by Trainer(rank=0)" in str(made)


def test_an_actor_with_no_call_to_run_is_named_although_it_has_no_samples():
    [found] = idle(with_gpus(training([runs(0, 5, "fit")]), (RANKS[0], [100] * 10), (RANKS[1], [0] * 10)))
    assert "held by Trainer(rank=1), which mostly has no call to run" in found.message
