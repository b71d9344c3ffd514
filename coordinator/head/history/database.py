"""The store's file: one SQLite database in the history's folder. These calls block.

Each use has a connection and a transaction of its own, so any thread may call. A crash at any moment
leaves either all of a change or none.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from coordinator.request.errors import ProfilerError

NAME = "watch.sqlite"
VERSION = 1
_APPLICATION_ID = int.from_bytes(b"RFLM", "big")
_BUSY_SECONDS = 10.0
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS stretches (
    id INTEGER PRIMARY KEY AUTOINCREMENT, cluster TEXT NOT NULL, level INTEGER NOT NULL,
    start REAL NOT NULL, end REAL NOT NULL, bucket_seconds REAL NOT NULL,
    outline BLOB NOT NULL, body BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS by_time ON stretches (end, start, cluster, level, bucket_seconds);
CREATE TABLE IF NOT EXISTS incidents (
    id TEXT PRIMARY KEY, cluster TEXT NOT NULL, kind TEXT NOT NULL, started REAL NOT NULL, ended REAL,
    job_id TEXT NOT NULL, message TEXT NOT NULL, profile_id TEXT, anchor TEXT NOT NULL
);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""


class StoreError(ProfilerError):
    """The store cannot be read or written."""

    code = "store_error"


class Database:
    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self.set_aside: Path | None = None  # where a damaged file has gone

    @property
    def size(self) -> int:
        with suppress(OSError):
            return self.path.stat().st_size
        return 0

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """A folder without a store reads as an empty one, and is left as it is."""
        with self._explained("read"), closing(self._open(self.path if self.size else ":memory:")) as link:
            link.execute("BEGIN")
            yield link

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._explained("written", may_set_aside=True):
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with closing(self._open(self.path)) as link:
                link.execute("BEGIN IMMEDIATE")
                yield link
                link.execute("COMMIT")

    def _open(self, path: Path | str) -> sqlite3.Connection:
        link = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None)
        try:
            [(version,)] = link.execute("PRAGMA user_version")
            if version > VERSION:
                raise StoreError(
                    f"{self.path} is from a newer rayflame: it has version {version}, and this release reads "
                    f"up to {VERSION}. Upgrade rayflame, or choose another history folder."
                )
            if not version:
                link.executescript(_SCHEMA)
            link.execute("PRAGMA synchronous = NORMAL")
        except BaseException:
            link.close()
            raise
        return link

    @contextmanager
    def _explained(self, verb: str, may_set_aside: bool = False) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            # Its subclasses are for all other faults, such as a full disk.
            if may_set_aside and type(error) is sqlite3.DatabaseError:
                with suppress(OSError):
                    self.set_aside = self.path.replace(self.path.with_suffix(".damaged"))
            reason = getattr(error, "strerror", None) or error
            raise StoreError(f"The store at {self.path} cannot be {verb}: {reason}.") from None
