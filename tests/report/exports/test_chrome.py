import json
from collections import defaultdict
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.report.exports import chrome
from rayflame_workers.protocol import IN_LOOP, ON_CPU
from tests.support.profiles import batch, call, profile, row, task, trace, track


def timed(*tracks, times):
    """`times` has a start and an end for each attempt, in seconds into the window."""
    made = profile(batch(*tracks))
    attempts = [a for vertex in made.vertices.values() for s in vertex.subtasks for a in s.attempts]
    for attempt, (started, ended) in zip(attempts, times, strict=True):
        attempt.started = made.started + started
        if ended is not None:
            attempt.ended, attempt.outcome = made.started + ended, "finished"
    return made


def lanes_of(source, category="attempt"):
    events = json.loads(chrome.render(source))["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    lanes = defaultdict(list)
    for event in events:
        if event.get("cat") == category:
            lanes[names[event["tid"]]].append(event)
    return lanes


def spans(events):
    return [(event["ts"] / 1e6, (event["ts"] + event["dur"]) / 1e6) for event in events]


def test_an_attempt_has_its_span_and_top_functions():
    rows = [row(trace("shard", "read"), 8, slot=2), row(trace("shard", "parse"), 2, slot=2)]
    rows += [row(trace("shard", "parse"), 10, slot=slot) for slot in (3, 4)]
    source = timed(track(task(0), *rows), times=[(1.125, 2.25)])
    (attempt,) = lanes_of(source)["#0 shard"]
    assert spans([attempt]) == [(1.125, 2.25)]
    assert attempt["args"]["top_functions"] == ["22 in parse (job.py:1)", "8 in read (job.py:1)"]
    expected = {"task_id": task(0).task_id, "attempt": 0, "outcome": "finished", "samples": 30}
    assert expected.items() <= attempt["args"].items()
    functions = lanes_of(source, "function")["#0 shard"]
    assert [event["name"] for event in functions] == ["read (job.py:1)", "parse (job.py:1)"]
    assert spans(functions) == [(1.125, 1.5), (1.5, 2.25)]


def test_a_long_attempt_is_cut_to_the_window():
    source = timed(track(task(0), row(trace("shard"))), times=[(-3600, None)])
    assert spans(lanes_of(source)["#0 shard"]) == [(0, 5)]


def test_samples_give_the_span_where_ray_has_no_usable_times():
    rows = [row(trace("step"), slot=2), row(trace("step"), slot=5)]
    wrong_clock = timed(track(call(0), *rows), times=[(-60, -58)])
    for source in (
        wrong_clock,
        profile(batch(track(call(0), *rows))),
        profile(batch(track(call(0, None), *rows))),
    ):
        (lane,) = lanes_of(source).values()
        assert spans(lane) == [(1, 3)]
        assert lane[0]["args"]["times"] == "estimated from samples"


def test_calls_overlap_only_where_they_can():
    def lanes(state=ON_CPU, tids=(7, 7)):
        calls = [track(call(0, n), row(trace("step"), state=state), tid=tid) for n, tid in enumerate(tids)]
        return [spans(lane) for lane in lanes_of(timed(*calls, times=[(0, 1.25), (1, 2)])).values()]

    assert lanes() == [[(0, 1), (1, 2)]]
    assert lanes(tids=(7, 8)) == lanes(state=ON_CPU | IN_LOOP) == [[(0, 1.25)], [(1, 2)]]


_CALL = st.tuples(
    st.floats(-1, 6), st.floats(0, 3), st.integers(1, 2), st.lists(st.integers(0, 10), min_size=1)
)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(_CALL, min_size=1, max_size=8))
def test_slices_always_nest_and_keep_the_total(calls):
    tracks = [
        track(call(0, number), *(row(trace(f"f{slot % 3}"), slot=slot) for slot in slots), tid=tid)
        for number, (_, _, tid, slots) in enumerate(calls)
    ]
    source = timed(*tracks, times=[(start, start + length) for start, length, *_ in calls])
    attempts, functions = lanes_of(source), lanes_of(source, "function")
    assert sum(event["args"]["samples"] for lane in attempts.values() for event in lane) == source.samples
    for name, lane in attempts.items():
        for level in (spans(lane), spans(functions[name])):
            assert all(0 <= begin < end for begin, end in level)
            assert all(earlier[1] <= later[0] for earlier, later in pairwise(level))
        for begin, end in spans(functions[name]):
            assert any(outer[0] <= begin and end <= outer[1] for outer in spans(lane))
