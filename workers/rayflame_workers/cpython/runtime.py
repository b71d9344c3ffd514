"""Finds the CPython runtime in a process."""

from __future__ import annotations

import mmap
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .elf import LoadedImage, find_names
from .errors import NotPython, ReadError, Unsupported
from .layout import Layout, layout_of
from .memory import Memory, proc_errors

_TRACING_BUILD, _ASYNCIO_SECTION = "PyModule_Create2TraceRefs", ".AsyncioDebug"
_NAMES = {"_PyRuntime", "Py_Version", "Py_GetVersion", "Py_NewRef", _TRACING_BUILD, _ASYNCIO_SECTION}
_FIRST_MAPPING = re.compile(r"^([0-9a-f]+)-\S+ \S+ 0+ \S+ \d+ +(/.*)$", re.MULTILINE)
_VERSION_TEXT = re.compile(rb"([23])\.(\d{1,2})\.(\d{1,2})(?:(?:a|b|rc)\d)?\+?\0")
_MAX_BINARIES = 64


class Runtime(NamedTuple):
    address: int
    version: tuple[int, int, int]
    layout: Layout


class _Binary(NamedTuple):
    names: dict[str, int]
    version: tuple[int, int, int] | None  # before 3.11, which has `Py_Version`


_binaries: dict[tuple[int, ...], _Binary] = {}


def find_runtime(memory: Memory) -> Runtime:
    for path, base, binary in _loaded_binaries(memory, ("libpython",)):
        if "Py_GetVersion" in binary.names:
            return _describe(memory, path, base, binary)
    with proc_errors(memory.pid):
        executable = os.readlink(f"/proc/{memory.pid}/exe")
    if Path(executable).name.startswith("python"):
        raise ReadError(f"process {memory.pid} runs {executable}, but has not loaded a Python runtime yet")
    raise NotPython(f"process {memory.pid} runs {executable}, which has no CPython runtime")


def find_asyncio_offsets(memory: Memory) -> tuple[int, int, int]:
    """Where a task, the interpreter and a thread state keep their links to tasks, from 3.14."""
    for _, base, binary in _loaded_binaries(memory, ("libpython", "_asyncio.")):
        if _ASYNCIO_SECTION in binary.names:
            words = memory.pointers(base + binary.names[_ASYNCIO_SECTION], 13)
            return words[6], words[8], words[12]
    raise Unsupported(
        f"the asyncio module of process {memory.pid} was replaced, or has no {_ASYNCIO_SECTION} section"
    )


def _loaded_binaries(memory: Memory, libraries: tuple[str, ...]) -> Iterator[tuple[str, int, _Binary]]:
    """The executable and the libraries whose names start so, each with its path and address."""
    pid = memory.pid
    with proc_errors(pid):
        executable = os.readlink(f"/proc/{pid}/exe")
        maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
    bases = {path: int(start, 16) for start, path in reversed(_FIRST_MAPPING.findall(maps))}
    # The executable comes first: a static interpreter may have loaded a libpython that it does not use.
    files = {executable: f"/proc/{pid}/exe"} if executable in bases else {}
    files |= {path: f"/proc/{pid}/root{path}" for path in bases if Path(path).name.startswith(libraries)}
    for path, file in files.items():
        try:
            is_replaced = path != executable and path.endswith(" (deleted)")  # as by an upgrade
            yield path, bases[path], _inspect_loaded(memory, bases[path]) if is_replaced else _inspect(file)
        except (OSError, ValueError, LookupError, struct.error) as error:
            memory.read(bases[path], 1)  # an exit is the likelier cause
            if "python" in Path(path).name:
                raise Unsupported(f"cannot look up the symbols of {path}: {error}") from error


def _describe(memory: Memory, path: str, base: int, binary: _Binary) -> Runtime:
    names, version = binary
    if "Py_Version" in names:
        _, micro, minor, major = memory.read(base + names["Py_Version"], 4)
        version = (major, minor, micro)
    if version is None or "_PyRuntime" not in names:
        raise Unsupported(f"{path} is Python {version or 'of an unknown version'} and has no known runtime")
    if _TRACING_BUILD in names:
        raise Unsupported(f"{path} was built to trace references, which changes every object's layout")
    address = base + names["_PyRuntime"]
    return Runtime(address, version, layout_of(version, memory, address))


def _inspect(path: str) -> _Binary:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)
        if binary := _binaries.get(key):
            return binary
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            names = find_names(image, _NAMES)
            binary = _Binary(names, _old_version(image, names) if _is_old_python(names) else None)
    if len(_binaries) >= _MAX_BINARIES:
        _binaries.clear()
    _binaries[key] = binary
    return binary


def _inspect_loaded(memory: Memory, base: int) -> _Binary:
    image = LoadedImage(memory.read, base)
    names = image.find_names(_NAMES)
    return _Binary(names, _old_version(image.constants(), names) if _is_old_python(names) else None)


def _is_old_python(names: dict[str, int]) -> bool:
    return "Py_GetVersion" in names and "Py_Version" not in names


def _old_version(image: mmap.mmap | bytes, names: dict[str, int]) -> tuple[int, int, int] | None:
    # Linked libraries have version texts too, so a symbol that came with 3.10 has the last word.
    is_310 = "Py_NewRef" in names
    for text in _VERSION_TEXT.findall(image):
        major, minor, micro = map(int, text)
        if ((major, minor) == (3, 10)) == is_310:
            return major, minor, micro
    return (3, 10, 0) if is_310 else None
