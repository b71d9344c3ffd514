"""Writes the watch's stretches and incidents, and thins the store. No fault of the disk gets past it."""

from __future__ import annotations

import asyncio
import json
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from coordinator.head.history.database import StoreError
from coordinator.head.history.folder import History
from coordinator.head.history.store import Store
from coordinator.head.history.stretch import Stretch
from coordinator.head.watch.detector import Anchor
from coordinator.head.watch.incidents import Incident
from rayflame_workers.protocol import Problem

_MOST_UNWRITTEN = 60  # stretches
_MOST_UNSAVED = 200  # incidents
_MOST_INCIDENTS = 1000  # in one answer
_CHORE_SECONDS = 10.0
_PRUNE_SECONDS = 60.0
_SAVE = """
INSERT OR REPLACE INTO incidents
VALUES (:id, :cluster, :kind, :started, :ended, :job_id, :message, :profile_id, :anchor)
"""
_INCIDENTS = """
SELECT kind, job_id, started, message, profile_id, anchor,
    CASE WHEN ended IS NULL AND cluster != :cluster
    THEN ifnull((SELECT max(end) FROM stretches WHERE cluster = incidents.cluster), started)
    ELSE ended END AS closed, id
FROM incidents WHERE started <= :until AND ifnull(closed, :since) >= :since ORDER BY started DESC LIMIT :most
"""


class Keeper:
    def __init__(self, store: Store, history: History, epoch: Callable[[], float]) -> None:
        self.store = store
        self._history = history
        self._epoch = epoch
        self._fault: Problem | None = None
        self._unwritten: deque[Stretch] = deque(maxlen=_MOST_UNWRITTEN)
        self._unsaved: dict[str, Incident] = {}
        self._writing = asyncio.Lock()
        self._has_news = asyncio.Event()

    def problems(self) -> list[Problem]:
        found = [self._fault] if self._fault else []
        if aside := self.store.database.set_aside:
            found.append(
                Problem("damaged", f"The store was damaged. It is now {aside}, and a new one was begun.")
            )
        return found

    def add(self, stretch: Stretch) -> None:
        self._unwritten.append(stretch)
        self._has_news.set()

    def note(self, incident: Incident) -> None:
        self._unsaved[incident.id] = replace(incident)
        if len(self._unsaved) > _MOST_UNSAVED:
            del self._unsaved[next(iter(self._unsaved))]
        self._has_news.set()

    async def incidents(self, since: float, until: float) -> list[Incident]:
        """Newest first. Those of a cluster that is gone have ended with it."""
        found = dict(self._unsaved)
        try:
            saved = await asyncio.to_thread(self._read_incidents, since, until)
        except StoreError:
            if not self._fault:
                raise
            saved = []
        found = {each.id: each for each in saved} | found | self._unsaved
        inside = [each for each in found.values() if each.started <= until and (each.ended or since) >= since]
        return sorted(inside, key=lambda each: -each.started)

    async def flush(self) -> None:
        async with self._writing:
            stretches, incidents = list(self._unwritten), list(self._unsaved.values())
            if not (stretches or incidents):
                return
            try:
                await asyncio.to_thread(self._write, stretches, incidents)
            except StoreError as error:
                message = f"{error} Incidents are still noticed, and storing goes on as soon as it can."
                self._fault = Problem("not_saved", message)
                return
            self._fault = None
            while self._unwritten and self._unwritten[0] in stretches:
                self._unwritten.popleft()
            self._unsaved = {key: each for key, each in self._unsaved.items() if each not in incidents}

    async def keep_writing(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            await asyncio.shield(self.flush())  # a write that is cut off would be made twice
            if self._fault:
                await asyncio.sleep(_CHORE_SECONDS)

    async def keep_tidy(self) -> None:
        pruned = 0.0
        while True:
            await asyncio.sleep(_CHORE_SECONDS)
            try:
                if abs(self._epoch() - pruned) > _PRUNE_SECONDS or self.store.is_too_large:
                    pruned = self._epoch()
                    await asyncio.to_thread(self.prune)
                while await asyncio.to_thread(self.store.thin, self._epoch()):
                    pass
            except StoreError:  # the next write meets the same fault, and reports it
                continue

    def prune(self) -> None:
        self.store.prune(self._epoch())
        self._history.prune()

    def _write(self, stretches: list[Stretch], incidents: list[Incident]) -> None:
        rows = [
            each.as_json() | {"cluster": self.store.cluster, "anchor": _text(each.anchor)}
            for each in incidents
        ]
        if rows:
            with self.store.database.writing() as link:
                link.executemany(_SAVE, rows)
        if stretches:
            self.store.add(stretches)

    def _read_incidents(self, since: float, until: float) -> list[Incident]:
        where = {"cluster": self.store.cluster, "since": since, "until": until, "most": _MOST_INCIDENTS}
        with self.store.database.reading() as link:
            rows = link.execute(_INCIDENTS, where).fetchall()
        return [
            Incident(kind, job_id, started, message, profile_id, _anchor(anchor), ended, key)
            for kind, job_id, started, message, profile_id, anchor, ended, key in rows
        ]


def _text(anchor: Anchor) -> str:
    return json.dumps(anchor._asdict())


def _anchor(text: str) -> Anchor:
    return Anchor(**{name: value for name, value in json.loads(text).items() if name in Anchor._fields})
