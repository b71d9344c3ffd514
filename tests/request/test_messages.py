import dataclasses
import math

import pytest
import ray

import coordinator
from coordinator import ProfileCluster, ProfileExecutor, ProfileTask
from coordinator.request.messages import dump_request, request_from_fields

TASK = "c8ef45ccd0112571" + "f" * 24 + "01000000"
ACTOR = "6962728149c934e91bfb4f3e01000000"


@pytest.mark.parametrize(
    "typed",
    [
        f"  {TASK.upper()}\n",
        f"ObjectRef({TASK}01000000)",
        f"'objectref( {TASK}01000000 )'",
        f"TaskID({TASK})",
        f"{TASK}01000000",
        ray.TaskID(bytes.fromhex(TASK)),
    ],
)
def test_a_task_id_as_typed(typed):
    assert ProfileTask(typed) == ProfileTask(TASK)


@pytest.mark.parametrize(
    "typed", [f"Actor(Trainer, {ACTOR})", f"ActorID({ACTOR.upper()})", ray.ActorID.from_hex(ACTOR)]
)
def test_an_executor_as_typed(typed):
    assert ProfileExecutor(typed) == ProfileExecutor(ACTOR)
    assert dump_request(typed) == ProfileExecutor(ACTOR, 1)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [("50ms", 0.05), (" 50 MS ", 0.05), ("0.05", 0.05), ("2s", 2), ("1.5m", 90), ("7ms", 0.007)],
)
def test_a_time_as_typed(typed, seconds):
    assert ProfileCluster("1", typed) == ProfileCluster(1, seconds)


def test_the_order_of_a_list_does_not_make_another_request():
    other = "d" + TASK[1:]
    assert ProfileTask([TASK, other, TASK]) == ProfileTask((other, TASK))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("max", value) for value in (0, -1, 1.5, True, None, "many", math.inf, 10**400)],
        *[
            ("interval", value)
            for value in (0, -1, math.nan, math.inf, True, "nan", "5 parsecs", "0,5", 1e-9, 10**400, 100)
        ],
        *[
            ("task_id", value)
            for value in ("", 5, None, [], ["shard"], "ObjectRef(xyz)", TASK + "00", "x" * 2000)
        ],
        *[("executor", value) for value in ("Trainer", "ab", 7, "a" * 57)],
        *[("job_id", value) for value in (" ", 7, "x" * 2000)],
        ("native", 2),
        ("cpu_budget", 5),
        ("intervall", 1),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_names_its_field(field, value):
    with pytest.raises(ValueError, match=field):
        request_from_fields({field: value})


def test_the_longest_window_is_allowed_and_a_native_one_is_shorter():
    assert ProfileCluster(72_000, 0.05).max == 72_000
    with pytest.raises(ValueError, match="120 s with native"):
        ProfileCluster(2401, 0.05, native=True)


def test_requests_are_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        ProfileTask("shard").max = 1


def test_no_ray_connection_is_one_sentence(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    with pytest.raises(coordinator.ProfilerError) as refusal:
        coordinator.profile_cluster()
    assert str(refusal.value) == "rayflame needs a connection to Ray: call ray.init() first."
