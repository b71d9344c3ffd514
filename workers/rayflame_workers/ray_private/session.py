"""Facts about the Ray session around this process."""

from __future__ import annotations

import inspect
import logging
import os
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray._private import parameter, ray_constants, services
from ray._private.runtime_env import packaging
from ray._private.runtime_env.py_modules import upload_py_modules_if_needed
from ray.experimental.internal_kv import _internal_kv_get

import rayflame_workers

HEAD_RESOURCE = "node:__internal_head__"
_OWN_ACTOR = "RAYFLAME_ACTOR"


def gcs_address(address: str) -> str:
    """Resolves `auto` as `ray.init` does. Raises `ConnectionError` if no cluster has been started."""
    return str(services.canonicalize_bootstrap_address_or_die(address))


def actor_id_of(handle: ray.actor.ActorHandle[Any]) -> str:
    return str(handle._actor_id.hex())


def dashboard_url() -> str | None:
    address = _internal_kv_get(b"webui:url", namespace=ray_constants.KV_NAMESPACE_DASHBOARD)
    return f"http://{address.decode().removeprefix('http://')}/" if address else None


def has_dashboard_hook() -> bool:
    return _takes(parameter.RayParams, "proxy_server_url")


def dashboard_index() -> Path:
    return Path(ray.__file__).parent / "dashboard" / "client" / "build" / "index.html"


def profiling_defaults() -> dict[str, Any]:
    """What the operator has set for the dashboard's profiling links, under the dashboard's names."""
    constants = {
        "native": "RAY_DASHBOARD_PROFILING_NATIVE_DEFAULT",
        "subprocesses": "RAY_DASHBOARD_PROFILING_SUBPROCESSES_DEFAULT",
        "idle": "RAY_DASHBOARD_PROFILING_IDLE_DEFAULT",
        "leaks": "RAY_DASHBOARD_PROFILING_LEAKS_DEFAULT",
        "tracePythonAllocators": "RAY_DASHBOARD_PROFILING_TRACE_PYTHON_ALLOCATORS_DEFAULT",
        "cpuDuration": "RAY_DASHBOARD_PROFILING_CPU_DURATION_DEFAULT",
        "cpuFormat": "RAY_DASHBOARD_PROFILING_CPU_FORMAT_DEFAULT",
        "memoryDuration": "RAY_DASHBOARD_PROFILING_MEMORY_DURATION_DEFAULT",
        "memoryFormat": "RAY_DASHBOARD_PROFILING_MEMORY_FORMAT_DEFAULT",
        "maxDuration": "MAX_PROFILING_DURATION_S",
    }
    return {
        key: getattr(ray_constants, name) for key, name in constants.items() if hasattr(ray_constants, name)
    }


def own_runtime_env() -> dict[str, Any]:
    """For the profiler's actors, on top of their job's.

    It carries the agent's code, so that worker nodes need not have it installed and cannot have another
    version. It turns off the job's setup hook, which is meant for the job's own workers.
    """
    if _OWN_ACTOR in os.environ:
        return {}  # one of them restarts the other, which inherits all this
    packaging.default_logger.addFilter(_is_a_warning)  # Ray tells of each upload, whatever logger it is given
    upload_modules: Any = upload_py_modules_if_needed
    if _takes(upload_modules, "include_gitignore"):  # from Ray 2.53
        upload_modules = partial(upload_modules, include_gitignore=False)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            upload = upload_modules({"py_modules": [rayflame_workers]}, scratch_dir=scratch)
    finally:
        packaging.default_logger.removeFilter(_is_a_warning)
    inherited = ray.get_runtime_context().runtime_env.get("py_modules") or []
    return {
        "py_modules": list(dict.fromkeys([*upload["py_modules"], *inherited])),
        "env_vars": {ray_constants.WORKER_PROCESS_SETUP_HOOK_ENV_VAR: "", _OWN_ACTOR: "1"},
    }


def _takes(function: Any, name: str) -> bool:
    return name in inspect.signature(function).parameters


def _is_a_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING
