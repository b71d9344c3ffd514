"""Runs a script as `python script.py` would, and wraps `ray.init` once the script has imported Ray.

`rayflame run` has `python -c` execute this file. It imports neither Ray nor rayflame before the script does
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
    def __init__(self, package: str, options: dict[str, Any]) -> None:
        self.link: Any = None
        self._package = package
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
            try:
                self.link = self.link or self._load("cli.script_link").ScriptLink(
                    self._options, self._load("client.hook_env")
                )
            except Exception as error:
                print(f"rayflame: the script runs unrecorded. {error!r}", file=sys.stderr)
                return function(*arguments, **options)
            return getattr(self.link, function.__name__)(function, *arguments, **options)

        return wrapper

    def _load(self, name: str) -> Any:
        """By its path, and under no name in `sys.modules`: the script may have a `coordinator` of its own."""
        path = os.path.join(self._package, *name.split(".")) + ".py"
        spec: Any = importlib.util.spec_from_file_location(f"coordinator.{name}", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


def _main() -> None:
    own_path, options, sys.argv = sys.argv[1], json.loads(sys.argv[2]), sys.argv[3:]
    path = os.path.abspath(sys.argv[0])
    if not getattr(sys.flags, "safe_path", False):
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    finder = _RayFinder(os.path.dirname(os.path.dirname(own_path)), options)
    sys.meta_path.insert(0, finder)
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
        if not finder.link:
            print("rayflame: the script did not connect to Ray, so nothing was recorded.", file=sys.stderr)


if __name__ == "__main__":
    _main()
