"""Levels over time, such as a process's memory or a GPU's load, as they travel beside a batch's samples."""

from __future__ import annotations

from array import array
from typing import NamedTuple

# The kinds of gauge, with the unit of their values.
MEMORY = "memory"  # KiB that are private to one process
ENDED = "ended"  # one point, when an executor is found gone: its last KiB. The label is its worker id
OBJECTS = "objects"  # in object stores, that one executor owns
STORE = "store"  # MiB in the node's object store
SPILLED = "spilled"  # MiB that the node has spilled since it began
WORKERS = "workers"
GPU_BUSY = "gpu_busy"  # percent of the time in which a kernel ran
GPU_MEMORY = "gpu_memory"  # MiB
GPU_HELD = "gpu_held"  # percent of one device that Ray has given to one executor
UNIT_BYTES = {MEMORY: 2**10, STORE: 2**20, SPILLED: 2**20, GPU_MEMORY: 2**20}

# A point is five numbers: gauge, slot, and the lowest, highest and last value in that slot.
# A step is six: gauge, slot, stack, kind, the level at which it began, and its height. Both are in KiB.
POINT_WIDTH = 5
STEP_WIDTH = 6
NUMBER_TYPE = "i"
NO_STACK = -1

# The kinds of step.
KEPT = 0  # a rise that no fall in its batch took back. One of no height marks where a fall ended
CLOSE_KEPT = 1  # the same, seen in a close look, so that its stack is sure
ROSE = 2  # a rise between two ticks that were both in the stack's function, whether or not it stayed
CLOSE_ROSE = 3  # a rise that was seen in a close look, whether or not it stayed
WENT_ON = 4  # a rise that came just after a close look saw the stack: the step was not over yet


class Gauge(NamedTuple):
    """What is measured on a node."""

    kind: str
    pid: int = 0
    executor: int = 0  # the pid of the worker or driver that the process is, or descends from
    device: int = -1  # NVML's index
    label: str = ""  # the device's model, or what the executor is
    job_id: str = ""
    total: int = 0  # the most that it can reach, where that is known


def new_numbers(data: bytes = b"") -> array[int]:
    return array(NUMBER_TYPE, data)
