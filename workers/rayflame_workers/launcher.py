"""Runs rayflame's `coordinator` package, even where a user's own module of that name comes first.

It is here because this package's name is ours alone. Nothing on a worker node uses it.
"""

from __future__ import annotations

import importlib.util
import json
import pkgutil
import sys
from importlib.machinery import PathFinder
from pathlib import Path

_PACKAGE = "coordinator"


def main() -> None:
    """The `rayflame` command."""
    _call(f"{_PACKAGE}.cli:main")


def command(function: str) -> list[str]:
    """A command line that calls `module:function`, and finds the modules that this process does."""
    return [sys.executable, __file__, json.dumps([str(Path(each).absolute()) for each in sys.path]), function]


def _call(function: str) -> None:
    folders = [each for each in sys.path if Path(each, _PACKAGE, "cli", "bootstrap.py").is_file()]
    spec = PathFinder.find_spec(_PACKAGE, folders)
    if spec and spec.loader:
        sys.modules[_PACKAGE] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    pkgutil.resolve_name(function)()


if __name__ == "__main__":
    # The caller's folders come last, so that a user's files hide no library.
    sys.path[:] = [each for each in sys.path if Path(each) != Path(__file__).resolve().parent]
    sys.path += json.loads(sys.argv.pop(1))
    _call(sys.argv.pop(1))
