import pytest

from coordinator.head.flink.cache import FlinkCache, FlinkKey, Result
from tests.support.clock import Clock

VERTEX, SUBTASK = FlinkKey("j", "shard"), FlinkKey("j", "shard", 1)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def cache(clock):
    return FlinkCache(clock)


def complete(cache, clock, name, key, started=None):
    cache.started(name, key)
    cache.finished(name, Result(name, started or clock.now, clock.now, frozenset([0, 1])))


def test_an_old_result_is_served_while_the_next_round_runs(cache, clock):
    assert cache.needs_round(VERTEX)
    complete(cache, clock, "first", VERTEX)
    clock.now += 60
    assert not cache.needs_round(VERTEX)
    clock.now += 1
    assert cache.needs_round(VERTEX)
    cache.started("second", VERTEX)
    assert not cache.needs_round(VERTEX) and cache.read(VERTEX).profile_id == "first"


def test_only_unread_results_leave(cache, clock):
    complete(cache, clock, "first", VERTEX)
    for _ in range(3):
        clock.now += 599
        assert cache.read(VERTEX)
    clock.now += 601
    assert cache.read(VERTEX) is None


def test_a_vertex_round_answers_its_subtasks_but_not_the_other_way(cache, clock):
    complete(cache, clock, "alone", SUBTASK)
    assert cache.read(VERTEX) is None and cache.needs_round(VERTEX)
    cache.started("whole", VERTEX)
    assert not cache.needs_round(FlinkKey("j", "shard", 0))
    clock.now += 1
    complete(cache, clock, "whole", VERTEX)
    assert cache.read(SUBTASK).profile_id == "whole"
    assert cache.read(FlinkKey("j", "shard", 7)) is None


def test_the_newer_round_wins_whichever_ends_last(cache, clock):
    complete(cache, clock, "newer", SUBTASK)
    complete(cache, clock, "older", VERTEX, started=clock.now - 10)
    complete(cache, clock, "oldest", VERTEX, started=clock.now - 20)
    assert (cache.read(SUBTASK).profile_id, cache.read(VERTEX).profile_id) == ("newer", "older")


def test_a_failed_round_frees_its_key(cache):
    cache.started("failed", VERTEX)
    cache.finished("failed", None)
    assert cache.needs_round(VERTEX)
