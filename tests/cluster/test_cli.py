"""The command, as a user runs it."""

import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

import coordinator
from coordinator.cli import main
from tests.cluster.test_main_job import start_shards
from tests.support.clusters import stats
from tests.support.jobs import wait_for

COMMAND = [sys.executable, "-m", "coordinator"]
INSTALLED = [sys.executable, "-c", "from rayflame_workers.launcher import main; main()"]


def rayflame(*words, **options):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, **options)


def in_process(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_from_a_laptop_with_the_http_address_alone(http, gate, tmp_path, monkeypatch):
    refs = start_shards(gate)
    monkeypatch.setenv("RAY_ADDRESS", http.base + "#profile=pasted")
    saved = tmp_path / "shard.rayflame"

    profiled = in_process("profile", str(refs[2]).upper(), "-d", "1s", "-i", "20 ms", "-o", saved, "--json")
    assert [each["task_id"] for each in json.loads(profiled.stdout)["vertices"]["shard"]["subtasks"]] == [
        refs[2].task_id().hex()
    ]
    assert coordinator.load(saved).interval == 0.02
    assert "shard" in in_process("list").stdout
    assert coordinator.load(saved).id in in_process("list", "--profiles").stdout
    assert "slow_path" in in_process("export", coordinator.load(saved).id[:8], "-f", "folded").stdout
    node_id = coordinator.load(saved).vertices["shard"].subtasks[0].attempts[0].node_id
    assert "slow_path" in in_process("dump", node_id[:10]).stdout
    doctor = in_process("doctor")
    assert (doctor.exit_code, doctor.stdout.count(": ok.")) == (0, 2)
    unknown = in_process("dump", "shrad")
    assert (unknown.exit_code, "'shard'" in unknown.stderr) == (3, True)
    refused = rayflame("list", env=os.environ | {"RAY_AUTH_TOKEN": "wrong"})
    assert (refused.returncode, "token" in refused.stderr, "Traceback" in refused.stderr) == (4, True, False)


def test_ctrl_c_gives_what_was_sampled_and_leaves_the_round_to_others(cluster, http, gate):
    start_shards(gate)
    profile_id, joins = http.start(task_id="shard", max=6000), stats()["joins"]
    words = ["profile", "shard", "--max", "6000", "--address", cluster.address, "--json"]
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, text=True) as process:
        wait_for(lambda: stats()["joins"] > joins)
        so_far = http.get(f"api/profiles/{profile_id}")["samples"]
        wait_for(lambda: http.get(f"api/profiles/{profile_id}")["samples"] > so_far + 200)
        process.send_signal(signal.SIGINT)
        printed = process.stdout.read()

    assert process.returncode == 130
    assert json.loads(printed)["vertices"]["shard"]["samples"] > so_far + 200
    assert http.get(f"api/profiles/{profile_id}")["state"] == "sampling"
    assert http.request("DELETE", f"api/profiles/{profile_id}?if_alone=1").json()["state"] == "done"


SCRIPT = """
import os, sys, time
assert "ray" not in sys.modules
import ray, coordinator

@ray.remote
def nap():
    time.sleep(0.6)
    import coordinator
    return os.environ["GREETING"] + coordinator.MARK

ray.init(runtime_env={"env_vars": {"GREETING": "hello"}})
print(ray.get(nap.remote()), coordinator.MARK, sys.argv[1:], __name__, flush=True)
"""


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        ("ray.shutdown(); sys.exit(7)", 7),
        ("1 / 0", 1),
        ("os.kill(os.getpid(), 15); time.sleep(60)", 15),
        ("os.kill(os.getpid(), 1); time.sleep(60)", -1),
        ("os.kill(os.getpid(), 9)", -9),
    ],
    ids=["exit", "exception", "terminated", "hung up", "killed"],
)
def test_run_records_an_unchanged_script_that_joins_a_cluster(cluster, tmp_path, ending, code):
    (tmp_path / "job.py").write_text(SCRIPT + ending)
    (tmp_path / "coordinator.py").write_text("MARK = '!'")
    # As under `ray job submit --working-dir`, the user's folder is first on the command's path too.
    environment = os.environ | {"RAY_ADDRESS": cluster.address, "PYTHONPATH": str(tmp_path)}
    command = [*INSTALLED, "run", "-o", "job.rayflame", "job.py"]
    done = subprocess.run(
        [*command, "-o", "a b"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert (done.returncode, done.stdout) == (code, "hello! ! ['-o', 'a b'] __main__\n"), done.stderr
    assert "rayflame: saved job.rayflame" in done.stderr and 'File "<string>"' not in done.stderr
    profile = coordinator.load(tmp_path / "job.rayflame")
    assert profile.vertices["nap"].samples > 10 and "recording_cut" not in str(profile.problems)
    roots = [child["name"] for child in profile.flame("(driver)")["children"] if child["kind"] == "user"]
    assert roots == ["<module> (job.py:1)"]
