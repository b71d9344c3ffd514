"""Finished profiles on disk, capped by size and age. These calls block."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from coordinator.head.history.database import Database
from coordinator.profile import file_format
from coordinator.profile.atomic import write_atomically
from coordinator.report.profile import Profile, load
from coordinator.request.errors import TargetNotFound, UnreadableProfile

PROFILE_ID = re.compile(r"[0-9a-f]{16}")
_SUFFIX = ".rayflame"


def default_folder() -> Path:
    state = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
    return Path(state, "rayflame").expanduser()


class History:
    """It lists and deletes only files that are named as it names them, since the folder may hold others."""

    def __init__(
        self, folder: Path, max_bytes: float, max_seconds: float, clock: Callable[[], float] = time.time
    ) -> None:
        self.folder = folder
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        self._clock = clock

    def store(self, profile_id: str, encoded: bytes) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._path(profile_id), encoded)
        self.prune()

    def prune(self) -> None:
        """The watch's store counts toward the size cap, which spares the newest profile, however large."""
        size = Database(self.folder).size
        for position, (path, stat) in enumerate(self._files()):
            size += stat.st_size
            if (position and size > self._max_bytes) or self._clock() - stat.st_mtime > self._max_seconds:
                with suppress(OSError):
                    path.unlink()

    def load(self, profile_id: str) -> Profile:
        return load(self._existing(profile_id))

    def status(self, profile_id: str) -> dict[str, Any]:
        return _status(self._existing(profile_id))

    def statuses(self) -> list[dict[str, Any]]:
        return [_status(path) for path, _ in self._files()]

    def ids(self) -> list[str]:
        return [path.stem for path, _ in self._files()]

    def _path(self, profile_id: str) -> Path:
        if not PROFILE_ID.fullmatch(profile_id):
            raise TargetNotFound(f"There is no profile {profile_id[:100]}.")
        return self.folder / f"{profile_id}{_SUFFIX}"

    def _existing(self, profile_id: str) -> Path:
        path = self._path(profile_id)
        if not os.path.isfile(path):
            raise TargetNotFound(
                f"There is no profile {profile_id}. Either the coordinator was restarted while it was being"
                " sampled, or it has left the history. Take a new one."
            )
        return path

    def _files(self) -> list[tuple[Path, os.stat_result]]:
        """Newest first."""
        found = []
        with suppress(OSError):
            for path in self.folder.glob(f"*{_SUFFIX}"):
                with suppress(OSError):
                    if PROFILE_ID.fullmatch(path.stem) and path.is_file():
                        found.append((path, path.stat()))
        return sorted(found, key=lambda each: -each[1].st_mtime)


def failed_status(profile_id: str, title: str, started: float, message: str) -> dict[str, Any]:
    blank = {"seconds": 0.0, "window": None, "interval": None, "samples": 0}
    return {
        "id": profile_id,
        "title": title,
        "state": "failed",
        "started": started,
        "message": message,
        **blank,
    }


def _status(path: Path) -> dict[str, Any]:
    modified = 0.0
    try:
        modified = path.stat().st_mtime
        with path.open("rb") as file:
            summary = file_format.read_summary(file, path.name)
    except (UnreadableProfile, OSError) as error:
        return failed_status(path.stem, path.name, modified, str(error))
    return {**summary, "id": path.stem, "state": "done", "window": None}
