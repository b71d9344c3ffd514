"""What the detector suspects, and what it leaves alone, in scripted jobs on a fake clock."""

from itertools import chain, islice

import pytest

from coordinator.head.watch.detector import Detector
from tests.support.simulated.moments import moments
from tests.support.simulated.stepping import (
    CULPRITS,
    FOR_EVER,
    HANGS,
    HEALTHY,
    Job,
    hang_after,
    steps_through_an_actor,
)

both_forms = pytest.mark.parametrize("in_calls", [False, True], ids=["loop", "calls"])
# These stand where a healthy job may pause, so the detector is more patient.
PATIENT = ("a_first_checkpoint", "a_loader_thread")


def suspicions(script, seconds):
    """Each with the seconds into the script at which it is held."""
    detector, seen = Detector(), islice(moments(script, start=1000), seconds // 2)
    return [(moment.end - 1000, each) for moment in seen for each in detector.observe(moment)]


@both_forms
@pytest.mark.parametrize("name", HANGS)
def test_a_hang_is_suspected_soon_and_at_its_own_line(name, in_calls):
    job = Job(in_calls=in_calls)
    at, first = suspicions(hang_after(job, name, 10), 36)[0]
    assert 0 < at - job.hung_at <= (25 if name in PATIENT else 7)
    if name == "two_ranks_call_each_other":
        assert first.kind == "deadlock"
    else:
        assert (first.kind, first.alarm.frame.split()[0]) == ("stall", CULPRITS.get(name, "planted"))


@pytest.mark.parametrize("is_ever_seen", [True, False])
def test_the_actor_in_which_ranks_meet_is_never_blamed(is_ever_seen):
    found = suspicions(steps_through_an_actor(Job(ranks=3), 20, is_ever_seen), 60)
    assert found[0][0] <= 27 and {each.alarm.frame.split()[0] for _, each in found} == {"download"}


@both_forms
@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_is_left_alone(name, in_calls):
    assert suspicions(HEALTHY[name](Job(ranks=2, in_calls=in_calls)), 180) == []


@both_forms
def test_a_slowdown_names_the_part_that_grew_and_ends_with_it(in_calls):
    job = Job(in_calls=in_calls)
    found = suspicions(chain(job.steps(60), job.steps(50, load=25), job.steps(FOR_EVER)), 140)
    assert {(each.kind, each.alarm.frame.split()[0]) for _, each in found} == {("slowdown", "load")}
    assert 85 <= found[0][0] <= 105 and 110 <= found[-1][0] <= 130
    assert found[0][1].alarm.figures["times"] == pytest.approx(6, rel=0.3)


@both_forms
def test_steps_that_take_twice_as_long_are_no_incident(in_calls):
    job = Job(in_calls=in_calls)
    assert suspicions(chain(job.steps(60), job.steps(FOR_EVER, load=6)), 120) == []


def test_a_pause_that_has_ended_well_before_is_given_longer():
    job = Job()
    pauses = [chain(job.steps(20), HANGS["a_usual_read"](job, seconds)) for seconds in (3, 7, 60)]
    at, _ = suspicions(chain(*pauses), 100)[0]
    assert 70 + 3 * 6 <= at <= 70 + 3 * 9
