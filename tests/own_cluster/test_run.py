"""`rayflame run` with a script that starts its own cluster: the Serve example."""

import subprocess
import sys

import coordinator
from tests.support.clusters import ROOT, offline_process_environment


def test_a_script_that_starts_its_own_cluster(tmp_path):
    command = [sys.executable, "-m", "coordinator", "run", ROOT / "examples" / "serve_app.py"]
    with offline_process_environment() as environment:
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (saved,) = tmp_path.glob("*.rayflame")

    (blocked,) = [each for each in coordinator.load(saved).findings if each.kind == "blocked_event_loop"]
    assert (blocked.vertex, blocked.frame.split()[0]) == ("Ranker", "look_up_features")
