"""`rayflame run` with a script that starts its own cluster: the Serve example."""

import subprocess
import sys

import coordinator
from tests.support.clusters import ROOT, offline_process_environment
from tests.support.manual import assert_example


def test_a_script_that_starts_its_own_cluster(tmp_path):
    command = [sys.executable, "-m", "coordinator", "run", ROOT / "examples" / "serve_app.py"]
    with offline_process_environment() as environment:
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_example("serve.md", done.stderr)
    (saved,) = tmp_path.glob("*.rayflame")

    (blocked,) = [each for each in coordinator.load(saved).findings if each.kind == "blocked_event_loop"]
    assert (blocked.vertex, blocked.frame.split()[0]) == ("Ranker", "look_up_features")


KILLED = """
import glob, os, time, ray
from coordinator import load

ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
ref = ray.remote(lambda: time.sleep(600)).remote()
while not any(load(path).samples > 20 for path in glob.glob(os.environ["RAYFLAME_HISTORY"] + "/*.rayflame")):
    time.sleep(0.2)
os.killpg(0, 9)
"""


def test_a_script_that_is_killed_with_its_cluster_leaves_its_recording(tmp_path):
    (tmp_path / "job.py").write_text(KILLED)
    command = [sys.executable, "-m", "coordinator", "run", "-o", "job.rayflame", "job.py"]
    with offline_process_environment() as environment:
        environment["RAYFLAME_HISTORY"] = str(tmp_path / "history")
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, start_new_session=True
        )
    assert done.returncode == -9, done.stderr

    (kept,) = (tmp_path / "history").glob("*.rayflame")
    for profile in map(coordinator.load, (kept, tmp_path / "job.rayflame")):
        assert profile.samples > 20
        # The coordinator outlives the GCS by a moment, which may be enough for it to finish the profile.
        assert {"recording_cut", "no_records"} & {problem.cause for problem in profile.problems}
