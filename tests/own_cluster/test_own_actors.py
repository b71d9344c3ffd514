"""The profiler's actors take nothing from the job that happens to call first."""

import json
import os
import subprocess
import sys

import cachetools
import pytest
import ray

import coordinator
from rayflame_workers.protocol import NAMESPACE
from tests.support.clusters import local_cluster
from tests.support.faults import own_actors

FIRST_CALLER = """
import json, sys, ray, coordinator
ray.init(sys.argv[1], runtime_env=json.loads(sys.argv[2]))
coordinator.start(port=0)
"""
THEIRS = "raise SystemExit('this is the coordinator.py of a user')"


@pytest.fixture(scope="module")
def head_path(tmp_path_factory):
    """First on the path of the cluster's workers."""
    return tmp_path_factory.mktemp("head")


@pytest.fixture(scope="module")
def cluster(head_path):
    (head_path / "coordinator.py").write_text(THEIRS)
    with local_cluster(nodes=1, env={"PYTHONPATH": str(head_path)}) as cluster:
        del os.environ["PYTHONPATH"]
        yield cluster


@pytest.fixture(autouse=True)
def stopped(cluster):
    yield
    coordinator.stop()


def look_into(class_name):
    def look(_):
        return (
            dict(os.environ),
            [os.getcwd(), *sys.path],
            os.nice(0),
            set(ray.get_runtime_context().runtime_env),
        )

    (actor,) = own_actors(class_name)
    return ray.get(ray.get_actor(actor.name, NAMESPACE).__ray_call__.remote(look))


def call_first(cluster, folder, runtime_env):
    (folder / "first.py").write_text(FIRST_CALLER)
    command = [sys.executable, folder / "first.py", cluster.address, json.dumps(runtime_env)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_they_have_a_clean_env_and_path_and_the_nodes_priority(cluster, tmp_path):
    (tmp_path / "python").write_text(f'#!/bin/sh\nTHEIR_PYTHON=1 exec {sys.executable} "$@"')
    (tmp_path / "python").chmod(0o755)
    theirs = {
        "env_vars": {"THEIR_SECRET": "swordfish"},
        "working_dir": ".",
        "py_executable": str(tmp_path / "python"),
    }
    call_first(cluster, tmp_path, theirs)

    with coordinator.record():
        for name in ("Coordinator", "WebServer", "Agent"):
            environment, places, niceness, fields = look_into(name)
            assert [key for key in environment if key.startswith("THEIR_")] == []
            assert [each for each in places if "working_dir" in each or str(tmp_path) in each] == []
            assert (niceness, fields) == (os.nice(0), {"py_modules", "env_vars"})


def test_a_head_that_lacks_a_library_borrows_the_callers_but_not_its_variables(cluster, head_path, tmp_path):
    (head_path / "cachetools.py").write_text("raise ModuleNotFoundError('No module named cachetools')")
    call_first(
        cluster, tmp_path, {"py_modules": cachetools.__path__, "env_vars": {"THEIR_SECRET": "swordfish"}}
    )

    assert "THEIR_SECRET" not in look_into("Coordinator")[0]
