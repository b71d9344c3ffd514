"""Leaks, healthy uses of memory, deaths, and the nodes' stock."""

import math
import random
from itertools import chain

import pytest

import coordinator
from coordinator.profile.bounds import Bounds
from coordinator.profile.memory import Death
from rayflame_workers.gauges import OBJECTS, SPILLED, STORE, WORKERS, Gauge
from tests.support.levels import MB, Life, cycles, measured, series, steady
from tests.support.profiles import INTERVAL, NODE, call, frame, task, trace

STEP = trace("step", "compute")
GIB = 2**30


def curve(seconds, size_at):
    return ((STEP, 100 * MB + size_at(tick * INTERVAL)) for tick in range(round(seconds / INTERVAL)))


def growth(made):
    return [each for each in made.findings if each.kind == "memory_growth"]


def grown(made, **selection):
    return {
        each.name.split()[0]: round(each.self_samples / MB)
        for each in made.functions(view="memory", **selection)
    }


def test_the_one_that_leaks_leads_with_its_rate_its_line_and_its_time_left():
    leak = cycles(30, ("compute", 15, 0), ("remember", 5, 2 * MB))
    peers = (Life(call(n), steady(STEP, 100 * MB, 30)) for n in (0, 2))
    made = measured(Life(call(1), leak), *peers, memory_used=GIB, kill_memory=4 * GIB)
    first = made.findings[0]
    assert (first.kind, first.frame, first.line) == ("memory_growth", "remember (job.py:1)", 2)
    assert made.vertices[first.vertex].subtasks[first.subtask].label == "Trainer(rank=1)"
    assert first.figures["bytes_per_second"] == pytest.approx(10 * MB, rel=0.03)
    assert first.figures["seconds_to_limit"] == pytest.approx(3 * GIB / (10 * MB), rel=0.03)
    assert first.message.startswith(
        "Trainer(rank=1) of `Trainer.step` grows by 9.5 MiB a second in `remember`"
    )
    assert "at 4.0 GiB Ray kills a worker: in about 5 minutes" in first.message
    assert grown(made, vertex=first.vertex, subtask=first.subtask) == {"remember": 300, "step": 0}
    tree = made.flame(view="memory")
    assert (tree["value"], tree["seconds"]) == (tree["bytes"], 0) == (pytest.approx(300 * MB, rel=0.001), 0)


def test_a_buffer_that_is_held_meanwhile_does_not_get_the_blame():
    phases = (
        ("load", 5, 20 * MB),
        ("remember", 5, MB),
        ("compute", 9, 0),
        ("compute", 1, -100 * MB),
        ("idle", 2, 0),
    )
    [found] = growth(measured(Life(call(0), cycles(30, *phases))))
    assert found.frame.startswith("remember")
    assert found.figures["bytes_per_second"] == pytest.approx(5 * MB / 1.1, rel=0.1)


def test_a_step_that_no_tick_sees_has_candidates_and_their_caller():
    [found] = growth(measured(Life(call(0), cycles(10, ("compute", 3, MB), ("report", 1, MB)))))
    assert (found.frame, found.line, found.figures["share"]) == ("step (job.py:1)", 0, 0)
    assert "The candidates are `compute` at job.py:2, `report` at job.py:2" in found.message
    assert "memray attach 100" in found.message


def test_a_leak_after_a_load_is_found_without_the_load():
    loading = steady(trace("step", "load"), 100 * MB, 5, rate=200 * MB)
    leak = cycles(25, ("compute", 15, 0), ("remember", 5, MB / 2), size=1100 * MB)
    [found] = growth(measured(Life(call(0), chain(loading, leak))))
    assert found.frame.startswith("remember")
    assert found.figures["bytes_per_second"] == pytest.approx(2.5 * MB, rel=0.1)


def test_a_long_recording_keeps_the_answer():
    leak = cycles(300, ("compute", 15, 0), ("remember", 5, MB))
    made = measured(Life(call(0), leak), bounds=Bounds(buckets=32))
    assert made.bucket_seconds == 16
    assert growth(made)[0].frame.startswith("remember")
    assert grown(made)["remember"] == pytest.approx(1500, rel=0.01)


def test_workers_that_leak_at_one_line_are_one_finding():
    lives = [Life(call(n), cycles(6, ("compute", 5, 0), ("remember", 5, (n + 1) * MB))) for n in range(42)]
    [found] = growth(measured(*lives))
    assert (found.subtask, found.figures["processes"]) == (41, 42)


def test_the_view_keeps_the_bytes_of_processes_past_its_bound(monkeypatch):
    monkeypatch.setattr("coordinator.profile.growth.MOST_WEIGHED", 2)
    made = measured(*(Life(call(n), cycles(2, ("compute", 5, 0), ("remember", 5, n * MB))) for n in range(5)))
    assert [grown(made, vertex="Trainer.step", subtask=n).get("remember", 0) for n in range(5)] == [
        0,
        20,
        40,
        60,
        80,
    ]


def test_a_worker_that_leaks_across_plain_tasks_names_none_of_them():
    sizes = list(cycles(10, ("remember", 5, MB), ("compute", 5, 0)))
    lives = [Life(task(n)._replace(pid=7), sizes[40 * n : 40 * n + 40], start=2 * n) for n in range(5)]
    [found] = growth(measured(*lives))
    assert (found.vertex, found.subtask, found.message[:19]) == ("shard", None, "A worker of `shard`")


def test_a_task_that_should_end_as_its_siblings_did_is_no_leak():
    for finished, count in ([], 1), ([8.0, 9.0], 0), ([1.0, 1.0], 1):
        made = measured(Life(task(0), steady(STEP, 100 * MB, 5, rate=20 * MB)))
        made.vertices["shard"].finished_seconds, made.owners.attempts[0].started = finished, made.started
        assert len(growth(made)) == count


def test_a_load_that_outlasts_the_window_is_no_leak_unless_it_repeats_or_will_not_fit():
    loading = [("load_weights", 1, 2 * MB)]
    for phases, limit, count in (
        (loading, 20 * GIB, 0),
        (loading, GIB + 50 * MB, 1),
        ([*loading * 19, ("train", 1, 0)], 20 * GIB, 1),
        ([*loading * 90, ("train", 10, 0)], 20 * GIB, 0),
    ):
        made = measured(
            Life(call(0), cycles(5, *phases)), memory_used=GIB, kill_memory=limit, memory_total=limit
        )
        assert len(growth(made)) == count


HEALTHY = {
    "borrows": lambda r, a, p: lambda t: a * (t % (p / 3) < p / 6),
    "sawtooth": lambda r, a, p: lambda t: a * (t / p % 1),
    "loads once": lambda r, a, p: lambda t: a * min(max(t - p, 0) / p, 1),
    "loads last": lambda r, a, p: lambda t: a * max(t - 30 + p / 2, 0),
    "fills": lambda r, a, p: lambda t: a * min(t / (2 * p), 1),
    "warms": lambda r, a, p: lambda t: a * (1 - math.exp(-t / (2 * p))),
    "two loads": lambda r, a, p: lambda t: a * ((t > p) + (t > 30 - p)),
    "noise": lambda r, a, p: lambda t: a * r.random(),
}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_shapes_are_no_leak(name):
    rng = random.Random(name)
    shapes = [HEALTHY[name](rng, rng.uniform(20, 2000) * MB, rng.uniform(1, 12)) for _ in range(15)]
    assert growth(measured(*(Life(call(n), curve(30, each)) for n, each in enumerate(shapes)))) == []


def ended(*lives, cause, seconds=8.0, unseen=0.0):
    """Those whose script is over before the window have died."""
    made = measured(*lives, seconds=seconds)
    dead = [each for each in lives if (each.ticks[-1][0] + 1.5) * INTERVAL < seconds]
    made.deaths = [Death(NODE, each.work.pid, cause, unseen) for each in dead]
    return made


def test_a_worker_that_grew_and_died_leads_with_both():
    victim = Life(call(0), cycles(6, ("remember", 5, 10 * MB), ("compute", 5, 0)))
    made = ended(victim, Life(call(1), steady(STEP, MB, 8)), cause="crashed")
    [found] = growth(made)
    assert (found, found.frame, found.figures["died_at"]) == (made.findings[0], "remember (job.py:1)", 6)
    assert found.message.startswith(
        "Trainer(rank=0) of `Trainer.step` died 6.0 s into the window, after growing by 95.4 MiB a second in"
        " `remember` at job.py:2. Its memory went from 105 MiB through"
    )
    assert "to 668 MiB. It was last seen in `compute`" in found.message
    assert "memray attach" not in found.message
    for stretch, has_death in ((0, 5), False), ((2, 7), True), ((7, 8), False):
        assert any("died_at" in each.figures for each in made.between(*stretch).findings) == has_death


