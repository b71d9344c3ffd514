"""Puts the worker hook into a job: through its runtime environment, and into its driver.

`rayflame run` loads this file alone into a script, so it imports nothing of `coordinator`.
"""

from __future__ import annotations

import importlib
import inspect
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from functools import cache
from typing import Any

import psutil
import ray

from rayflame_workers import hook
from rayflame_workers.ray_private import names, own_job

_FIELD = "worker_process_setup_hook"
# Ray replaces a callable hook by its name.
_OUR_NAMES = ("rayflame_hook", f"{hook.__name__}.install")


def runtime_env(base: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`base` plus the worker hook, for `ray.init`. A setup hook in `base` runs after ours."""
    if not isinstance(base, Mapping | None):
        raise ValueError(f"base must be a dict or a RuntimeEnv, not {base!r}.")
    # `ray.init` writes into the `env_vars` that it is given.
    env = {
        key: copy(value) if isinstance(value, dict | list) else value for key, value in (base or {}).items()
    }
    theirs = env.get(_FIELD)
    if not (theirs is None or isinstance(theirs, str) or callable(theirs)):
        raise ValueError(f"{_FIELD} must be a function or its dotted name, not {theirs!r}.")
    submitted = own_job.submitted_runtime_env()
    if _is_ours(theirs) or _is_ours(submitted.get(_FIELD)):
        return env
    if obstacle := _obstacle(env, submitted):
        warnings.warn(f"The worker hook is left out, since {obstacle}", RuntimeWarning, stacklevel=2)
    else:
        env[_FIELD] = _chained(inspect.getsource(hook), theirs)
    return env


def open_driver(always: bool = False) -> None:
    """Ray runs no setup hook in a driver. If the job or its node asked for ours, this makes up for that."""
    context = ray.get_runtime_context()
    raylet_pid, has_setting = _raylet(context.get_node_id())
    if always or has_setting or _is_ours(context.runtime_env.get(_FIELD)):
        hook.install(raylet_pid)


def _obstacle(env: dict[str, Any], submitted: dict[str, Any]) -> str | None:
    """Why `ray.init` would refuse our hook, and what to do."""
    where = "If workers cannot be read without it (see `rayflame doctor`),"
    if submitted.get(_FIELD):
        return (
            f"the job was submitted with a setup hook, and Ray takes only one. {where} "
            f"call {hook.__name__}.install() from that hook."
        )
    if field := next((name for name in ("image_uri", "container") if (submitted | env).get(name)), None):
        return f"Ray takes no setup hook beside `{field}`. {where} call {hook.__name__}.install() in them."
    return None


def _is_ours(setup_hook: object) -> bool:
    return getattr(setup_hook, "__name__", setup_hook) in _OUR_NAMES


def _chained(source: str, theirs: Callable[[], object] | str | None) -> Callable[[], None]:
    module_name = hook.__name__

    # Ray pickles a nested function by value. It must name nothing of our packages.
    def rayflame_hook() -> None:
        with suppress(Exception):
            module: dict[str, Any] = {"__name__": module_name}
            exec(compile(source, f"<hook>/{module_name.replace('.', '/')}.py", "exec"), module)
            module["install"]()
        if isinstance(theirs, str):
            parent, _, name = theirs.rpartition(".")
            getattr(importlib.import_module(parent), name)()
        elif theirs is not None:
            theirs()

    return rayflame_hook


@cache
def _raylet(node_id: str) -> tuple[int | None, bool]:
    """Its pid, and whether it was started with the cluster's setting."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == names.RAYLET and f"--node_id={node_id}" in process.cmdline():
                with suppress(psutil.AccessDenied):
                    modules = process.environ().get(names.PRELOAD_VARIABLE, "").split(",")
                    return process.pid, f"{hook.__package__}.preload" in modules
                return process.pid, False
    return None, False
