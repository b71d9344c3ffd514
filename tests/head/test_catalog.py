"""What `list` and a search by name say when Ray's records are many, or have gaps."""

import pytest

from coordinator.head.targets import lookup, unfinished
from coordinator.head.targets.catalog import describe_targets
from coordinator.request.errors import TargetNotFound
from coordinator.request.messages import ProfileCluster, ProfileTask
from rayflame_workers.ray_private.records import JobRecord
from tests.support.ray_state import JOB, THEN, RayState

CPU = {"CPU": 1}


@pytest.fixture
def state():
    return RayState({"CPU": 4}, {"CPU": 4})


@pytest.fixture
def small_bounds(monkeypatch):
    for name in ("_MOST_RUNNING", "_MOST_PENDING", "_MOST_CALLS"):
        monkeypatch.setattr(unfinished, name, 50)


def counts(found):
    return {
        each["name"]: tuple(f"{each[key]}{'+' * each[f'{key}_is_cut']}" for key in ("running", "pending"))
        for job in found["jobs"]
        for each in job["vertices"]
    }


def selection(state, target):
    return lookup.make_plan(state, ProfileTask(target)).selection


def test_2500_pending_tasks_are_all_counted_and_no_worker_is_asked(state):
    state.submit("shard", CPU, 2500)
    found = describe_targets(state)
    assert (counts(found), found["pending"], found["complete"]) == ({"shard": ("0", "2500")}, 2500, True)
    assert state.asked["nodes"] == 0


def test_a_crowd_is_marked_as_cut_and_hides_no_other_vertex(state, small_bounds):
    state.submit("rare", CPU, 3)
    state.submit("crowd", CPU, 400)
    found = describe_targets(state)
    assert counts(found) == {"crowd": ("0", "50+"), "rare": ("0", "3")}
    assert (found["pending"], found["missing"]) == (403, ["The list leaves out 350 more pending tasks."])
    assert selection(state, "rare").vertex == "rare"


def test_tasks_that_each_have_a_name_of_their_own_are_cut_after_one_page(state, small_bounds):
    state.submit("rare", CPU)
    for number in range(80):
        state.submit("crowd", CPU, name=f"part {number}")
    assert counts(describe_targets(state)) == {"crowd": ("0", "50+")}
    assert state.asked["pages"] == 2  # one for each state
    with pytest.raises(lookup.NotListed, match="leaves out 31 more pending tasks"):
        selection(state, "rare")


@pytest.mark.parametrize("left", [3, 400])
def test_the_tasks_of_an_ended_job_are_not_pending(state, small_bounds, left):
    state.submit("live", CPU, 2)
    state.job_table["02000000"] = JobRecord("02000000", False, "", ended=THEN + 1)
    state.submit("left", CPU, left, job="02000000")
    found = describe_targets(state)
    assert (counts(found), found["pending"], found["complete"]) == ({"live": ("0", "2")}, 2, True)


def test_a_detached_actor_may_call_tasks_after_its_job_has_ended(state):
    state.job_table[JOB] = JobRecord(JOB, False, "", ended=THEN - 1)
    state.submit("later", CPU)
    assert counts(describe_targets(state)) == {"later": ("0", "1")}


def test_the_workers_tell_what_the_gcs_has_forgotten(state):
    running = state.run("slow", CPU, "n1")
    state.submit("next", CPU, 5)
    state.forgotten = set(state.task_table)
    found = describe_targets(state)
    assert (counts(found), found["complete"]) == ({"slow": ("1", "0"), "next": ("0", "5")}, True)
    assert [node["running"] for node in found["nodes"]] == [0, 1]
    assert selection(state, running[:20]).task_ids == (running,)


def test_a_running_task_that_no_list_reaches_is_shown_without_its_name(state, small_bounds):
    running = state.run("slow", CPU)
    state.forgotten = {running, *state.submit("crowd", CPU, 100)}
    state.submit("crowd", CPU, 300)
    found = describe_targets(state)
    assert counts(found) == {"(unnamed)": ("1", "0+"), "crowd": ("0", "50+")}
    unnamed = found["jobs"][0]["vertices"][0]
    assert (unnamed["target"], unnamed["subtasks"][0]["task_id"], found["pending"]) == (None, running, 400)
    assert "Ray has no record of 1 running task. A dump shows the names." in found["missing"]
    with pytest.raises(lookup.NotListed):
        selection(state, "slow")


def test_a_silent_node_is_not_taken_for_an_empty_one(state):
    state.forgotten = {state.run("slow", CPU, "n1")}
    state.silent = {"n0", "n1"}
    assert describe_targets(state)["missing"] == [
        "Ray's task records have gaps, and only 0 of 2 nodes told what they run."
    ]
    assert "No task runs" not in str(lookup.unknown_task(state, "ab"))


def test_the_dashboard_is_no_job_unless_something_was_deployed_through_it(state):
    state.job_table["02000000"] = JobRecord("02000000", True, "python dashboard.py", is_internal=True)
    state.add_actor("JobSupervisor", {}, job="02000000", busy=True)
    assert [job["job_id"] for job in describe_targets(state)["jobs"]] == [JOB]
    state.add_actor("ServeReplica:app:Model", CPU, job="02000000")
    assert counts(describe_targets(state)) == {"Model": ("1", "0")}


def submitted(state, job_id, submission_id, alive=True):
    state.job_table[job_id] = JobRecord(job_id, alive, "", False, submission_id, len(state.job_table))


@pytest.mark.parametrize("name", ["raysubmit_aB3", "my job@home/2", "FACE", "0100", "DEADBEEF", "'q'", "é"])
def test_any_text_can_be_a_submission_id(state, name):
    submitted(state, "0a000000", name)
    state.run("shard", CPU)
    state.run("shard", CPU, job="0a000000")
    for typed in (name, f" {name.upper()} ", "0A000000", "JobID(0a000000)", "'0a00'"):
        assert lookup.make_plan(state, ProfileCluster(job_id=typed)).selection.job_id == "0a000000"
    assert selection(state, f"shard@{name}").job_id == "0a000000"
    assert selection(state, f"SHARD@{JOB}").job_id == JOB
    assert [job["submission_id"] for job in describe_targets(state)["jobs"]] == [None, name]


def test_a_submission_with_several_drivers_means_the_live_one_or_else_the_last(state):
    def meant():
        return lookup.make_plan(state, ProfileCluster(job_id="nightly")).selection.job_id

    with pytest.raises(TargetNotFound, match=f"no job nightly. The running jobs are {JOB}. A submitted job"):
        meant()
    submitted(state, "02000000", "nightly", alive=False)
    submitted(state, "03000000", "nightly", alive=False)
    assert meant() == "03000000"
    submitted(state, "02000000", "nightly")
    assert meant() == "02000000"
    submitted(state, "04000000", "nightly")
    with pytest.raises(ValueError, match=r"runs 2 jobs\. Give one of them: 02000000, 04000000"):
        meant()
