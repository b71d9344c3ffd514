"""Lets the same user's other commands reach the demo, whose token is not in their home folder."""

from __future__ import annotations

import fcntl
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FOLDER_PREFIX = "rayflame-demo-"
_NOTE = "running.json"


@contextmanager
def announced(home: Path, ports: list[int], token: str) -> Iterator[None]:
    """`home` is closed to other users. The lock tells a running demo from the folder of a killed one."""
    with (home / _NOTE).open("w") as note:
        json.dump({"ports": ports, "token": token}, note)
        note.flush()
        fcntl.flock(note, fcntl.LOCK_EX)
        yield


def running_demos() -> dict[int, str]:
    """The token for each loopback port at which a demo of this user listens. Empty if it needs none."""
    tokens = {}
    for path in Path(tempfile.gettempdir()).glob(f"{FOLDER_PREFIX}*/{_NOTE}"):
        with suppress(OSError, ValueError):
            if path.parent.lstat().st_uid != os.getuid():
                continue
            with path.open() as note:
                try:
                    fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    demo = json.load(note)
                    tokens.update(dict.fromkeys(demo["ports"], demo["token"]))
    return tokens
