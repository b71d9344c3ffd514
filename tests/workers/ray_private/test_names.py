"""Ray's private names, against the installed Ray."""

import re
from pathlib import Path

import pytest
import ray

from rayflame_workers.ray_private import names

INSTALLED = Path(ray.__file__).parents[1]
FUNCTIONS = {*names.WRAPPERS, *names.TASK_CHORES, names.SERVE_LOOP, names.QUEUE_GET}


@pytest.mark.parametrize(("file", "function"), sorted(FUNCTIONS))
def test_each_function_is_in_its_file(file, function):
    source = (INSTALLED / file).read_text()
    assert function == "<module>" or re.search(rf"def {function}\(", source)


@pytest.mark.parametrize(
    ("folder", "text"),
    [
        ("dashboard/modules/job", f"class {names.JOB_SUPERVISOR}"),
        ("dashboard/modules/job", f'"{names.SUBMISSION_KEY}"'),
        ("dashboard/modules/job", f'"{names.INTERNAL_NAMESPACE}"'),
        ("serve/_private", "ServeReplica:"),
        ("data/_internal/execution", "MapWorker("),
        ("data/_internal/execution", f"def {names.DATA_TASK}("),
        ("train/v2", f"class {names.TRAIN_WORKER}"),
        ("train/v2", "TrainingThread("),
        ("train/v2", "ray-train-sys-"),
        ("tune/trainable", f"class {names.TUNE_TRIAL}"),
    ],
)
def test_each_library_has_its_name(folder, text):
    assert any(text in path.read_text() for path in (INSTALLED / "ray" / folder).rglob("*.py"))


def test_the_raylet_takes_the_preload_setting():
    program = (INSTALLED / "ray/core/src/ray/raylet" / names.RAYLET).read_bytes()
    assert names.PRELOAD_VARIABLE.removeprefix("RAY_").encode() in program
    assert f'"{names.RUNTIME_ENV_FOLDER}"' in (INSTALLED / "ray/_private/ray_constants.py").read_text()


def test_the_dashboards_processes_are_told_from_a_users_driver():
    from ray._private.ray_constants import AGENT_PROCESS_TYPE_DASHBOARD_AGENT as agent

    source = (INSTALLED / "ray/dashboard/subprocesses/module.py").read_text()
    assert 'f"ray-dashboard-{module_name}-{incarnation} (' in source
    untitled = f"python -u {INSTALLED}/ray/dashboard/agent.py --node-ip-address=127.0.0.1"
    commands = [agent, "ray-dashboard-JobHead-0 (python)", untitled, "python ray-dashboard-demo-1 job.py"]
    assert [bool(names.DASHBOARD_COMMAND.match(each)) for each in commands] == [True, True, True, False]


def test_the_daemons_folders_exist():
    assert [path for path in names.DAEMON_PATHS if not (INSTALLED / path.strip("/")).is_dir()] == []
