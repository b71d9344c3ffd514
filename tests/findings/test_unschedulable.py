"""From Ray's plain records and a job's samples to `unschedulable`, or to its absence."""

import json
import random

import pytest

from coordinator.profile import file_format
from coordinator.profile.pending_wording import pending_as_json
from coordinator.report.dump import Dump
from coordinator.report.profile import load
from coordinator.report.queries import describe
from rayflame_workers.protocol import NO_WAIT, ON_CPU, Wait, Work
from tests.findings.jobs import RAY_GET
from tests.support.profiles import batch, frame, profile, row, trace, track
from tests.support.ray_state import JOB, RayState, in_group, pending_in

CPU, GPU = {"CPU": 1}, {"GPU": 1}
MAIN = frame("<module>")
DRIVER = Work(JOB, "(driver)", "driver", "", "driver (pid 1)", None, "d" * 56, 1)


def on(*task_ids, **options):
    return Wait("tasks", tasks=tuple(task_ids), **options)


def driver(wait=NO_WAIT, call=RAY_GET):
    return track(DRIVER, row(trace((MAIN, 40), call), 100, 0, wait=wait))


def doing(task_id, vertex, wait=NO_WAIT, state=0):
    actor_id = task_id[16:] if "." in vertex else None
    pid = 100 + int(task_id[:16], 16)
    work = Work(
        JOB, vertex, "actor" if actor_id else "task", "", vertex, actor_id, f"{pid:056x}", pid, task_id, 0
    )
    stack = trace((frame(vertex), 9), RAY_GET) if wait.tasks else trace(vertex)
    return track(work, row(stack, 100, state, wait=wait))


def of(state, *tracks, between=None):
    made = profile(batch(*tracks))
    made.pending = pending_in(state, between)
    return made


def said(made):
    return [each.message for each in made.findings if each.kind == "unschedulable"]


def idle_pool():
    state = RayState({"CPU": 4})
    return state, [state.add_actor("Holder", CPU) for _ in range(4)], state.submit("featurize", CPU, 8)


def test_idle_actors_and_the_line_that_waits():
    state, _, tasks = idle_pool()
    made = of(state, driver(on(*tasks)))
    first = made.findings[0]
    assert first.message == (
        "8 `featurize` tasks cannot start: they want 1 CPU each, and 4 idle `Holder` actors hold all 4. "
        "The driver waits for them in `ray.get` at job.py:40. An actor keeps its resources for as long as it "
        "lives: start fewer, lower their `num_cpus`, end them with `ray.kill` when they are done, "
        "or add nodes."
    )
    assert (first.kind, first.vertex, first.frame, first.line) == ("unschedulable", "(driver)", MAIN.name, 40)
    assert (first.figures["count"], first.figures["holders"]) == (8, 4)
    assert Dump(made).summary.startswith(first.message)
    assert "Pending" not in str(made) + str(Dump(made))  # it is said once


def test_it_is_said_with_no_samples_at_all():
    [finding] = of(idle_pool()[0]).findings
    assert (finding.kind, finding.vertex, finding.frame) == ("unschedulable", "", "")


def test_a_wait_for_work_in_a_group_is_a_wait_for_the_group():
    state = RayState()
    actor = state.add_actor("Learner", in_group(state.add_group([GPU] * 2), GPU=1), node=None)
    [call] = state.submit("Learner.step", {}, actor_id=actor)
    assert said(of(state, driver(on(call)))) == [
        "1 placement group cannot start: it wants 2 GPUs, and no node has one. "
        "The driver waits for it in `ray.get` at job.py:40. Add a node that has it, or do not ask for it."
    ]


def test_a_dataset_is_awaited_through_no_task():
    state = RayState({"CPU": 4})
    for _ in range(2):
        state.add_actor("Model", {"CPU": 2})
    state.submit("_map_task", CPU, 2, name="ReadRange")
    materialize = frame("Dataset.materialize", "ray/data/dataset.py", kind="ray")
    assert said(of(state, driver(call=materialize)))[0].startswith(
        "2 tasks of the Ray Data operator `ReadRange` cannot start: they want 1 CPU each, and 2 idle `Model` "
        "actors hold all 4. The driver waits for them in `Dataset.materialize` at job.py:40."
    )


@pytest.mark.parametrize(("run_state", "is_said"), [(0, True), (ON_CPU, False)])
def test_a_trainers_group_holds_the_cpus_that_its_dataset_needs(run_state, is_said):
    state = RayState({"CPU": 2})
    trainer = state.add_actor("RayTrainWorker", in_group(state.add_group([{"CPU": 2}], ["n0"]), CPU=2))
    state.submit("_map_task", CPU, name="ReadRange")
    work = Work(JOB, "train_loop", "train", "", "rank 0", trainer, "e" * 56, 7)
    reading = trace("train_loop", frame("iter_batches", "ray/data/iterator.py", kind="ray"))
    made = of(state, driver(), track(work, row(reading, 100, run_state), role="thread"))
    assert ["rank 0 waits for it in `iter_batches`" in each for each in said(made)] == [True] * is_said


