"""Gives subtasks their indexes: from 0, and the same from one profile to the next while a subtask runs."""

from __future__ import annotations

import math
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from operator import attrgetter

from cachetools import LRUCache

from coordinator.profile.model import Subtask, Vertex

_DIGITS = re.compile(r"([0-9]{1,30})")
_OUTCOME = attrgetter("outcome")
_MOST_ACTORS = 65_536


class Numbering:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._held: LRUCache[tuple[str, str], dict[str, int]] = LRUCache(4096)
        self._created: LRUCache[str, float] = LRUCache(_MOST_ACTORS)
        self._lock = threading.Lock()  # held only for the caches, whose values never change
        self._assigning = threading.Lock()

    def held(self, job_id: str, vertex: str) -> dict[str, int]:
        """Subtask key -> index, for the subtasks that were running when last seen."""
        with self._lock:
            return self._held.get((job_id, vertex), {})

    def absent(self, vertex: Vertex) -> set[str]:
        """The subtasks that hold an index but are not in this profile."""
        held = self.held(vertex.job_id, vertex.name)
        return held.keys() - {subtask.key for subtask in vertex.subtasks} if held else set()

    def unordered_actors(self, vertex: Vertex) -> set[str]:
        """Those that have no index yet and share their label, so that only their creation orders them."""
        held = self.held(vertex.job_id, vertex.name)
        newcomers = {s.actor_id: s.label for s in vertex.subtasks if s.actor_id and s.actor_id not in held}
        labels = Counter(newcomers.values())
        return {actor_id for actor_id, label in newcomers.items() if labels[label] > 1}

    def note_creations(self, times: Mapping[str, float]) -> None:
        with self._lock:
            self._created.update(times)

    def number(self, vertex: Vertex, ended: Collection[str] = ()) -> None:
        """Sets the indexes, and sorts by them. Those of absent subtasks that have `ended` are free."""
        held = self.held(vertex.job_id, vertex.name)
        taken = {index for key, index in held.items() if key not in ended}
        free = (index for index in count() if index not in taken)
        newcomers = []
        for subtask in vertex.subtasks:
            if subtask.key in held:
                subtask.index = held[subtask.key]
            else:
                newcomers.append(subtask)
        with self._lock:
            created = {each.key: self._created.get(each.actor_id) for each in newcomers if each.actor_id}
        for subtask in _in_natural_order(newcomers, created):
            subtask.index = next(free)
        vertex.subtasks.sort(key=attrgetter("index"))

    def assign(self, vertex: Vertex, ended: Collection[str] = ()) -> None:
        """As `number`, and remembers the indexes."""
        with self._assigning:
            self.number(vertex, ended)
            self._remember(vertex, ended)

    def _remember(self, vertex: Vertex, ended: Collection[str]) -> None:
        held = {
            key: index for key, index in self.held(vertex.job_id, vertex.name).items() if key not in ended
        }
        for subtask in vertex.subtasks:
            has_finished = subtask.task_id and "finished" in map(_OUTCOME, subtask.attempts)
            if has_finished or subtask.folded:
                held.pop(subtask.key, None)
            else:
                held[subtask.key] = subtask.index
        with self._lock:
            self._held[vertex.job_id, vertex.name] = held


def _in_natural_order(subtasks: list[Subtask], created: Mapping[str, float | None]) -> Iterable[Subtask]:
    """By label, with `rank=2` before `rank=10`, and then as created or submitted."""
    labels = {
        label: _DIGITS.sub(lambda digits: digits[0].zfill(30), label) for label in {s.label for s in subtasks}
    }

    def order(subtask: Subtask) -> tuple[int, str, float, str]:
        key = subtask.key
        submitted = created.get(key) or (subtask.attempts[0].submitted if subtask.attempts else None)
        return subtask.folded, labels[subtask.label], submitted or math.inf, key

    return sorted(subtasks, key=order)
