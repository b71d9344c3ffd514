"""Keeps a local Ray cluster to this machine."""

from __future__ import annotations

import site
from pathlib import Path


def loopback_environment(home: Path) -> dict[str, str]:
    """Without these, Ray binds the outward address, asks cloud metadata services and reports usage.

    They count only for processes that import Ray afterwards.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # so that `pip install --user` is still found
        "XDG_STATE_HOME": str(home / "state"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "off",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or, under `uv run`, Ray would start each worker through uv
    }
