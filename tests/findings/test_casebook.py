"""Profiles that `python -m benchmarks.casebook --save` has written keep their answers."""

from pathlib import Path

import pytest

import coordinator
from benchmarks.casebook.case import all_cases
from coordinator.profile.pending import RESOURCES_TAKEN, Pending

FOLDER = Path(__file__).with_name("casebook")
SAVED = sorted(FOLDER.glob("*.rayflame"))
OPERATOR = "MapBatches(Embed)"


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_the_first_finding_is_the_planted_cause(path):
    assert all_cases()[path.stem].mistake(coordinator.load(path)) == ""


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("a_child_fills_the_pipe_that_nobody_reads", "call `communicate()`"),
        ("a_signal_is_never_sent", "what should call `set`"),
        ("a_queue_is_joined_after_its_thread_has_gone", "what should call `task_done`"),
        ("a_thread_pool_waits_for_itself", "its own thread pool"),
        ("every_call_goes_to_the_first_actor", "spread them over more actors"),
    ],
)
def test_the_advice_fits_what_was_seen(name, advice):
    message = coordinator.load(FOLDER / f"{name}.rayflame").findings[0].message
    assert advice in message
    assert "a lock" not in message


@pytest.mark.parametrize("is_own_job", [True, False])
def test_an_operator_lacks_resources_only_if_its_own_jobs_tasks_wait(is_own_job):
    profile = coordinator.load(FOLDER / "one_operator_limits_a_pipeline.rayflame")
    job_id = profile.vertices[OPERATOR].job_id if is_own_job else "0f000000"
    profile.pending = [Pending(job_id, "task", OPERATOR, 3, RESOURCES_TAKEN, {"CPU": 1}, {"CPU": 0})]
    assert ("lacks resources" in profile.findings[0].message) is is_own_job
