"""The watch's stretches on disk, by time, within the history's caps. These calls block."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from coordinator.head.history import stretch_format
from coordinator.head.history.database import Database
from coordinator.head.history.stretch import Lapse, Stretch, ceil_to, floor_to
from coordinator.head.history.thinning import LEVELS, merged
from coordinator.head.history.timeline import Outline, outline
from coordinator.request.errors import UnreadableProfile
from rayflame_workers.protocol import SLOT_SECONDS

_OVERLAPS = "end > :start AND start < :end AND cluster = :cluster"


class Stored(NamedTuple):
    start: float
    end: float
    body: bytes


class Reading(NamedTuple):
    """What the store has of one cluster in a range."""

    start: float  # both are widened to whole buckets
    end: float
    bucket_seconds: float  # the coarsest among them
    stored: list[Stored]  # oldest first
    cluster: str
    other_clusters: int  # that have samples in the range too


class Store:
    """A folder may outlive its cluster, and job ids repeat, so each stretch is marked with its cluster."""

    def __init__(self, database: Database, cluster: str, max_bytes: float, max_seconds: float) -> None:
        self.database = database
        self.cluster = cluster
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds

    @property
    def is_too_large(self) -> bool:
        return self.database.size > self._max_bytes

    def add(self, stretches: Iterable[Stretch]) -> None:
        rows = [_row(self.cluster, 0, each) for each in stretches]
        with self.database.writing() as link:
            _insert(link, rows)

    def read(self, since: float, until: float) -> Reading:
        with self.database.reading() as link:
            cluster, others = self._choose_cluster(link, since, until)
            bucket, coarsest = 0.0, SLOT_SECONDS
            while coarsest > bucket:  # a wider range may reach into a coarser stretch
                bucket = coarsest
                where = {"start": floor_to(since, bucket), "end": ceil_to(until, bucket), "cluster": cluster}
                [(coarsest,)] = link.execute(
                    f"SELECT ifnull(max(bucket_seconds), 0) FROM stretches WHERE {_OVERLAPS}", where
                )
            found = link.execute(
                f"SELECT start, end, body FROM stretches WHERE {_OVERLAPS} ORDER BY end", where
            )
            edges = floor_to(since, bucket), ceil_to(until, bucket)
            return Reading(*edges, bucket, list(map(Stored._make, found)), cluster, others)

    def outlines(self, since: float, until: float) -> list[Outline]:
        with self.database.reading() as link:
            where = {"start": since, "end": until, "cluster": self._choose_cluster(link, since, until)[0]}
            packed = link.execute(f"SELECT outline FROM stretches WHERE {_OVERLAPS} ORDER BY end", where)
            found = []
            for (each,) in packed:
                with suppress(UnreadableProfile):  # it shows as a gap
                    found.append(stretch_format.unpack(each))
            return found

    def extent(self) -> tuple[float | None, float | None]:
        with self.database.reading() as link:
            [(start, end)] = link.execute("SELECT min(start), max(end) FROM stretches")
            return start, end

    def thin(self, now: float) -> bool:
        """Merges the oldest group of stretches that is due. False if there is none."""
        for number, level in reversed(list(enumerate(LEVELS))[1:]):
            with self.database.reading() as link:
                due = (number, floor_to(now - level.age, level.seconds))
                oldest = "SELECT end, cluster FROM stretches WHERE level < ? AND end < ? ORDER BY end LIMIT 1"
                if not (first := link.execute(oldest, due).fetchone()):
                    continue
                start = floor_to(first[0], level.seconds)
                group = link.execute(
                    "SELECT id, start, end, body FROM stretches"
                    " WHERE end >= ? AND end < ? AND cluster = ? AND level <= ? ORDER BY end",
                    (start, start + level.seconds, first[1], number),
                ).fetchall()
            parts = decoded(Stored(*each[1:]) for each in group)
            row = _row(first[1], number, merged(parts, level.bucket_seconds))
            with self.database.writing() as link:
                gone = link.executemany("DELETE FROM stretches WHERE id = ?", [each[:1] for each in group])
                if gone.rowcount < len(group):  # a coordinator that shares the folder was first
                    link.execute("ROLLBACK")
                    link.execute("BEGIN")
                else:
                    _insert(link, [row])
            return True
        return False

    def prune(self, now: float) -> None:
        """Deletes the oldest, for the caps' sake."""
        if not self.database.size:
            return
        with self.database.writing() as link:
            link.execute("DELETE FROM stretches WHERE end < ?", (now - self._max_seconds,))
            link.execute("DELETE FROM incidents WHERE ifnull(ended, started) < ?", (now - self._max_seconds,))
            oldest = "DELETE FROM stretches WHERE id = (SELECT id FROM stretches ORDER BY end LIMIT 1)"
            while _used_bytes(link) > self._max_bytes and link.execute(oldest).rowcount:
                pass

    def _choose_cluster(self, link: sqlite3.Connection, since: float, until: float) -> tuple[str, int]:
        """This one if it was watched in the range, or else the latest that was. And how many others were."""
        latest_first = link.execute(
            "SELECT cluster FROM stretches WHERE end > ? AND start < ? GROUP BY 1 ORDER BY max(end) DESC",
            (since, until),
        )
        clusters = [cluster for (cluster,) in latest_first] or [self.cluster]
        return self.cluster if self.cluster in clusters else clusters[0], len(clusters) - 1


def decoded(stored: Iterable[Stored]) -> Iterator[Stretch]:
    """One that is damaged becomes a gap."""
    for start, end, body in stored:
        try:
            yield stretch_format.decode(body)
        except UnreadableProfile:
            yield Stretch(start, end, 0.0, watched=[(start, end)], lapses=[Lapse(start, end, "damaged")])


def _row(cluster: str, level: int, stretch: Stretch) -> tuple[object, ...]:
    packed = stretch_format.pack(outline(stretch)), stretch_format.encode(stretch)
    return cluster, level, stretch.start, stretch.end, stretch.bucket_seconds, *packed


def _insert(link: sqlite3.Connection, rows: list[tuple[object, ...]]) -> None:
    link.executemany("INSERT INTO stretches VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", rows)


def _used_bytes(link: sqlite3.Connection) -> int:
    pages, free, size = (
        link.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * size)
