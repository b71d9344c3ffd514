"""Runs a script as `python script.py` would, and wraps `ray.init` once the script has imported Ray.

`rayflame run` passes this file to `python -c`. It imports neither Ray nor rayflame before the script does
its own set-up, since scripts set environment variables first.
"""

import functools
import importlib.util
import json
import os
import sys
import types
from importlib.machinery import ModuleSpec
from typing import Any


class _RayFinder:
    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "ray":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)  # the script may only have asked whether Ray is there
        load = spec.loader.exec_module

        def load_and_wrap(ray: Any) -> None:
            sys.meta_path.remove(self)
            load(ray)
            ray.init = self._wrap(ray.init)
            ray.shutdown = self._wrap(ray.shutdown)

        spec.loader.exec_module = load_and_wrap
        return spec  # type: ignore[no-any-return]

    def _wrap(self, function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            from coordinator.cli.script_recorder import recorder

            return getattr(recorder(**self._options), function.__name__)(function, *arguments, **options)

        return wrapper


def _main() -> None:
    options, sys.argv = json.loads(sys.argv[1]), sys.argv[2:]
    path = os.path.abspath(sys.argv[0])
    if sys.path[0] == "":
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    sys.meta_path.insert(0, _RayFinder(options))
    script = types.ModuleType("__main__")
    script.__file__ = path
    globals()["__name__"] = "_rayflame_bootstrap"  # so that these frames do not pass for the user's
    sys.modules[__name__], sys.modules["__main__"] = sys.modules["__main__"], script
    try:
        with open(path, "rb") as file:
            source = file.read()
        exec(compile(source, path, "exec", dont_inherit=True), vars(script))
    except Exception as error:
        own = error.__traceback__
        sys.excepthook(type(error), error.with_traceback(own and own.tb_next), error.__traceback__)
        sys.exit(1)
    finally:
        if "coordinator.cli.script_recorder" not in sys.modules:
            print("rayflame: the script did not connect to Ray, so nothing was recorded.", file=sys.stderr)


if __name__ == "__main__":
    _main()
