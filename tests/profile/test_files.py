"""The file format and the history folder."""

import os
import random
import zlib
from pathlib import Path

import msgpack
import pytest

import coordinator
from coordinator.head.history.folder import History
from coordinator.profile import file_format
from tests.profile.test_merge import random_batches
from tests.support.clock import Clock
from tests.support.profiles import profile

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def encoded():
    return file_format.encode(profile(*random_batches(0, 3)))


def load_bytes(folder, data):
    (folder / "p.rayflame").write_bytes(data)
    return coordinator.load(folder / "p.rayflame")


def test_saving_loses_nothing(tmp_path):
    saved = profile(*random_batches(0, 3))
    saved.save(tmp_path / "p.rayflame")
    loaded = coordinator.load(tmp_path / "p.rayflame")
    assert (loaded.vertices, loaded.nodes, loaded.flame()) == (saved.vertices, saved.nodes, saved.flame())
    assert [(list(each), each.usage) for each in loaded.tracks] == [
        (list(each), each.usage) for each in saved.tracks
    ]


def test_every_format_version_has_a_sample():
    assert {path.name for path in SAMPLES.glob("*.rayflame")} == {
        f"v{n}.rayflame" for n in range(1, file_format.VERSION + 1)
    }


def test_the_sample_of_version_1_opens_whole():
    sample = coordinator.load(SAMPLES / "v1.rayflame")

    assert (sample.id, sample.samples, sample.between(0, 2).samples) == ("0d817432977673de", 1983, 682)
    assert [sample.vertices[name].samples for name in ("Trainer.train", "Api.handle", "flaky")] == [
        596,
        113,
        45,
    ]
    views = ("on_cpu", "off_cpu", "gil", "awaiting")
    assert [sample.flame(view=view)["value"] for view in views] == [69, 1914, 65, 346]
    assert sample.flame("Api.handle")["children"][0]["name"] == "Api.handle (train.py:69)"
    assert sample.vertices["Trainer.train"].subtasks[2].label == "Trainer(rank=2)"
    assert sample.vertices["Api.handle"].usage.waiting == 5.670388
    crashed, finished = sample.vertices["flaky"].subtasks[0].attempts
    assert (crashed.outcome, crashed.diagnostics["exit_type"], finished.number) == (
        "crashed",
        "SYSTEM_ERROR",
        1,
    )
    assert [(node.effort.ticks, len(node.usage)) for node in sample.nodes.values()] == [(142, 4), (136, 4)]
    assert [problem.cause for problem in sample.problems] == ["crashed"]
    assert [finding.kind for finding in sample.findings[:2]] == ["blocked_event_loop", "straggler"]


def test_the_sample_of_version_2_opens_whole():
    sample = coordinator.load(SAMPLES / "v2.rayflame")

    assert (sample.id, sample.samples) == ("a77f5ab9612d3b48", 2897)
    views = ("on_cpu", "off_cpu", "gil", "critical", "memory")
    assert [sample.flame(view=view)["value"] for view in views] == [184, 2713, 150, 7000, 125063168]
    assert sample.vertices["Explorer.play"].subtasks[2].memory.peak == 203878400
    assert (sample.pending[0].name, sample.pending[0].reason) == ("tokenize", "no_node")
    kinds = ["died", "deadlock", "unschedulable", "memory_growth", "gpu_idle"]
    assert [finding.kind for finding in sample.findings[:5]] == kinds


def test_truncated_foreign_and_newer_files_say_which(tmp_path, encoded):
    newer = msgpack.packb(["rayflame", file_format.VERSION + 1, {}, b""])
    cases = [(encoded[:size], "truncated") for size in (0, 5, 11, 40, len(encoded) // 2, len(encoded) - 1)]
    for data, word in [*cases, (b'{"a": 1}', "not a rayflame profile"), (newer, "newer rayflame")]:
        with pytest.raises(coordinator.ProfilerError, match=word):
            load_bytes(tmp_path, data)
    with pytest.raises(coordinator.ProfilerError, match="No such file"):
        coordinator.load(tmp_path / "absent")


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, encoded, monkeypatch):
    monkeypatch.setattr(file_format, "MAX_UNPACKED_BYTES", 2**20)
    name, version, summary, _ = msgpack.unpackb(encoded)
    with pytest.raises(coordinator.ProfilerError, match="more than 1 MiB"):
        load_bytes(tmp_path, msgpack.packb([name, version, summary, zlib.compress(bytes(2**21))]))


def test_a_damaged_file_loads_whole_or_is_refused(tmp_path, encoded):
    rng, whole, refused = random.Random(0), load_bytes(tmp_path, encoded).flame(), 0
    for _ in range(300):
        data = bytearray(encoded)
        data[rng.randrange(rng.choice([150, len(data)]))] = rng.randrange(256)
        try:
            assert load_bytes(tmp_path, data).flame() == whole
        except coordinator.ProfilerError:
            refused += 1
    assert refused > 150


def test_the_history_is_capped_by_size_and_age_and_leaves_other_files(tmp_path, encoded):
    clock = Clock(1_000_000)
    history = History(tmp_path, 2.5 * len(encoded), 100, clock)
    (tmp_path / "mine.rayflame").write_bytes(encoded)
    os.utime(tmp_path / "mine.rayflame", (0, 0))
    for number in range(3):
        history.store(f"{number:016x}", encoded)
        os.utime(tmp_path / f"{number:016x}.rayflame", (clock.now + number,) * 2)

    assert history.ids() == [f"{2:016x}", f"{1:016x}"]
    clock.now += 101.5
    history.prune()
    assert sorted(path.stem for path in tmp_path.iterdir()) == [f"{2:016x}", "mine"]


def test_a_bad_file_in_the_history_does_not_hide_the_others(tmp_path, encoded):
    history = History(tmp_path, 2**30, 1e12)
    for name, data in {"a": encoded, "b": encoded[:20], "c": b"hello", "d": encoded[:-9]}.items():
        history.store(name * 16, data)
    found = {status["id"][0]: status.get("message", status["state"]) for status in history.statuses()}

    assert found["a"] == "done"
    assert "truncated" in found["b"] and "not a rayflame profile" in found["c"] and "truncated" in found["d"]


def test_an_id_cannot_pick_a_path(tmp_path, encoded):
    (tmp_path / "secret.rayflame").write_bytes(encoded)
    with pytest.raises(coordinator.TargetNotFound):
        History(tmp_path / "history", 1, 1).load("../secret")
