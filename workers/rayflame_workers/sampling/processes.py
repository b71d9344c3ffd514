"""The node's processes, as all rounds share them: a read that is fresh enough serves every round."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable
from typing import NamedTuple

from rayflame_workers.attribution.naming import may_run
from rayflame_workers.attribution.process import Abilities, Process
from rayflame_workers.meters.board import Board
from rayflame_workers.protocol import Selection
from rayflame_workers.readers.inside import InsideReader
from rayflame_workers.sampling.coroutines import Coroutines
from rayflame_workers.sampling.survey import Member

_FRESH_SECONDS = 0.05
_HOOK_POLL_SECONDS = 0.005


class Reading(NamedTuple):
    at: float = -math.inf
    worked: bool = False
    failed: int = 0
    repaired: int = 0


class Processes:
    def __init__(self, members: Callable[[], list[Member]], clock: Callable[[], float]) -> None:
        self.abilities = Abilities()
        self.board = Board()
        self._members = members
        self._clock = clock
        self._followed: list[Member] = []
        self.all: list[Process] = []  # replaced whole, executors first
        self.coroutines: dict[Process, Coroutines] = {}
        self._readings: dict[Process, Reading] = {}

    def follow_survey(self) -> None:
        members = self._members()
        if members is self._followed:
            return
        old = {(process.pid, process.executor.worker_id): process for process in self.all}
        new: dict[tuple[int, str], Process] = {}
        for pid, executor in members:
            key = (pid, executor.worker_id)
            parent = new.get((executor.pid, executor.worker_id))
            new[key] = old.pop(key) if key in old else Process(pid, executor, parent, self.abilities)
            new[key].executor = executor
        self._followed, self.all = members, list(new.values())
        self._readings = {each: self._readings.get(each, Reading()) for each in self.all}
        self.coroutines = {
            each: self.coroutines.get(each) or Coroutines(each, self._clock) for each in self.all
        }
        for process in old.values():
            process.close()

    def chosen(self, selection: Selection) -> list[Process]:
        return [
            each
            for each in self.all
            if may_run(selection, each.executor) and (selection.children or each.root is each)
        ]

    def read(self, process: Process, since: float) -> Reading:
        """The latest read, which is taken now unless there has been one after `since`."""
        reading = self._readings.get(process)
        if reading is None or reading.at > since:
            return reading or Reading()
        reader, now = process.reader, self._clock()
        failed, repaired = (reader.failed_reads, reader.repaired_reads) if reader else (0, 0)
        worked = process.read()
        if reader and reader is process.reader:
            failed, repaired = reader.failed_reads - failed, reader.repaired_reads - repaired
        else:
            failed = repaired = 0
        reading = self._readings[process] = Reading(now, worked, failed or not worked, repaired)
        return reading

    def look_at(
        self, processes: Iterable[Process], hook_seconds: float
    ) -> Generator[float | None, None, list[Process]]:
        """Reads without counting: the first read is slow, and a hook's first answer may be old.

        Returns the processes whose latest read is of now.
        """
        fresh: list[Process] = []
        owed: dict[Process, int] = {}
        for process in processes:
            is_in_use = bool(process.watchers)
            worked = self.read(process, self._clock() - _FRESH_SECONDS).worked
            if not is_in_use:
                process.call_seen_after = None  # the read before may be long ago
            if isinstance(process.reader, InsideReader):
                owed[process] = 2 - worked
            elif worked:
                fresh.append(process)
            yield None
        deadline = self._clock() + hook_seconds
        while owed and self._clock() < deadline:
            since = self._clock()
            yield since + _HOOK_POLL_SECONDS
            for process in list(owed):
                owed[process] -= self.read(process, since).worked
                if not owed[process]:
                    fresh.append(process)
                if not (owed[process] and process.reader):
                    del owed[process]
        return fresh
