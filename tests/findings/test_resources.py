"""The GIL, event loops, cores and hotspots, each with the healthy cases that resemble it."""

import pytest

from rayflame_workers.protocol import AWAITING, HOLDS_GIL, IN_LOOP, ON_CPU, WANTS_GIL
from tests.findings.jobs import RAY_GET
from tests.support.profiles import NODE, batch, call, frame, node_usage, profile, row, task, trace, track

PYTHON = ON_CPU | HOLDS_GIL
COMPUTING = PYTHON | IN_LOOP
POD = {"cpu_limit": 2.0, "group_cpu": 6.0, "quota_periods": 50}
PARSE, CRUNCH = trace("step", "parse"), trace("step", "crunch")


def found(kind, *tracks, **fields):
    return [each for each in profile(batch(*tracks, **fields)).findings if each.kind == kind]


def throughout(stack, state, count=10):
    return [row(stack, count, state, slot) for slot in range(10)]


def fighting(actor):
    rows = row(PARSE, 33, PYTHON), row(PARSE, 67, WANTS_GIL)
    return [track(call(actor, number), *rows, tid=number + 1) for number in range(3)]


def test_gil_contention_names_the_holder_and_not_the_busiest():
    burner = track(call(0, 9, "Trainer.multiply"), row(trace("multiply"), 100, ON_CPU), tid=9)
    [finding] = found("gil_contention", burner, *fighting(0))
    assert (finding.vertex, finding.subtask, finding.frame) == ("Trainer.step", 0, "parse (job.py:1)")
    assert finding.figures == {
        "seconds": 10.05,
        "threads": 3,
        "share": 1.0,
        "subtasks": 1,
        "saved_seconds": 0.375,
    }


def test_the_holder_may_be_in_another_vertex_than_its_victims():
    holder = track(call(0, 0, "Trainer.hog"), row(trace("hog"), 100, PYTHON), tid=1)
    [finding] = found("gil_contention", holder, track(call(0, 1), row(PARSE, 90, WANTS_GIL), tid=2))
    assert (finding.vertex, finding.frame) == ("Trainer.hog", "hog (job.py:1)")


def test_a_heartbeat_beside_busy_code_is_no_contention():
    beat = track(call(0), row(trace("beat"), 30, WANTS_GIL), row(trace("beat"), 70, 0), tid=2, role="thread")
    assert not found("gil_contention", track(call(0), row(PARSE, 100, PYTHON)), beat)


def test_one_fault_in_many_actors_is_one_finding():
    [finding] = found("gil_contention", *(each for actor in range(50) for each in fighting(actor)))
    assert finding.figures["subtasks"] == 50
    assert "So too: 49 more subtasks." in finding.message


def test_a_sleeping_call_on_the_loop_is_named():
    fetch = trace("step", (frame("fetch"), 7), frame("get", "requests/api.py", kind="library"))
    [finding] = found("blocked_event_loop", track(call(0), row(fetch, 40, IN_LOOP)))
    assert (finding.frame, finding.line) == ("fetch (job.py:1)", 7)
    assert "`fetch` > `get` at job.py:7 blocks the event loop for 2.0 s, 40% of the window" in finding.message


def waiting_call():
    return track(call(0, 99), *throughout(trace("listen"), AWAITING), tid=0)


