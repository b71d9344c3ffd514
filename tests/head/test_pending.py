"""Why work is pending, from plain records."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coordinator.head.pending import fit, follow
from coordinator.head.pending.demands import Ask
from coordinator.head.targets.plan import Plan
from coordinator.profile.pending_wording import pending_message
from rayflame_workers.protocol import NAMESPACE, Selection
from rayflame_workers.ray_private.cluster import NoAnswer
from rayflame_workers.ray_private.records import JobRecord, Needs, creation_task_of, shape_of
from rayflame_workers.ray_private.scheduling import Autoscaler, Room
from tests.support.ray_state import JOB, THEN, RayState, in_group, pending_in

CPU, GPU = {"CPU": 1}, {"GPU": 1}


def messages(state, **options):
    return [pending_message(each) for each in pending_in(state, **options)]


def idle_pool():
    state = RayState({"CPU": 4})
    return state, [state.add_actor("Holder", CPU) for _ in range(4)], state.submit("featurize", CPU, 8)


def test_idle_actors_hold_every_cpu():
    state, holders, tasks = idle_pool()
    [work] = pending_in(state)
    assert pending_message(work) == (
        "8 `featurize` tasks cannot start: they want 1 CPU each, and 4 idle `Holder` actors hold all 4."
    )
    assert (work.stalled, work.since, [*work.holders[0].ids]) == (True, THEN, holders)
    assert set(work.task_ids) == set(tasks)


def test_an_actor_that_serves_a_call_between_the_looks_is_not_idle():
    state, holders, _ = idle_pool()
    assert messages(state, between=lambda: state.serve_a_call(holders[0])) == [
        "8 `featurize` tasks wait for room: they want 1 CPU each, "
        "and 3 idle `Holder` actors and 1 `Holder` actor hold all 4."
    ]


def test_a_queue_from_which_one_has_started_has_not_stalled():
    state, _, tasks = idle_pool()
    [work] = pending_in(state, between=lambda: state.task_table.pop(tasks[0]))
    assert (work.count, work.stalled) == (7, False)


def test_an_actor_that_does_not_fit_beside_its_twin_and_the_call_to_it():
    state = RayState({"CPU": 4})
    state.add_actor("Learner", {"CPU": 3})
    second = state.add_actor("Learner", {"CPU": 3}, node=None)
    state.submit("Learner.step", {}, actor_id=second)
    assert messages(state) == [
        "1 `Learner` actor cannot start: it wants 3 CPUs, 1 is free, "
        "and 1 other idle `Learner` actor holds 3.",
        "1 `Learner.step` call waits for its actor to start.",
    ]
    assert [each.actor_ids for each in pending_in(state)] == [(second,), (second,)]


def test_a_working_task_hides_no_idle_holder_that_alone_leaves_no_room():
    state = RayState({"CPU": 4})
    state.add_actor("Cache", {"CPU": 3})
    state.run("work", CPU)
    state.submit("wide", {"CPU": 2})
    state.submit("narrow", CPU)
    assert messages(state) == [
        "1 `narrow` task waits for room: it wants 1 CPU, "
        "and 1 idle `Cache` actor and 1 `work` task hold all 4.",
        "1 `wide` task cannot start: it wants 2 CPUs, and 1 idle `Cache` actor holds 3.",
    ]


def test_a_group_that_no_node_can_take_and_the_work_in_it():
    state = RayState({"CPU": 4})
    group = state.add_group([CPU | GPU] * 2)
    ready = state.submit("bundle_reservation_check_func", in_group(group))
    state.submit("train", in_group(group, GPU=1), 2)
    assert messages(state) == [
        "1 placement group cannot start: it wants 2 GPUs, and no node has one.",
        "2 `train` tasks wait for their placement group.",
    ]
    first, second = pending_in(state)
    assert (first.wants, [*first.task_ids], second.wants) == ({"CPU": 2, "GPU": 2}, ready, GPU)
    assert first.group_ids == second.group_ids == (group,)


@pytest.mark.parametrize(
    ("bundles", "strategy", "said"),
    [
        ([{"CPU": 3}] * 3, "PACK", "it wants 9 CPUs, and there is room for only 8."),
        (
            [{"CPU": 5}, CPU],
            "PACK",
            "it wants 6 CPUs, and no node will do. Its 2 bundles must each fit on one node.",
        ),
        ([CPU] * 3, "STRICT_SPREAD", "it wants 3 CPUs, and no node will do. Its 3 bundles need a node each."),
        (
            [CPU] * 5,
            "STRICT_PACK",
            "it wants 5 CPUs, and there is room for only 4. Its 5 bundles must share one node.",
        ),
    ],
)
def test_a_groups_shape_can_rule_out_nodes_that_have_enough_in_all(bundles, strategy, said):
    state = RayState({"CPU": 4}, {"CPU": 4})
    state.add_group(bundles, strategy=strategy)
    assert messages(state) == [f"1 placement group cannot start: {said}"]


def test_a_group_holds_its_bundles_and_its_members_hold_what_is_inside():
    state = RayState({"CPU": 2})
    group = state.add_group([{"CPU": 2}], ["n0"], name="trial")
    member = state.add_actor("Trial", in_group(group, CPU=2))
    state.submit("outside", CPU)
    assert messages(state) == [
        "1 `outside` task cannot start: it wants 1 CPU, and 1 idle `trial` placement group holds all 2."
    ]
    assert "waits for room" in messages(state, between=lambda: state.serve_a_call(member))[0]
    state.submit("inside", in_group(group, CPU=1))
    assert messages(state)[0] == (
        "1 `inside` task cannot start: it wants 1 CPU, and 1 idle `Trial` actor holds 2. "
        "It can use only what its placement group has reserved."
    )


def test_a_train_worker_and_its_group_are_at_work_between_calls():
    state = RayState({"CPU": 2})
    state.add_actor("RayTrainWorker", in_group(state.add_group([{"CPU": 2}], ["n0"]), CPU=2))
    state.add_group([{"CPU": 2}])
    assert [each.idle for each in pending_in(state)[0].holders] == [False]


def test_a_group_whose_actor_is_on_its_way_is_not_idle():
    state = RayState({"CPU": 2})
    state.add_actor("Trial", in_group(state.add_group([{"CPU": 2}], ["n0"]), CPU=2), node=None)
    state.add_group([{"CPU": 2}])
    assert [each.idle for each in pending_in(state)[0].holders] == [False]


@pytest.mark.parametrize(
    ("wants", "labels", "said"),
    [
        ({"CPU": 8}, (), "it wants 8 CPUs, and no node has more than 4."),
        ({"memory": 2**36}, (), "it wants 64 GiB of memory, and no node has more than 1.5 GiB."),
        ({"CPU": 1, "tpu": 0.5}, (), "it wants 0.5 of `tpu`, and no node has any."),
        ({"CPU": 3, "GPU": 1}, (), "it wants 3 CPUs and 1 GPU, and no node will do."),
        ({}, (("zone", "in(b, c)"),), "no node will do. It takes only nodes with the labels zone=in(b, c)."),
    ],
)
def test_no_node_can_run_it(wants, labels, said):
    state = RayState({"CPU": 4, "memory": 1.5 * 2**30}, {"CPU": 2, "GPU": 1})
    state.labels["n0"] = {"zone": "a"}
    state.submit("job", wants, labels=labels)
    assert messages(state) == [f"1 `job` task cannot start: {said}"]


@pytest.mark.parametrize(
    ("selector", "matches"), [("a", True), ("!a", False), ("in(b, a)", True), ("!in(a)", False), ("!b", True)]
)
def test_label_selectors(selector, matches):
    assert fit.has_labels(Room({}, {}, {"zone": "a"}), Needs(labels=(("zone", selector),))) == matches


@pytest.mark.parametrize(
    ("autoscaler", "age", "reason"),
    [
        (Autoscaler(), 1, "no_node"),
        (Autoscaler(True), 1, "autoscaler"),
        (Autoscaler(True), 60, "no_node"),
        (Autoscaler(True, coming=1), 600, "autoscaler"),
        (Autoscaler(True, is_failing=True), 600, "autoscaler"),
        (Autoscaler(True, coming=1, refused=frozenset([shape_of(GPU)])), 1, "no_node"),
    ],
)
def test_waiting_for_the_autoscaler_is_told_from_never(autoscaler, age, reason):
    state = RayState()
    state.autoscaler = autoscaler
    state.submit("infer", GPU)
    assert [each.reason for each in pending_in(state, age=age)] == [reason]


def test_a_full_cluster_that_may_still_grow_has_not_stalled():
    state, *_ = idle_pool()
    state.autoscaler = Autoscaler(True)
    assert [pending_in(state, age=age)[0].stalled for age in (2, 60)] == [False, True]


def test_the_other_reasons():
    state = RayState()
    state.submit("reduce", CPU, 2, stage="arguments")
    state.submit("Store.put", {}, 3, stage="sent", actor_id=state.add_actor("Store", {}, busy=True))
    state.submit("fit", CPU, installs=True)
    state.submit("pinned", CPU)
    assert messages(state) == [
        "1 `fit` task has room, and waits for its runtime env.",
        "3 `Store.put` calls are queued at their actors.",
        "2 `reduce` tasks wait for their arguments.",
        "1 `pinned` task has not started, and Ray does not say why.",
    ]


@pytest.mark.parametrize(
    ("stage", "is_queued", "reason"),
    [
        ("placing", True, "no_node"),
        ("arguments", True, "argument"),
        ("", True, "no_node"),
        ("", False, "argument"),
    ],
)
def test_an_actor_that_the_gcs_calls_unready_may_have_its_arguments(stage, is_queued, reason):
    state = RayState()
    task_id = creation_task_of(state.add_actor("Model", GPU, node=None, state="DEPENDENCIES_UNREADY"))
    state.task_table[task_id] = state.task_table[task_id]._replace(stage=stage)
    capacity = state.capacity()._replace(queued=frozenset([shape_of(GPU)] * is_queued))
    state.capacity = lambda: capacity
    assert [each.reason for each in pending_in(state)] == [reason]


def test_what_is_not_pending():
    state = RayState()
    state.job_table["02000000"] = JobRecord("02000000", False, "", ended=THEN + 1)
    state.submit("left", GPU, job="02000000")
    state.submit("handed_over", CPU, stage="sent")
    state.add_actor("Agent", GPU, node=None, namespace=NAMESPACE)
    state.add_actor("SlowConstructor", CPU, node=None, worker_id="w")
    assert pending_in(state) == []


def test_a_record_that_has_outlived_its_caller_is_not_called_blocked():
    state, _, tasks = idle_pool()
    state.orphans = set(tasks)
    assert [(each.reason, each.stalled) for each in pending_in(state)] == [("unknown", False)]


def test_tasks_without_events_are_found_and_another_jobs_holders_are_named():
    state = RayState(CPU)
    state.add_actor("Holder", CPU, job="02000000")
    state.unrecorded = set(state.submit("quiet", CPU))
    assert messages(state, job_id=JOB) == [
        "1 `quiet` task cannot start: it wants 1 CPU, "
        "and 1 idle `Holder` actor of job 02000000 holds the only one."
    ]
    assert messages(state, job_id="02000000") == []


def test_a_silent_node_may_hold_what_will_be_let_go():
    state = RayState(CPU, CPU)
    state.add_actor("Holder", CPU, "n0")
    state.add_actor("Holder", CPU, "n1")
    state.submit("featurize", CPU)
    state.silent = {"n1"}
    [work] = pending_in(state)
    assert (work.stalled, work.detail) == (False, "The holders are those of 1 of 2 nodes.")


def test_a_large_cluster_is_asked_whole_only_if_its_queue_will_not_drain():
    draining, blocked = (RayState(*[CPU] * 100) for _ in range(2))
    for node in draining.totals:
        draining.run("work", CPU, node)
        blocked.add_actor("Holder", CPU, node)
    for state in (draining, blocked):
        state.submit("work", CPU, 6000)
    assert (pending_in(draining)[0].stalled, draining.asked["nodes"]) == (False, 2 * 16)
    assert messages(blocked) == [
        "At least 5,000 `work` tasks cannot start: they want 1 CPU each, "
        "and 100 idle `Holder` actors hold all 100.",
        "1,000 `(unnamed)` tasks have not started. They are past the limit of what is read.",
    ]


def test_many_different_requests_stay_a_short_list():
    state = RayState()
    for number in range(300):
        state.submit("load", {"memory": 2**30 + number})
    found = pending_in(state)
    assert (len(found), sum(each.count for each in found)) == (21, 300)


AMOUNTS = st.dictionaries(st.sampled_from(["CPU", "GPU"]), st.integers(1, 3), min_size=1)


@given(st.lists(st.lists(AMOUNTS, max_size=3), min_size=1, max_size=4).filter(any), st.data())
def test_bundles_that_have_a_placing_are_never_said_not_to_fit(placing, data):
    space = {f"n{at}": fit.summed(each.items() for each in node) for at, node in enumerate(placing)}
    strategies = ["PACK", "SPREAD"]
    strategies += ["STRICT_SPREAD"] * all(len(node) <= 1 for node in placing)
    strategies += ["STRICT_PACK"] * (sum(map(bool, placing)) == 1)
    ask = Ask(
        tuple(Needs(shape_of(b)) for node in placing for b in node), data.draw(st.sampled_from(strategies))
    )
    rooms = {key: Room(amounts, amounts, {}) for key, amounts in space.items()}
    assert fit.fits(ask, rooms, space)
    assert not fit.fits(ask._replace(bundles=(*ask.bundles, Needs(shape_of(CPU)))), rooms, space)


def followed(state):
    async def at_once():
        closed = asyncio.Event()
        closed.set()
        return await follow.follow_pending(state, Plan("cluster", Selection(), 0.05, 1), closed)

    return asyncio.run(at_once())


def test_a_dump_looks_twice_only_at_work_that_seems_blocked(monkeypatch):
    monkeypatch.setattr(follow, "_LEAST_GAP_SECONDS", 0.2)
    assert [each.stalled for each in followed(idle_pool()[0])[0]] == [True]
    monkeypatch.setattr(follow, "_LEAST_GAP_SECONDS", 3600)
    draining = RayState(CPU)
    draining.run("work", CPU)
    draining.submit("work", CPU, 50)
    assert [(each.reason, each.stalled) for each in followed(draining)[0]] == [("resources_taken", False)]


def test_a_silent_gcs_is_a_problem_and_not_an_empty_list():
    def refuse():
        raise NoAnswer("Ray did not answer")

    state = RayState()
    state.jobs = refuse
    assert [each.message for each in followed(state)[1]] == [
        "Ray did not answer. What is pending is not known."
    ]
