"""The line of source that a finding names, where a file at hand can be believed to be the sampled code.

A profile holds import-relative names and no text. So a file counts only if it has every function that was
sampled in it at the recorded line. This reads the caller's disk: nothing that answers HTTP may use it.
"""

from __future__ import annotations

import importlib.util
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from types import CodeType

from coordinator.findings import Finding
from coordinator.profile.model import ProfileData
from coordinator.profile.stacks import StackTable
from rayflame_workers.protocol import Frame

_LARGEST_FILE_BYTES = 2**21
_LONGEST_LINE = 200


def source_lines(profile: ProfileData, finding: Finding, folders: Sequence[Path] = ()) -> list[str]:
    """Looks in `folders`, the current folder and the import path. Nothing if no file there fits."""
    frame = next((each for each in profile.stacks.frames if each.name == finding.frame), None)
    if frame is None or not finding.line:
        return []
    name = PurePosixPath(frame.file)
    if name.suffix != ".py" or name.is_absolute() or ".." in name.parts:
        return []
    for folder in (*folders, Path(), *map(Path, sys.path)):
        try:
            status = (folder / name).stat()
            if not 0 < status.st_size <= _LARGEST_FILE_BYTES:
                continue
            text = importlib.util.decode_source((folder / name).read_bytes())
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                module = compile(text, frame.file, "exec", dont_inherit=True)
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue
        is_newer = status.st_mtime > profile.started
        # Every module begins at line 1, so its own frame proves little.
        if _fits(module, profile.stacks, frame, finding.line) and not (is_newer and _is_unnamed(frame)):
            code = text.split("\n")[finding.line - 1].strip()
            code = code if len(code) <= _LONGEST_LINE else f"{code[:_LONGEST_LINE]}..."
            note = " (the file was written after the profile, so the line may differ)" * is_newer
            return [f"  {frame.file}:{finding.line}, in {frame.function}{note}", f"    {code}"]
    return []


def _fits(module: CodeType, table: StackTable, frame: Frame, line: int) -> bool:
    lines: dict[tuple[str, int], set[int | None]] = {}
    for code in _within(module):
        own = lines.setdefault((code.co_name, code.co_firstlineno), {code.co_firstlineno})
        own.update(number for each in _within(code) for _, _, number in each.co_lines())
    sampled = [(table.frames[index], at) for index, at in table.locations]
    return all(
        at in lines.get((each.function.rpartition(".")[2], each.line), ())
        for each, at in [(frame, line), *sampled]
        # Which comprehensions have a frame depends on the version of Python.
        if each.file == frame.file and at and (each == frame or not each.function.endswith("comp>"))
    )


def _is_unnamed(frame: Frame) -> bool:
    return frame.function.endswith(">")


def _within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _within(constant)
