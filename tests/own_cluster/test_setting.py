"""A cluster that was started with the setting. What that opens under Yama is checked by `benchmarks.qemu`."""

import subprocess
import sys

import pytest

from rayflame_workers.readers.permission import SETTING
from tests.support.clusters import local_cluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")

DRIVER = """
import subprocess, sys, threading, ray, coordinator

def has_hook():
    return "rayflame-hook" in [thread.name for thread in threading.enumerate()]

@ray.remote
def task():
    # Only the granting of the permission loads ctypes.
    child = subprocess.run([sys.executable, "-c", "import sys; sys.exit('ctypes' not in sys.modules)"])
    return has_hook(), child.returncode == 0

ray.init(sys.argv[1])
found = [*ray.get(task.remote()), has_hook()]
coordinator.start(port=0)
print("found", *found, has_hook())
"""


def test_it_reaches_a_worker_and_its_child_and_a_driver_once_that_calls_the_profiler():
    with local_cluster(nodes=1, env=dict([SETTING.split("=")]), connect=False) as cluster:
        done = subprocess.run([sys.executable, "-c", DRIVER, cluster.address], capture_output=True, text=True)
    assert "found True True False True" in done.stdout.splitlines(), done.stderr
