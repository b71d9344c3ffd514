"""The examples run as their first lines say, and print what the manual quotes."""

import os
import subprocess
import sys

import pytest

import coordinator
from tests.support.clusters import ROOT
from tests.support.manual import assert_example
from tests.support.trees import function_of, samples_in


@pytest.fixture
def run(cluster, tmp_path):
    def run(*words):
        environment = os.environ | {"RAY_ADDRESS": cluster.address}
        done = subprocess.run(
            [sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_slow_shard(run, tmp_path):
    assert "remove_duplicates" in run(ROOT / "examples" / "slow_shard.py").stdout
    assert (tmp_path / "slow_shard.html").stat().st_size > 10_000


def record(run, folder, script, page):
    assert_example(page, run("-m", "coordinator", "run", ROOT / "examples" / script).stderr)
    (saved,) = folder.glob("*.rayflame")
    return coordinator.load(saved)


def test_data_has_a_vertex_per_operator_with_fused_functions_apart(run, tmp_path):
    profile = record(run, tmp_path, "data_pipeline.py", "data.md")

    fused, pool = "ReadRange->MapBatches(tokenize)->MapBatches(normalize)", "MapBatches(Model)"
    assert {name for name, vertex in profile.vertices.items() if vertex.kind == "data"} >= {fused, pool}
    roots = {function_of(child): child for child in profile.flame(fused)["children"]}
    assert roots["tokenize"]["value"] > 20 and roots["normalize"]["value"] > 20
    assert samples_in(roots["tokenize"], "normalize") == samples_in(roots["normalize"], "tokenize") == 0
    assert len(profile.vertices[fused].subtasks) == 4
    assert len(profile.vertices[pool].subtasks) == 2
    own = [child for child in profile.flame(pool)["children"] if child["kind"] == "user"]
    assert [function_of(child) for child in own] == ["__call__"] and own[0]["value"] > 20


def test_the_training_loop_has_its_slow_rank_named(run, tmp_path):
    profile = record(run, tmp_path, "training_loop.py", "train.md")

    finding = profile.findings[0]
    assert (finding.vertex, finding.kind) == ("train_loop", "straggler"), str(profile)
    assert finding.message.startswith("rank 2 ") and finding.frame.startswith("upload_logs ")
