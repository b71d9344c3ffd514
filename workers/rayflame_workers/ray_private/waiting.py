"""The functions in which Ray waits, and what an `ObjectRef` says about the task that makes its object."""

from __future__ import annotations

import inspect

import ray
from ray._private import worker

from rayflame_workers.cpython import ProcessReader, Shape, Unsupported
from rayflame_workers.ray_private.core_layout import ID_BYTES
from rayflame_workers.ray_private.names import API_FILE

GET, WAIT = (API_FILE, "get_objects"), (API_FILE, "wait")
ENDLESS_WAIT_SECONDS = 10**6  # what `ray.wait` makes of no timeout
GENERATOR_REFERENCE = "_generator_ref"
FUTURE_REFERENCE = "object_ref"  # of what `ObjectRef.future` returns
CORE_MODULE = "ray._raylet"  # has the outermost coroutine of an async actor's call
SERVE_ROUTING = ("ray/serve/_private/router.py", "assign_request")

_GRAPH_FILE = "ray/dag/compiled_dag_node.py"
GRAPH_LOOP = (_GRAPH_FILE, "do_exec_tasks")
CHANNEL_WAITS = {(_GRAPH_FILE, "_read"), (_GRAPH_FILE, "_write"), (_GRAPH_FILE, "_execute_until")}

# An id is a task's id and an index. Ray numbers what a task puts from above all that it could return.
_LAST_RETURN_INDEX = 100_000_000
KNOWN_ID = bytes(range(101, 101 + ID_BYTES)) + (1).to_bytes(4, "little")


def task_of(object_id: bytes) -> str:
    """Empty for an object from `ray.put`, whose task does not have to end for it."""
    is_result = 0 < int.from_bytes(object_id[ID_BYTES:], "little") <= _LAST_RETURN_INDEX
    return object_id[:ID_BYTES].hex() if is_result else ""


def missing_variables() -> list[str]:
    """Those that a wait is read from, and that the installed Ray lacks."""
    wanted = {
        worker.Worker.get_objects: ("object_refs", "timeout_ms"),
        worker.wait: ("ray_waitables", "num_returns", "timeout"),
    }
    return [
        f"{name} in {function.__name__}"
        for function, variables in wanted.items()
        for name in variables
        if name not in inspect.unwrap(function).__code__.co_varnames
    ]


def find_shape(own: ProcessReader) -> Shape:
    reference, kind = ray.ObjectRef(KNOWN_ID), ray.ObjectRef
    offset = own.memory.read(id(reference), kind.__basicsize__).find(KNOWN_ID)
    if offset < 0:
        raise Unsupported("an ObjectRef does not hold its id")
    return Shape(own.inspector.value(id(reference)).kind, offset, len(KNOWN_ID))
