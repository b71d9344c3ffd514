import json

import pytest

from coordinator.report import queries
from tests.support.profiles import batch, profile, row, task, trace, track


def version(grown):
    rare = (row(trace("main", f"rare_{n}", "leaf")) for n in range(9))
    return profile(
        batch(track(task(0), row(trace("main", "hot"), 900), row(trace("main", "grown"), grown), *rare))
    )


def under_main(tree):
    return {child["name"].partition(" (")[0]: child["value"] for child in tree["children"][0]["children"]}


@pytest.mark.parametrize("typed", [0.01, "0.01", " 1% "])
def test_small_siblings_become_one_mark_with_their_sum(typed):
    tree = version(1).flame(min_share=typed)
    assert (tree["value"], under_main(tree)) == (910, {"hot": 900, "[small frames]": 10})
    assert json.loads(queries.tree(version(1), min_share=0.01)) == tree


def test_a_difference_keeps_what_is_large_on_either_side():
    tree = json.loads(queries.diff(version(1), version(500), min_share=0.01))
    assert under_main(tree) == {"hot": 900, "grown": 1, "[small frames]": 9}


@pytest.mark.parametrize("typed", [1, -0.1, "5", "nan", "some", True, None])
def test_what_is_no_share_is_refused(typed):
    with pytest.raises(ValueError, match="min_share must be a share"):
        version(1).flame(min_share=typed)
