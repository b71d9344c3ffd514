import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.report import queries
from coordinator.request.errors import TargetNotFound
from rayflame_workers.protocol import NO_WAIT
from tests.support.profiles import NODE, batch, frame, profile, row, task, trace, track

PARSE, SCORE = trace("shard", "parse"), trace("shard", "score")
ROWS = st.lists(
    st.builds(
        row,
        st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map(lambda names: trace(*names)),
        st.integers(1, 9),
        st.sampled_from([0, 1]),
        st.integers(0, 10),
    ),
    min_size=1,
    max_size=8,
)
quick = settings(max_examples=30, derandomize=True, deadline=None)


def of(*subtasks, **options):
    return profile(batch(*(track(task(n, **options), *rows, user=2.0) for n, rows in enumerate(subtasks))))


def nodes(tree):
    found = [tree]
    for node in found:
        found += node["children"]
    return found


def changes(tree):
    return {node["name"]: round(node["change"], 6) for node in nodes(tree) if abs(node["change"]) > 1e-9}


def test_functions_count_recursion_once():
    made = of([row(trace("shard", "walk", "walk", "walk"), 6), row(trace("shard", "walk", "visit"), 4, 0)])
    assert [tuple(each) for each in made.functions()] == [
        ("walk (job.py:1)", "user", 6, 10, 0.3, 0.5),
        ("visit (job.py:1)", "user", 4, 4, 0.2, 0.2),
        ("shard (job.py:1)", "user", 0, 10, 0.0, 0.5),
    ]
    assert made.functions("shard", 0, "Off CPU")[0].name == "visit (job.py:1)"


@pytest.mark.parametrize("typed", ["parse (job.py:1)", "parse", " Parse "])
def test_spread_lists_every_subtask_with_the_most_first(typed):
    made = of([row(SCORE, 10)], [row(PARSE, 5), row(SCORE, 15)])
    assert [(each.subtask, each.samples, each.share) for each in made.spread(typed)] == [
        (1, 5, 0.25),
        (0, 0, 0),
    ]


def test_an_unknown_frame_is_answered_with_the_nearest():
    with pytest.raises(TargetNotFound, match="nearest names are 'parse"):
        of([row(PARSE)]).spread("prase (job.py:1)")


def test_rates_and_lengths_cancel():
    fast = of([(PARSE, 1, 0, 3000, 30_000_000, NO_WAIT), (SCORE, 1, 0, 100, 10_000_000, NO_WAIT)])
    assert changes(fast.diff(of([row(PARSE, 30), row(SCORE, 10)]))) == {}


def test_a_diff_keeps_what_went_and_pairs_what_moved():
    moved = trace(frame("shard", line=9), frame("score", line=20))
    tree = of([row(moved, 10)]).diff(of([row(PARSE, 75), row(SCORE, 25)]))
    assert changes(tree) == {"parse (job.py:1)": -0.75, "score (job.py:20)": 0.75}
    assert [(node["value"], node["baseline_value"]) for node in nodes(tree)[2:]] == [(0, 75), (10, 25)]


@pytest.mark.parametrize(("before", "after"), [((10, 20), (20, 30)), ((10, 20), (10, 25))])
def test_namesakes_pair_in_order(before, after):
    def lambdas(lines):
        return of([row(trace(frame("<lambda>", line=line)), n + 1) for n, line in enumerate(lines)])

    assert changes(lambdas(after).diff(lambdas(before))) == {}


def test_the_baseline_may_be_of_another_job():
    both = profile(batch(track(task(0), row(PARSE)), track(task(1, job="02000000"), row(SCORE))))
    assert changes(both.diff(of([row(SCORE)], job="03000000"), "shard@02000000")) == {}
    with pytest.raises(TargetNotFound, match="The baseline has no vertex 'shard'"):
        both.diff(of([row(SCORE)], vertex="other"), "shard@02000000")
    with pytest.raises(ValueError, match="baseline must be a profile"):
        both.diff("before.rayflame")


def test_a_subtask_against_the_rest():
    made = of([row(PARSE, 10)], [row(SCORE, 10)], [row(SCORE, 10), row(PARSE, 20)])
    assert changes(made.diff_subtask("shard", 0)) == {"parse (job.py:1)": 0.5, "score (job.py:1)": -0.5}


def test_deep_stacks_need_no_recursion_and_can_be_cut():
    deep = of([row(trace(*["walk"] * 3000))])
    assert len(nodes(deep.diff(deep))) == 3001
    assert len(nodes(json.loads(queries.diff(deep, None, "shard", 0)))) == 256


@quick
@given(ROWS, ROWS)
def test_a_diff_holds_both_sides_whole(ours, theirs):
    new, old = of(ours), of(theirs)
    tree = nodes(new.diff(old))
    for side, field in (new, "value"), (old, "baseline_value"):
        wanted = sorted((node["name"], node["value"]) for node in nodes(side.flame()))
        assert sorted((node["name"], node[field]) for node in tree if node[field]) == wanted
    assert sum(each.self_samples for each in new.functions()) == new.samples


@quick
@given(ROWS, st.integers(1, 9))
def test_the_parts_of_a_window_add_up_to_it(rows, slot):
    whole = of(rows)
    parts = whole.between(0, slot / 2), whole.between(slot / 2, math.inf)
    assert sum(part.samples for part in parts) == whole.samples
    assert sum(part.seconds for part in parts) == whole.seconds
    assert sum(each.usage.user for part in parts for each in part.vertices.values()) == pytest.approx(2)
    assert sum(each.idle for part in parts for each in part.nodes[NODE].usage) == pytest.approx(20)


def test_a_range_widens_to_buckets_and_starts_its_own_clock():
    whole = of([row(PARSE, 10, slot=0)], [row(SCORE, 10, slot=3), row(PARSE, 10, slot=4)])
    assert whole.findings
    part = whole.between(1.6, 1.9)
    assert (part.started - whole.started, part.seconds, part.nodes[NODE].rate) == (1.5, 0.5, 20)
    assert [subtask.index for subtask in part.vertices["shard"].subtasks] == [1]
    assert [each.frame for each in part.findings] == ["score (job.py:1)"]
    assert part.between(0, 0.5).samples == 10


@pytest.mark.parametrize("times", [(2, 1), (-1, 1), (5, 6), (math.nan, 1), ("0", 1), (0, True)])
def test_bad_ranges_are_refused(times):
    with pytest.raises(ValueError, match=r"start|end"):
        of([row(PARSE)]).between(*times)
