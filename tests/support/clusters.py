"""Real Ray clusters for tests and benchmarks, which never reach beyond this machine."""

import os
import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import ray
from ray.cluster_utils import Cluster

import coordinator
from coordinator.cli.demo.loopback import loopback_environment
from tests.support.jobs import wait_for

ROOT = Path(__file__).parents[2]
TOKEN = "0123456789abcdef" * 4
_INHERITED = ("RAY_ADDRESS", "RAY_AUTH_TOKEN_PATH", "RAYFLAME_HISTORY", "PYTHONPATH")
# Ray would start a worker per declared CPU, and most would never get a task.
_NO_SPARE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
FAST_DEATH = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 5000,
    "health_check_failure_threshold": 3,
}


@contextmanager
def offline_process_environment():
    """The environment for a process that starts Ray: a scratch home, a known token, and loopback only."""
    # A short path, since Ray's socket names must fit in 107 bytes.
    with tempfile.TemporaryDirectory(prefix="rf", dir="/tmp", ignore_cleanup_errors=True) as home:
        own = {name: value for name, value in os.environ.items() if name not in _INHERITED}
        token = {} if own.get("RAY_AUTH_MODE") == "disabled" else {"RAY_AUTH_TOKEN": TOKEN}
        yield own | token | _NO_SPARE_WORKERS | loopback_environment(Path(home)) | {"RAY_TMPDIR": home}


@contextmanager
def local_cluster(nodes=2, cpus=8, env=None, runtime_env=None, connect=True, **head_options):
    """Node `n` has the resource `node{n}`, and the head is node 0. The head has no dashboard unless asked."""
    with (
        offline_process_environment() as offline,
        mock.patch.dict(os.environ, offline | {"PYTHONPATH": str(ROOT)} | (env or {}), clear=True),
    ):
        is_open = os.environ.get("RAY_AUTH_MODE") == "disabled"
        cluster = Cluster(enable_token_auth=False) if is_open else Cluster()
        try:
            options = {
                "include_dashboard": False,
                "no_monitor": True,
                "_system_config": FAST_DEATH,
                **head_options,
            }
            add_node(cluster, "node0", cpus, **options)
            for number in range(1, nodes):
                add_node(cluster, f"node{number}", cpus)
            if connect:
                ray.init(cluster.address, runtime_env=runtime_env)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def add_node(cluster, resource, cpus=8, **options):
    return cluster.add_node(
        num_cpus=cpus,
        resources={resource: 100},
        object_store_memory=200 * 2**20,
        node_ip_address="127.0.0.1",
        **options,
    )


def on(node):
    """Options that place a task or an actor on a node of `local_cluster`."""
    return {"resources": {f"node{node}": 1}, "num_cpus": 0}


def stats():
    return coordinator.start()._call("stats")


def assert_nothing_pending():
    wait_for(lambda: stats()["active_rounds"] == 0, 30)
    assert stats()["pending_requests"] == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
