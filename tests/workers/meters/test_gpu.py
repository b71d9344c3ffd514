"""The GPU meter, through NVIDIA's bindings, against a stand-in for the library."""

import json
import os
import subprocess
import sys

import pytest

from rayflame_workers.meters.gpu import Device, GpuMeter
from rayflame_workers.ray_private.stock import Monitor, monitor_of
from tests.support.gpus import LOST, NOT_SUPPORTED, stand_in

# In a process of its own, since the loader reads its path only once.
PROGRAM = """
import json, os
from rayflame_workers.meters.gpu import GpuMeter
def read(folder):
    os.environ["STAND_IN_GPUS"] = folder
    meter = GpuMeter(None)
    meter.open()
    return [(gauge.kind, gauge.device, value, gauge.total) for gauge, value in meter.read().items()]
devices = os.environ["STAND_IN_GPUS"]
print(json.dumps([read("/no/driver"), read(devices), "libcuda" in open("/proc/self/maps").read()]))
"""


def test_what_a_device_cannot_tell_is_left_out_and_nothing_fails(tmp_path):
    environment = os.environ | stand_in(tmp_path, 73, NOT_SUPPORTED, LOST, 0)
    answer = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, check=True)
    without_driver, values, has_cuda = json.loads(answer.stdout)
    assert (without_driver, has_cuda) == ([], False)
    assert values == [
        ["gpu_busy", 0, 73, 100],
        ["gpu_memory", 0, 2048, 16384],
        ["gpu_memory", 1, 2048, 16384],
        ["gpu_busy", 3, 0, 100],
        ["gpu_memory", 3, 2048, 16384],
    ]


@pytest.mark.parametrize(
    ("visible", "devices"),
    [
        (None, [0, 1, 2]),
        (["2", " 0"], [2, 0, None]),
        (["GPU-bb", "MIG-bbb", "7"], [1, None, None]),
        ([], [None] * 3),
    ],
)
def test_rays_places_are_those_of_the_raylets_visible_devices(visible, devices):
    meter = GpuMeter(visible)
    meter.devices = [Device(index, None, "T1", f"GPU-{letter * 8}") for index, letter in enumerate("abc")]
    assert [meter.device_at(place) for place in range(3)] == devices


@pytest.mark.parametrize(
    ("config", "environment", "limit"),
    [
        ("", {}, 950),
        ("", {"RAY_memory_usage_threshold": "0.8"}, 800),
        ('{"memory_usage_threshold": 0.5}', {"RAY_memory_usage_threshold": "0.8"}, 500),
        ('{"min_memory_free_bytes": 10}', {}, 990),
        ("", {"RAY_memory_monitor_refresh_ms": "0"}, 0),
        ("", {"RAY_memory_usage_threshold": "high"}, 0),
    ],
)
def test_the_limit_of_rays_monitor(config, environment, limit):
    assert monitor_of(config, environment).kills_at(1000) == limit
    assert Monitor().kills_at(1000) == 0
