"""Ray's memory monitor kills a task in the middle of a round."""

import time

import psutil
import pytest
import ray

import coordinator
from tests.support.clusters import FAST_DEATH, local_cluster
from tests.support.needs import missing

HEADROOM_BYTES = 2 * 2**30  # for the cluster itself, and then some


@ray.remote(max_retries=0)
def hoard():
    time.sleep(1)
    kept = []
    while len(kept) * 2**26 < 2 * HEADROOM_BYTES:
        kept.append(b"x" * 2**26)
        time.sleep(0.05)
    time.sleep(30)


def test_a_worker_out_of_memory_keeps_its_samples_and_has_its_cause():
    from ray._common.utils import get_system_memory
    from ray._private.utils import get_used_memory

    threshold = (get_used_memory() + HEADROOM_BYTES) / get_system_memory()
    if psutil.virtual_memory().available < 3 * HEADROOM_BYTES:
        missing("this test needs 6 GiB of free memory")
    config = FAST_DEATH | {"memory_usage_threshold": threshold, "memory_monitor_refresh_ms": 100}
    config["max_kill_memory_buffer_bytes"] = 2**26  # or Ray goes on to kill other workers
    with local_cluster(nodes=1, cpus=1, _system_config=config):
        coordinator.start(port=0)
        with coordinator.record() as recording, pytest.raises(ray.exceptions.OutOfMemoryError):
            ray.get(hoard.remote())

    (attempt,) = recording.profile.vertices["hoard"].subtasks[0].attempts
    assert (attempt.outcome, attempt.samples > 20) == ("out_of_memory", True)
    first = recording.profile.findings[0]
    assert (first.kind, first.vertex, "died_at" in first.figures) == ("memory_growth", "hoard", True)
    assert "was killed by Ray for lack of memory" in first.message
    [node] = recording.profile.nodes.values()
    assert node.usage[-1].kill_memory == pytest.approx(threshold * get_system_memory(), rel=0.01)
