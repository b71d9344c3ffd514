"""The examples run as their first lines say, each on a cluster that it starts itself."""

import subprocess
import sys

import pytest

import coordinator
from tests.support.clusters import ROOT, offline_process_environment


def run(folder, *words):
    with offline_process_environment() as environment:
        done = subprocess.run(
            [sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr
    return done


def test_slow_shard(tmp_path):
    assert "remove_duplicates" in run(tmp_path, ROOT / "examples" / "slow_shard.py").stdout
    assert (tmp_path / "slow_shard.html").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("script", "vertex", "kind", "function"),
    [
        ("data_pipeline.py", "ReadRange->MapBatches(tokenize)->MapBatches(normalize)", "hotspot", "tokenize"),
        ("serve_app.py", "Ranker", "blocked_event_loop", "look_up_features"),
        ("training_loop.py", "train_loop", "straggler", "upload_logs"),
    ],
)
def test_library_example(tmp_path, script, vertex, kind, function):
    done = run(tmp_path, "-m", "coordinator", "run", ROOT / "examples" / script)
    (saved,) = tmp_path.glob("*.rayflame")

    found = {
        (each.vertex, each.kind, each.frame.split()[0])
        for each in coordinator.load(saved).findings
        if each.frame
    }
    assert (vertex, kind, function) in found, done.stderr
