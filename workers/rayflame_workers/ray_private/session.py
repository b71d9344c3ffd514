"""Facts about the Ray session around this process."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import Any

import ray
from ray._private import parameter, ray_constants, services
from ray.experimental.internal_kv import _internal_kv_get

HEAD_RESOURCE = "node:__internal_head__"


def gcs_address(address: str) -> str:
    """Resolves `auto` as `ray.init` does. Raises `ConnectionError` if no cluster has been started."""
    if "://" in os.environ.get("RAY_ADDRESS", ""):
        del os.environ["RAY_ADDRESS"]  # it is meant for `ray job` or Ray Client, and `auto` would take it
    return str(services.canonicalize_bootstrap_address_or_die(address))


def keep_to_loopback() -> None:
    """Or Ray would put this machine's outward address in place of 127.0.0.1."""
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0"
    ray_constants.ENABLE_RAY_CLUSTER = False


def name() -> str:
    """What the dashboard's `api/version` gives as `session_name`."""
    return str(ray._private.worker.global_worker.node.session_name)


def started_the_cluster() -> bool:
    """Whether this driver's `ray.init` did. Such a cluster ends with the driver."""
    return bool(ray._private.worker.global_worker.node.is_head())


def actor_id_of(handle: ray.actor.ActorHandle[Any]) -> str:
    return str(handle._actor_id.hex())


def dashboard_url() -> str | None:
    address = _internal_kv_get(b"webui:url", namespace=ray_constants.KV_NAMESPACE_DASHBOARD)
    return f"http://{address.decode().removeprefix('http://')}/" if address else None


def has_dashboard_hook() -> bool:
    return "proxy_server_url" in inspect.signature(parameter.RayParams).parameters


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