def test_seconds_that_were_lost_with_the_agent_are_named(tmp_path):
    ended(Life(call(0), steady(STEP, MB, 6)), cause="out_of_memory", unseen=1.5).save(tmp_path / "a.rayflame")
    first = coordinator.load(tmp_path / "a.rayflame").findings[0]
    assert (first.kind, first.figures["died_at"]) == ("died", 7.5)
    assert "Its last 1.5 s were lost with its node's agent" in first.message


def hoarder(seconds):
    script = chain(
        steady(STEP, MB, 5), cycles(1, ("grab", 1, 100 * MB)), steady(STEP, 2100 * MB, seconds - 6)
    )
    return Life(task(1, "hoard"), script)


def test_an_innocent_victim_is_told_from_the_one_that_grew():
    grew, died = ended(Life(call(0), steady(STEP, 100 * MB, 6)), hoarder(8), cause="out_of_memory").findings[
        :2
    ]
    assert (grew.kind, grew.vertex, grew.frame) == ("memory_growth", "hoard", "grab (job.py:1)")
    assert grew.message.startswith(
        "Trainer(rank=0) of `Trainer.step` was killed by Ray for lack of memory 6.0 s into the window,"
        " but the one that grew is"
    )
    assert (died.kind, died.vertex) == ("died", "Trainer.step")


def test_of_those_killed_together_the_one_that_grew_leads():
    made = ended(Life(call(0), steady(STEP, 100 * MB, 6)), hoarder(6.5), cause="out_of_memory")
    grew, died = (each for each in made.findings if "died_at" in each.figures)
    assert (grew.vertex, died.vertex) == ("hoard", "Trainer.step")
    assert "after growing by" in grew.message and "The one that grew is" in died.message


def test_a_crash_blames_neither_anothers_leak_nor_an_earlier_load():
    script = (
        steady(STEP, 100 * MB, 1, rate=900 * MB),
        steady(STEP, GIB, 4.9),
        steady(trace("step", "parse"), GIB, 0.1),
    )
    leaker = Life(call(1), steady(STEP, MB, 8, rate=50 * MB))
    first = ended(Life(call(0), chain(*script)), leaker, cause="crashed").findings[0]
    assert (first.kind, first.subtask, first.frame) == ("died", 0, "parse (job.py:1)")


def stock(*others):
    put = trace("step", frame("put", "ray/_private/worker.py", 3000, "ray"))
    return growth(measured(Life(call(0), chain(steady(STEP, MB, 9), steady(put, MB, 1))), others=others))


def test_the_object_store_and_spilled_files_have_their_owner():
    owned = series(Gauge(OBJECTS, 100, 100), range(10, 210, 10))
    filling, spilling = (
        series(Gauge(STORE, total=1000), range(0, 400, 20)),
        series(Gauge(SPILLED), range(0, 400, 20)),
    )
    [store], [spilled], [ownerless] = stock(filling, owned), stock(spilling, owned), stock(filling)
    assert (store.vertex, store.frame, round(store.figures["seconds_to_limit"])) == (
        "Trainer.step",
        "step (job.py:1)",
        16,
    )
    assert spilled.message.startswith("Ray has spilled 380 MiB in 9.5 s to the disk of node a1a1a1a1, while")
    assert "owns ever more objects, most likely made in `step` > `ray.put`" in spilled.message
    assert len(stock(series(Gauge(SPILLED), [0] * 12 + [160] * 8), owned)) == 1  # Ray spills in lumps
    assert stock(series(Gauge(SPILLED), [0] * 2 + [160] * 18), owned) == []
    assert (ownerless.vertex, ownerless.frame, ownerless.node_id) == ("", "", NODE)
    assert (
        stock(spilling) == stock(series(Gauge(STORE, total=1000), [min(n, 8) * 50 for n in range(20)])) == []
    )


def test_ever_more_workers():
    [found] = stock(series(Gauge(WORKERS), range(5, 45, 2)))
    assert "grows by 4 a second" in found.message
    assert stock(series(Gauge(WORKERS), [n // 2 for n in range(20)])) == []  # no more than its cores call for


def test_workers_of_a_job_that_is_starting_are_no_growth():
    life = Life(call(0), steady(STEP, MB, 10))
    made = measured(life, others=[series(Gauge(WORKERS), range(5, 45, 2))])
    made.cpus = 48
    assert growth(made) == []
