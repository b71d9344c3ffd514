"""Merging keeps totals, whatever the order and however tight the bounds."""

import json
import random
from collections import Counter

import pytest

from coordinator import TargetNotFound
from coordinator.head.rounds.numbering import Numbering
from coordinator.profile.bounds import Bounds
from coordinator.profile.file_format import encode
from coordinator.report import queries
from coordinator.report.profile import Profile
from rayflame_workers.protocol import AWAITING, HOLDS_GIL, ON_CPU, Wait
from rayflame_workers.ray_private.records import actor_of
from tests.support.profiles import batch, call, frame, merger, node_usage, profile, row, task, trace, track
from tests.support.trees import paths

VIEWS = ("full", "on_cpu", "off_cpu", "gil", "awaiting")


def random_batches(seed, count=60):
    rng = random.Random(seed)

    def work():
        return rng.choice([task(rng.randrange(500)), call(rng.randrange(3), rng.randrange(500))])

    def rows(second):
        states = (0, ON_CPU, ON_CPU | HOLDS_GIL, AWAITING)
        return [
            row(trace(*rng.choices("abc", k=3)), rng.randint(1, 9), rng.choice(states), 2 * second)
            for _ in range(3)
        ]

    return [
        batch(*[track(work(), *rows(2 * n), user=0.25) for _ in range(10)], usage=node_usage(2 * n + 2, 2))
        for n in range(count)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_vertex_is_the_sum_of_its_subtasks_in_any_order_of_arrival(seed):
    batches = random_batches(seed, 10)
    merged, reversed_ = profile(*batches), profile(*batches[::-1])

    for view in VIEWS:
        assert merged.flame(view=view) == reversed_.flame(view=view)
        for name, vertex in merged.vertices.items():
            parts = [paths(merged.flame(name, subtask.index, view=view)) for subtask in vertex.subtasks]
            assert sum(parts, Counter()) == +paths(merged.flame(name, view=view))
    assert paths(merged.flame(view="on_cpu")) + paths(merged.flame(view="off_cpu")) == paths(merged.flame())
    assert merged.samples == merged.flame()["value"]


@pytest.mark.parametrize("seed", range(5))
def test_a_long_recording_is_bounded_and_its_totals_are_exact(seed):
    batches = random_batches(seed)
    whole, bounded = profile(*batches), profile(*batches, bounds=Bounds(buckets=8, tracks=40, rows=600))

    for name, vertex in whole.vertices.items():
        assert all(bounded.flame(name, view=view) == whole.flame(name, view=view) for view in VIEWS)
        assert bounded.vertices[name].usage == vertex.usage
    tracks = [each for vertex in bounded.vertices.values() for each in vertex.tracks]
    assert len(tracks) <= 60
    assert bounded.columns.rows.size <= 1000
    assert bounded.bucket_seconds >= 120 / 8
    assert len(bounded.vertices["Trainer.step"].subtasks) == 3
    (remainder,) = [subtask for subtask in bounded.vertices["shard"].subtasks if subtask.folded]
    assert remainder.label == f"[{remainder.folded} small subtasks]"
    assert [problem.cause for problem in bounded.problems] == ["subtasks_folded"]
    (node,) = bounded.nodes.values()
    assert (len(node.usage), sum(stretch.seconds for stretch in node.usage)) == (8, 120)


def test_samples_that_cannot_be_made_smaller_are_not_copied():
    merged = merger(Bounds(rows=20, grace_seconds=0))
    for n in range(20):
        rows = [row(trace(f"f{n}", f"g{each}"), slot=n) for each in range(5)]
        merged.add(batch(track(task(0), *rows), usage=node_usage(n / 2 + 0.5, 0.5)))
    snapshot = merged.snapshot()
    assert (len(snapshot.segments), snapshot.head.bucket_seconds, merged.last()().samples) == (20, 0.5, 100)


def test_a_running_attempt_is_never_folded():
    tracks = [track(task(n), row(trace("f"), n + 1)) for n in range(10)]
    merged = profile(
        batch(*tracks, running=[task(0).lease_key], usage=node_usage(20)), bounds=Bounds(tracks=4)
    )
    assert sorted(subtask.samples for subtask in merged.vertices["shard"].subtasks) == [1, 9, 10, 35]


def test_stacks_past_the_limit_are_counted_under_a_mark():
    batches = [batch(track(task(0), row(trace(f"f{n}")))) for n in range(6)]
    merged = profile(*batches, bounds=Bounds(stacks=4))
    assert paths(merged.flame())["root", "[other stacks]"] == 2
    assert [problem.cause for problem in merged.problems] == ["stacks_folded"]


def test_equal_names_are_told_apart_by_job_and_by_module():
    works = [
        task(0),
        task(1, job="02000000"),
        task(2, "run")._replace(origin="a.run"),
        task(3, "run")._replace(origin="b.run"),
    ]
    merged = profile(batch(*[track(work, row(trace("f"))) for work in works]))
    assert list(merged.vertices) == ["a.run", "b.run", "shard@01000000", "shard@02000000"]


def test_rays_wrappers_are_folded_but_its_own_work_is_not():
    loop = frame("Worker.main_loop", "ray/_private/worker.py", kind="ray")
    span = frame("_resume_span", "ray/util/tracing/tracing_helper.py", kind="ray")
    loading = frame("Worker.deserialize_objects", "ray/_private/worker.py", kind="ray")
    stacks = [trace(loop, span, "step", span, "inner"), trace(loop, loading, "rebuild"), trace(loop)]
    merged = profile(batch(track(task(0), *map(row, stacks))))
    shown = {tuple(name.split(" ")[0] for name in path[1:]) for path in paths(merged.flame())}
    assert shown >= {("step", "inner"), ("Worker.deserialize_objects", "rebuild"), ("Worker.main_loop",)}


def test_a_deep_stack_is_whole_in_python_and_cut_with_a_mark_over_http():
    merged = profile(batch(track(task(0), row(trace(*["recurse"] * 3000), 7))))
    assert max(map(len, paths(merged.flame()))) == 3001
    deepest, value = max(paths(json.loads(queries.tree(merged))).items(), key=lambda item: len(item[0]))
    assert (len(deepest), deepest[-1], value) == (256, "[deeper frames cut]", 7)


def test_flame_takes_names_as_typed_and_explains_mistakes():
    merged = profile(batch(track(task(0), row(trace("f")))))
    assert merged.flame(" SHARD ", view="On-CPU") == merged.flame("shard", view="on_cpu")
    with pytest.raises(TargetNotFound, match="nearest names are 'shard'"):
        merged.flame("shrad")
    with pytest.raises(ValueError, match="subtask needs a vertex"):
        merged.flame(subtask=0)


def test_indexes_stay_while_a_subtask_runs_and_are_reused_after():
    numbering = Numbering()

    def indexes(numbers, ended=()):
        vertex = profile(batch(*[track(task(n), row(trace("f"))) for n in numbers])).vertices["shard"]
        gone = {task(n).task_id for n in ended}
        numbering.assign(vertex, gone)
        found = {subtask.task_id: subtask.index for subtask in vertex.subtasks}
        assert list(found.values()) == sorted(found.values())
        return [found[task(n).task_id] for n in numbers]

    assert indexes([1, 2, 3]) == [0, 1, 2]
    assert indexes([3]) == [2]
    assert indexes([0, 3]) == [3, 2]
    assert indexes([3, 9], ended=[1]) == [2, 0]


def test_a_snapshot_is_what_had_arrived_whatever_comes_after():
    batches, merged = random_batches(0), merger(Bounds(buckets=8, tracks=40, rows=600))
    snapshots = []
    for each in batches:
        merged.add(each)
        snapshots.append((merged.samples, merged.snapshot()))
    for count in (1, 20, 60):
        samples, snapshot = snapshots[count - 1]
        assert Profile._of(snapshot.profile()).flame() == profile(*batches[:count]).flame()
        assert snapshot.profile().samples == samples


@pytest.mark.parametrize("bounds", [Bounds(), Bounds(buckets=8, tracks=40, rows=600)])
def test_the_profile_that_is_assembled_on_the_way_is_that_of_the_last_snapshot(bounds):
    merged = merger(bounds)
    for each in random_batches(1):
        merged.add(each)
        merged.snapshot().profile()
    assert encode(merged.snapshot().profile()) == encode(merged.last()())


def test_threads_and_calls_that_come_back_keep_their_tracks():
    pieces = [(call(0, number), tid) for number in range(3) for tid in (1, 2, 3)]
    batches = [batch(*[track(work, row(trace("f")), tid=tid) for work, tid in pieces]) for _ in range(2)]
    (actor,) = profile(*batches).vertices["Trainer.step"].subtasks
    assert [[each.samples for each in attempt.tracks] for attempt in actor.attempts] == [[2, 2, 2]] * 3


def test_waits_for_folded_tasks_keep_their_actor_and_say_so():
    def waiting(second):
        awaited = (task(second), call(1, second))
        wait = Wait("tasks", tasks=tuple(sorted(each.task_id for each in awaited)))
        tracks = [track(work, row(trace("f"), slot=2 * second)) for work in awaited]
        waiter = track(call(0), row(trace("main"), 20, 0, 2 * second, wait))
        return batch(waiter, *tracks, running=[call(0).lease_key], usage=node_usage(second + 1, 1))

    merged = profile(*map(waiting, range(200)), bounds=Bounds(tracks=20), seconds=200.0)

    assert len(merged.columns.waits) < 50 and "waits_folded" in [each.cause for each in merged.problems]
    assert {actor_of(each) for wait in merged.columns.waits if wait.unread for each in wait.tasks} == {
        call(1).actor_id
    }
