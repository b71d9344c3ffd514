"""The watch's store: thinning, caps, crashes, and the released format."""

import asyncio
import math
import random
import shutil
import sqlite3
from pathlib import Path
from unittest import mock

import pytest

from coordinator.findings import find
from coordinator.head.history.database import NAME, VERSION, Database, StoreError
from coordinator.head.history.folder import History
from coordinator.head.history.look_back import look_back
from coordinator.head.history.store import Store, decoded
from coordinator.head.history.thinning import LEVELS
from coordinator.head.rounds.numbering import Numbering
from coordinator.head.watch.keeper import Keeper
from tests.support.stretches import START, sealed, totals

DAY = 86400
SAMPLES = Path(__file__).parents[1] / "samples"


def store_in(folder, max_bytes=math.inf, max_seconds=math.inf):
    return Store(Database(folder), "cluster", max_bytes, max_seconds)


def everything(store):
    return list(decoded(store.read(START - DAY, START + 100 * DAY).stored))


def thin(store, now):
    while store.thin(now):
        pass


@pytest.mark.parametrize("seed", range(3))
def test_thinning_keeps_every_total_in_its_time_bucket(tmp_path, seed):
    rng, store = random.Random(seed), store_in(tmp_path)
    runs = sorted(rng.sample(range(0, 8000, 30), 3))
    stretches = list(sealed(seed, [run + 1.5 + 2 * step for run in runs for step in range(12)]))
    store.add(stretches)
    sizes = [sum(each.rows for each in everything(store))]
    for level in LEVELS[1:]:
        thin(store, START + rng.uniform(0, 8000) + level.age)  # a part of it
        assert totals(everything(store)) == totals(stretches)
        thin(store, START + 8100 + level.age + level.seconds)
        kept = everything(store)
        coarsest = max(each.bucket_seconds for each in kept)
        assert coarsest >= level.bucket_seconds and totals(kept, coarsest) == totals(stretches, coarsest)
        sizes.append(sum(each.rows for each in kept))
    assert sizes == sorted(sizes, reverse=True) and sizes[-1] < sizes[1] < sizes[0]


def test_ranges_of_thinned_time_add_up_to_the_whole(tmp_path):
    store = store_in(tmp_path)
    store.add(sealed(0, range(0, 80, 2)))

    def samples(since, until):
        return look_back(store, START + since, START + until, None, Numbering()).samples

    before = [samples(0, 30), samples(30, 80)]
    thin(store, START + 1000)
    assert [samples(0, 30), samples(30, 80), samples(0, 80)] == [*before, sum(before)]
    widened = look_back(store, START + 33, START + 41, None, Numbering())
    assert (widened.started - START, widened.bucket_seconds, widened.samples) == (30, 10, samples(30, 50))


def test_a_crash_at_any_moment_leaves_all_that_was_stored_and_nothing_twice(tmp_path):
    """Before each statement, the files are copied as a kill would leave them."""
    store, stretches = store_in(tmp_path / "live"), list(sealed(0, [0, 2, 30, 32]))
    real_open, stored, crashes = Database._open, [], []

    def crash(_):
        crashes.append((shutil.copytree(tmp_path / "live", tmp_path / str(len(crashes))), len(stored)))

    def open_traced(database, path):
        link = real_open(database, path)
        link.execute("PRAGMA cache_size = 1")  # so that half-made changes reach the file
        link.set_trace_callback(crash)
        return link

    with mock.patch.object(Database, "_open", open_traced):
        for stretch in stretches:
            store.add([stretch])
            stored.append(stretch)
        thin(store, START + 200)
        thin(store, START + 1000)
    assert any((folder / f"{NAME}-journal").exists() for folder, _ in crashes)
    expected = [totals(stretches[:count]) for count in range(len(stretches) + 1)]
    for folder, count in crashes:
        assert totals(everything(store_in(folder))) == expected[count]


def test_the_oldest_go_first_to_keep_the_caps(tmp_path):
    store = store_in(tmp_path, max_bytes=50_000)
    store.add(sealed(0, range(0, 80, 2)))
    assert store.is_too_large
    store.prune(START + 80)
    oldest, newest = store.extent()
    assert store.database.size <= 50_000 and START < oldest < START + 70 and newest == START + 80
    store_in(tmp_path, max_seconds=5).prune(START + 80)
    assert store.extent() == (START + 74, START + 80)


def test_the_store_counts_toward_the_historys_size(tmp_path):
    store_in(tmp_path).add(sealed(0, [0]))
    history = History(tmp_path, Database(tmp_path).size + 150, math.inf)
    for name in "ab":
        history.store(name * 16, bytes(100))
    assert len(history.ids()) == 1


def test_a_newer_store_is_refused_and_left_alone(tmp_path):
    store = store_in(tmp_path)
    store.add(sealed(0, [0]))
    link = sqlite3.connect(store.database.path)
    link.execute(f"PRAGMA user_version = {VERSION + 1}")
    link.close()
    before = store.database.path.read_bytes()
    for use in (store.extent, lambda: store.add(sealed(0, [2])), lambda: store.prune(START + 1000 * DAY)):
        with pytest.raises(StoreError, match="from a newer rayflame"):
            use()
    assert store.database.path.read_bytes() == before


def test_every_format_version_has_a_sample():
    assert {path.stem for path in SAMPLES.glob("*.sqlite")} == {f"v{n}" for n in range(1, VERSION + 1)}


def test_the_sample_of_version_1_opens_whole(tmp_path):
    shutil.copy(SAMPLES / "v1.sqlite", tmp_path / NAME)
    store = store_in(tmp_path)
    span = store.extent()
    past = look_back(store, *span, None, Numbering())

    assert (past.samples, len(store.outlines(*span)), len(past.gauges.gauges)) == (8105, 44, 47)
    kinds = ["died", "deadlock", "unschedulable", "memory_growth", "gpu_idle"]
    assert [finding.kind for finding in find(past)[:5]] == kinds
    assert not [each for each in find(past) if "workers" in each.figures]  # five jobs start in it
    incidents = asyncio.run(Keeper(store, history=None, epoch=None).incidents(*span))
    assert [each.kind for each in incidents] == ["worker_lost", "deadlock", "unschedulable"]