PLAIN = trace(frame("sync_to_async.<locals>.wrapper", "ray/_private/async_compat.py", kind="ray"), "crunch")
LONG_STEPS = {
    "while others wait": [track(call(0), *throughout(CRUNCH, COMPUTING)), waiting_call()],
    "in a plain method": [track(call(0), *throughout(PLAIN, COMPUTING))],
    "in a replica": [track(call(0, None, "Model", kind="serve"), *throughout(CRUNCH, COMPUTING))],
}
HEALTHY_LOOPS = {
    "awaiting": [waiting_call()],
    "in a thread": [track(call(0), *throughout(CRUNCH, 0), role="thread"), waiting_call()],
    "short calls": [
        *(track(call(0, number), row(CRUNCH, 1, COMPUTING, number // 10)) for number in range(99)),
        waiting_call(),
    ],
    "taking turns": [
        each
        for number in range(2)
        for each in (
            track(call(0, number), *throughout(CRUNCH, COMPUTING, 5)),
            track(call(0, number), *throughout(trace("step"), AWAITING, 5), tid=0),
        )
    ],
    "alone": [track(call(0), *throughout(CRUNCH, COMPUTING))],
    "seen to yield": [
        track(call(0), *throughout(CRUNCH, COMPUTING)),
        track(call(0), row(trace("step"), 1, AWAITING, 4), tid=0),
        waiting_call(),
    ],
    "a replica with short requests": [
        track(call(0, None, "Model", kind="serve"), *throughout(CRUNCH, COMPUTING, 6))
    ],
}


@pytest.mark.parametrize("tracks", LONG_STEPS.values(), ids=LONG_STEPS)
def test_long_computation_on_the_loop_is_named(tracks):
    [finding] = found("blocked_event_loop", *tracks)
    assert finding.frame == "crunch (job.py:1)"


@pytest.mark.parametrize("tracks", HEALTHY_LOOPS.values(), ids=HEALTHY_LOOPS)
def test_healthy_loops_are_left_alone(tracks):
    assert not found("blocked_event_loop", *tracks)


@pytest.mark.parametrize(
    ("machine", "remedy"),
    [
        ({"user": 10, "idle": 0}, "Run less at once"),
        ({"user": 10, "idle": 30}, "quota"),
        ({"user": 40, "idle": 0}, "outside this profile"),
        ({"user": 40, "idle": 0, **POD, "throttled_periods": 45}, "quota of 2 of the machine's 4 cores"),
        ({"user": 40, "idle": 0, **POD, "group_cpu": 9.9}, "limited to 2 of the machine's 4 cores"),
        ({"user": 40, "idle": 0, **POD, "throttled_periods": 1}, "outside this profile"),
        ({"user": 10, "steal": 10, "idle": 0}, "its host took 50%"),
    ],
)
def test_a_starved_node_is_named_with_the_likely_cause(machine, remedy):
    tracks = [track(task(number), row(PARSE, 100), user=1.25, queued=3.75) for number in range(8)]
    [finding] = found("cpu_starved", *tracks, usage=node_usage(**machine))
    assert (finding.node_id, finding.vertex, finding.subtask) == (NODE, "shard", None)
    assert NODE[:8] in finding.message and remedy in finding.message
    assert finding.figures["share"] == 0.75


def test_a_little_queueing_on_many_cores_is_no_starvation():
    assert not found(
        "cpu_starved", *(track(task(n), row(PARSE, 100), user=4.5, queued=0.5) for n in range(64))
    )


def test_a_hotspot_is_the_users_line_even_inside_a_library():
    dot = trace("shard", (frame("score"), 9), frame("dot", "numpy/core.py", kind="library"))
    rows = row(dot, 50), row(trace("shard", (frame("score"), 8)), 10), row(trace("shard", "fetch"), 40, 0)
    [finding] = found("hotspot", track(task(0), *rows))
    assert (finding.frame, finding.line, finding.subtask) == ("score (job.py:1)", 9, None)
    assert finding.message == (
        "shard spends 60% of its time (3.0 s) in `score`, running. The top line is job.py:9 (50%),"
        " which calls `dot`. Next: `fetch` at job.py:2 (40%)."
    )


def test_a_comprehension_is_part_of_its_function():
    [finding] = found("hotspot", track(task(0), row(trace("shard", "shard.<locals>.<listcomp>"), 100)))
    assert finding.frame == "shard (job.py:1)"


def test_waiting_and_rays_own_code_are_no_hotspots():
    assert not found(
        "hotspot",
        track(task(0), row(trace("shard", RAY_GET), 100, 0)),
        track(call(0, None, "(driver)", kind="driver"), row(trace("<module>"), 100, 0)),
        track(call(1, 0, "Controller.run"), row(trace(frame("run", "ray/serve/x.py", kind="ray")), 100)),
        track(
            call(2, 0, "Stats.__init__"), row(trace(frame("<module>", "pandas/io.py", kind="library")), 100)
        ),
    )


def test_the_list_stays_short_and_in_order_of_importance():
    tracks = [track(task(n, f"stage{n}"), row(PARSE, 100), user=1, queued=4) for n in range(200, 400)]
    kinds = [each.kind for each in profile(batch(*tracks, *fighting(0))).findings]
    assert kinds == ["gil_contention", "cpu_starved", *["hotspot"] * 10]


def test_a_library_that_ray_calls_for_its_own_chores_is_no_hotspot():
    chore = frame("Worker.deserialize_objects", "ray/_private/worker.py", kind="ray")
    library = frame("unpackb", "msgpack/__init__.py", kind="library")
    assert not found("hotspot", track(task(0), row(trace(chore, library), 100)))


def test_a_call_is_named_for_the_function_and_not_for_its_decorator():
    wrapper, report = (frame(name, "ray/train/api.py", kind="ray") for name in ("a.<locals>.b", "report"))
    [finding] = found("hotspot", track(task(0), row(trace("loop", wrapper, report), 100)))
    assert "which calls `report`" in finding.message


def test_a_burst_that_fills_the_machine_is_not_blamed_on_a_quota():
    starved = track(task(0), row(PARSE, 100), user=2, queued=8)
    burst = batch(starved, usage=node_usage(2, 2, user=8, idle=0), final=False)
    findings = profile(burst, batch(usage=node_usage(5, 3), sequence=1)).findings
    [message] = [each.message for each in findings if each.kind == "cpu_starved"]
    assert "full for part of the window" in message
