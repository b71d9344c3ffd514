"""Puts the worker hook into a job: through its runtime environment, and into its driver."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from typing import Any

import psutil
import ray

from rayflame_workers import hook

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
    if not _is_ours(theirs):
        env[_FIELD] = _chained(inspect.getsource(hook), theirs)
    return env


def open_driver(always: bool = False) -> None:
    """Ray runs no setup hook in a driver. If the job asked for ours, this makes up for that."""
    if always or _is_ours(ray.get_runtime_context().runtime_env.get(_FIELD)):
        hook.install(_raylet_pid(ray.get_runtime_context().get_node_id()))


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


def _raylet_pid(node_id: str) -> int | None:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "raylet" and f"--node_id={node_id}" in process.cmdline():
                return process.pid
    return None