def test_an_actor_with_a_thread_at_work_is_not_idle():
    state, holders, _ = idle_pool()
    work = Work(JOB, "Holder (background)", "background", "", "Holder", holders[0], "e" * 56, 7)
    assert said(of(state, track(work, row(trace("consume"), 100), role="thread"))) == []


def parents_with_gpus(**options):
    state = RayState({"GPU": 2})
    parents = [state.run("outer", GPU, calls=1) for _ in range(2)]
    children = state.submit("inner", GPU, 2)
    return state, [
        doing(each, "outer", on(child, **options)) for each, child in zip(parents, children, strict=True)
    ]


def test_holders_that_wait_for_the_pending_work():
    state, tracks = parents_with_gpus()
    first = of(state, driver(), *tracks).findings[0]
    assert first.message == (
        "2 `inner` tasks cannot start: they want 1 GPU each, and 2 `outer` tasks hold all 2. "
        "Those at work wait for work that cannot start, so they never let go. "
        "outer #0 waits for them in `ray.get` at job.py:9. "
        "Leave room for what they call: run fewer of them at once, lower their `num_gpus`, or add nodes."
    )
    assert (first.vertex, first.line) == ("outer", 9)


def test_an_actor_that_waits_for_the_pending_work_through_another_task():
    state = RayState(CPU)
    call = "0" * 15 + "9" + state.add_actor("Shard", CPU, busy=True)
    between = state.run("relay", {}, calls=1)
    [last] = state.submit("featurize", CPU)
    assert said(of(state, doing(call, "Shard.process", on(between)), doing(between, "relay", on(last))))
    assert not said(of(state, doing(call, "Shard.process", on(between)), doing(between, "relay")))


@pytest.mark.parametrize("options", [{"timed": True}, {"any_one": True, "unread": 3}])
def test_a_holders_wait_that_can_end_is_no_proof(options):
    state, tracks = parents_with_gpus(**options)
    assert said(of(state, *tracks)) == []


def test_a_holder_that_was_not_sampled_is_no_proof():
    state, tracks = parents_with_gpus()
    made = of(state, tracks[0])
    assert said(made) == []
    assert "Pending\n  2 `inner` tasks wait for room: they want 1 GPU each" in str(made)


def healthy(seed):
    """Nested waits, a long queue and some idle actors, with at least one slow task at work."""
    dice = random.Random(seed)
    state = RayState(*[{"CPU": dice.randint(1, 4), "GPU": 2} for _ in range(dice.randint(1, 3))])
    queue = state.submit("leaf", CPU, dice.randint(1, 30))
    cores = [node for node, total in state.totals.items() for _ in range(total["CPU"])]
    dice.shuffle(cores)
    running = [state.run("leaf", CPU, cores.pop())]
    tracks = []
    for node in cores:
        if (choice := dice.random()) < 0.3:
            running.append(state.run("leaf", CPU, node))
        elif choice < 0.6:
            state.add_actor("Cache", CPU, node)
        else:
            call = f"{len(tracks) + 500:016x}" + state.add_actor("Feeder", CPU, node, busy=True)
            tracks.append(doing(call, "Feeder.feed", on(*dice.sample(queue, 1))))
    tracks.append(doing(state.run("parent", GPU, calls=len(queue)), "parent", on(*queue)))
    tracks += [doing(each, "leaf", state=dice.choice([0, ON_CPU])) for each in running]
    return of(state, driver(on(*queue, *running)), *tracks)


def test_200_healthy_jobs_with_nested_waits_and_long_queues_have_none():
    profiles = [healthy(seed) for seed in range(200)]
    assert all(made.pending[0].stalled for made in profiles)
    assert [message for made in profiles for message in said(made)] == []


def test_pending_work_is_saved_served_and_left_out_of_an_earlier_range(tmp_path):
    made = of(idle_pool()[0], driver())
    (tmp_path / "saved").write_bytes(file_format.encode(made))
    assert load(tmp_path / "saved").pending == made.pending != []
    served = json.loads(json.dumps(pending_as_json(made.pending[0])))
    assert (served["holders"][0]["holds"], served["message"][:13]) == ({"CPU": 4}, "8 `featurize`")
    assert describe(made)["pending"] == Dump(made).as_json()["pending"] == [pending_as_json(made.pending[0])]
    made.pending = [made.pending[0]._replace(since=made.started + 2)]
    assert (made.between(0, 1).pending, made.between(0, 5).pending) == ([], made.pending)
