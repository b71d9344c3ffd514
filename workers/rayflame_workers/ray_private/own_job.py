"""A Ray job of the profiler's own, for its actors to belong to.

An actor inherits its creator's runtime env, which it can add to but not take from, and gets the driver's
folders first on its path. Ours outlive their creator and serve every user, so no user's job may create them.
"""

from __future__ import annotations

import inspect
import json
import logging
import os
import tempfile
from functools import partial
from types import ModuleType
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.runtime_env import packaging
from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
from ray._private.runtime_env.py_modules import upload_py_modules_if_needed
from ray.job_config import JobConfig

import rayflame_workers
from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private import auth

_OWN_ACTOR = "RAYFLAME_ACTOR"
_PACKAGE_FIELDS = ("pip", "uv", "conda", "py_executable", "working_dir", "py_modules")


class _BareConfig(JobConfig):  # type: ignore[misc]
    def _serialize(self) -> Any:
        self._py_driver_sys_path.clear()
        return super()._serialize()


def join(gcs_address: str, node_ip: str | None = None) -> None:
    """Connects as a driver that brings nothing along, and so uploads nothing."""
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    auth.use_token_if_present()
    submission = os.environ.pop(RAY_JOB_CONFIG_JSON_ENV_VAR, None)
    try:
        ray.init(
            gcs_address,
            namespace=NAMESPACE,
            job_config=_BareConfig(),
            logging_level=logging.ERROR,
            log_to_driver=False,
            _skip_env_hook=True,
            **({"_node_ip_address": node_ip} if node_ip else {}),
        )
    finally:
        if submission:
            os.environ[RAY_JOB_CONFIG_JSON_ENV_VAR] = submission


def hide_command_line(title: str) -> None:
    """Call it before `join`. Ray records a driver's command line, and shows it in its dashboard."""
    ray._raylet.setproctitle(title)


def is_current() -> bool:
    return _OWN_ACTOR in os.environ or ray.get_runtime_context().namespace == NAMESPACE


def submitted_runtime_env() -> dict[str, Any]:
    """What `ray job submit` was given, if it started this process."""
    return json.loads(os.environ.get(RAY_JOB_CONFIG_JSON_ENV_VAR, "{}")).get("runtime_env") or {}


def callers_packages() -> dict[str, Any]:
    """The fields of the caller's runtime env that install code. Its variables are not among them."""
    env = ray.get_runtime_context().runtime_env or submitted_runtime_env()
    return {field: env[field] for field in _PACKAGE_FIELDS if env.get(field)}


def actor_runtime_env(package: ModuleType, borrowed: dict[str, Any]) -> dict[str, Any]:
    """For the two actors on the head. Agents inherit it.

    It carries our code, which comes first on the path: no node can have another version, or another module
    of the same name. Ray's workers run at nice 15, at which ours would starve on the nodes that matter most.
    With one arena, each thread can reuse the memory that another has freed.
    """
    if _OWN_ACTOR in os.environ:
        return {}  # one of them restarts the other, which inherits all this
    return borrowed | {
        "py_modules": list(dict.fromkeys([*_upload(package), *borrowed.get("py_modules", [])])),
        "env_vars": {ray_constants.RAY_WORKER_NICENESS: "0", "MALLOC_ARENA_MAX": "1", _OWN_ACTOR: "1"},
    }


def _upload(package: ModuleType) -> list[str]:
    upload: Any = upload_py_modules_if_needed
    if "include_gitignore" in inspect.signature(upload).parameters:  # from Ray 2.53
        upload = partial(upload, include_gitignore=False)
    packaging.default_logger.addFilter(_is_a_warning)  # Ray tells of each upload, whatever logger it is given
    try:
        with tempfile.TemporaryDirectory() as scratch:
            return list(
                upload({"py_modules": [rayflame_workers, package]}, scratch_dir=scratch)["py_modules"]
            )
    finally:
        packaging.default_logger.removeFilter(_is_a_warning)


def _is_a_warning(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.WARNING
