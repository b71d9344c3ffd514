"""Turns a raw stack into frames that are equal on every node, and says what kind of activity it is."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import starmap
from typing import NamedTuple

from rayflame_workers.cpython import Code, Stack
from rayflame_workers.protocol import CYTHON_ENDINGS, Frame, Trace, join_keys, location_key, mark, trace_key
from rayflame_workers.ray_private import names
from rayflame_workers.readers.native import NATIVE_MODULE

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_STANDARD = re.compile(r".*/lib(?:64)?/python3\.\d+t?/(.*)")
_UPLOADED = re.compile(r".*/(?:working_dir|py_modules)_files/[^/]+/(.*)")
# The names that Jupyter, Colab and IPython give a cell. They change with each edit.
_CELL = re.compile(r".*/(?:(?:ipykernel|xpython)_\d+/|ipython-input-)[\d-]+\.py|<ipython-input-\d+-\w+>")
# Cython's modules, Ray's among them, put this into `inspect`, from text that has no module.
_CYTHON_PATCH = "cy_isgenerator"

# A thread that ends in one of these has nothing to do, even if it is about to wake.
_PARKED = {
    ("concurrent/futures/thread.py", "_worker"),
    ("multiprocessing/resource_tracker.py", "main"),
    names.MAIN_LOOP,
    names.SERVE_LOOP,
}
_WAITS = {("threading.py", "wait"), ("threading.py", "_wait_for_tstate_lock"), ("threading.py", "join")}
_WAITS |= {("threading.py", "run"), ("selectors.py", "select"), ("queue.py", "get")}
# The ways into the profiler. Not the whole package, since a job may have a `coordinator` of its own.
_ENTRIES = (
    *(f"coordinator/{name}" for name in ("remote/", "client/service.py", "client/recording.py", "cli/")),
    "rayflame_workers/",
)
_SETUP_HOOK = "coordinator/client/hook_env.py"  # it goes on to the user's hook, which may be in a library
# The hook wraps two of Ray's methods, so its frames turn up inside tasks. They are not the user's.
_HOOK = "rayflame_workers/hook.py"

NO_FRAMES = mark("no Python frames")
CUT = mark("deeper frames cut")
NOT_READ = mark("stack not readable")


@dataclass(slots=True, eq=False)
class Activity:
    trace: Trace
    key: bytes
    has_own_code: bool  # a user's or a library's
    has_ray_code: bool
    entered_through_ray: bool  # Ray's code calls the user's
    parked: bool
    waits: bool
    in_serve_loop: bool
    is_profiler: bool


@lru_cache(maxsize=2**15)
def frame_of(code: Code) -> Frame:
    path = code.filename
    if code.module == NATIVE_MODULE:
        return Frame(code.name, path.rpartition("/")[2], 0, "native")
    if not path:
        return mark(code.name)
    if found := _INSTALLED.match(path):
        file, kind = found[1], "library"
    elif found := _STANDARD.match(path):
        file, kind = found[1], "python"
    elif path.endswith(CYTHON_ENDINGS):  # the path is that on the machine where it was built
        file, kind = path.rpartition("/")[2], "library"
        file = names.PACKAGE * (file == names.CYTHON_FILE) + file
    elif _CELL.fullmatch(path):
        defined = code.name.partition(".")[0]  # the name that the cell defines, which a user can search for
        file, kind = "<notebook cell>" if defined.startswith("<") else f"<notebook cell of {defined}>", "user"
    elif path.startswith("<frozen ") or (path[0] + path[-1] == "<>" and _is_generated(code)):
        file, kind = path, "python"
    else:
        found = _UPLOADED.match(path)
        file, kind = (
            _import_path(path, code.module) or (found[1] if found else path.rpartition("/")[2]),
            "user",
        )
    return Frame(
        code.name, file, code.first_line, "ray" if file.startswith(names.PACKAGE) or file == _HOOK else kind
    )


def _is_generated(code: Code) -> bool:
    """Such as the methods of a dataclass, unlike the functions of a script given to `python -c`."""
    if code.filename == "<string>" and code.name.endswith(("<module>", _CYTHON_PATCH)):
        return True
    return code.module not in ("", "__main__", "__mp_main__")


def _import_path(path: str, module: str) -> str | None:
    if module in ("__main__", "__mp_main__"):
        return path.rpartition("/")[2]
    stem = module.replace(".", "/")
    return next((file for file in (f"{stem}.py", f"{stem}/__init__.py") if path.endswith(f"/{file}")), None)


class _Step(NamedTuple):
    """What is worked out once per line of code, so that a new stack needs no loop in Python."""

    location: tuple[Frame, int]  # shared between traces, which would otherwise hold a pair per level each
    key: bytes
    kind: str
    place: tuple[str, str] | None  # only if it is one that matters
    is_profilers: bool


_NOTABLE = _PARKED | _WAITS
_OWN_KINDS = ("user", "library", "mark")


@lru_cache(maxsize=2**15)
def _step_at(code: Code, line: int) -> _Step:
    frame = frame_of(code)
    place = frame.file, frame.function.rpartition(".")[2]
    is_profilers = frame.file.startswith(("coordinator/", "rayflame_workers/"))
    location = frame, line
    return _Step(
        location, location_key(location), frame.kind, place if place in _NOTABLE else None, is_profilers
    )


def _without_frames(frame: Frame, parked: bool) -> Activity:
    trace = ((frame, 0),)
    return Activity(trace, trace_key(trace), False, False, False, parked, False, False, False)


@lru_cache(maxsize=2**13)
def activity_of(stack: Stack) -> Activity:
    if not stack.frames:
        return _without_frames(NOT_READ, False) if stack.cut else _without_frames(NO_FRAMES, True)
    trace, keys, kinds, places, of_profiler = zip(*starmap(_step_at, stack.frames), strict=True)
    seen = dict.fromkeys(kinds)  # the outermost first
    seen.pop("python", None)
    has_own_code = not seen.keys().isdisjoint(_OWN_KINDS)
    is_profiler = True in of_profiler and _is_the_profilers([frame for frame, _ in trace])
    if stack.cut:
        trace, keys = (*trace, (CUT, 0)), (*keys, location_key((CUT, 0)))
    return Activity(
        trace,
        join_keys(keys),
        has_own_code,
        has_ray_code="ray" in seen,
        entered_through_ray=has_own_code and next(iter(seen)) == "ray",
        parked=places[-1] in _PARKED,
        waits=places[-1] in _WAITS,
        in_serve_loop=names.SERVE_LOOP in places,
        is_profiler=is_profiler,
    )


def _is_the_profilers(frames: list[Frame]) -> bool:
    """What the profiler calls is its work too, unless that is the user's code."""
    own = [frame for frame in frames if frame.kind in _OWN_KINDS]
    if not own:
        return any(frame.file == _HOOK for frame in frames)
    for frame in reversed(own):
        if frame.file.startswith(_ENTRIES):
            return True
        if frame.kind != "library" and not frame.file.startswith("coordinator/"):
            break
    return own[-1].file == _SETUP_HOOK
