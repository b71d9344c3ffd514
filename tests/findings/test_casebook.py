"""Profiles that `python -m benchmarks.casebook --save` has written keep their answers."""

from pathlib import Path

import pytest

import coordinator
from benchmarks.casebook.case import all_cases

SAVED = sorted(Path(__file__).with_name("casebook").glob("*.rayflame"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_the_first_finding_is_the_planted_cause(path):
    assert all_cases()[path.stem].mistake(coordinator.load(path)) == ""
