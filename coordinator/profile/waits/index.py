"""From what a wait names, such as a task, an actor or a process, to its tracks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from coordinator.profile.columns import Array
from coordinator.profile.model import Subtask
from coordinator.profile.pending import Pending
from coordinator.profile.waits.presence import PARKED, Presence
from rayflame_workers.protocol import SLOT_SECONDS


class Index:
    def __init__(self, presence: Presence) -> None:
        self._presence = presence
        self._profile = presence.profile
        self._tracks = presence.owners.tracks
        self.work: list[int] = np.flatnonzero(presence.is_work).tolist()

    def subtask(self, track: int) -> Subtask:
        owners = self._presence.owners
        return owners.subtasks[int(owners.subtask[track])][2]

    def running(self, tasks: Iterable[str]) -> list[int]:
        return [track for task in tasks for track in self.tasks.get(task, ())]

    def only_awaits_events(self, track: int) -> bool:
        """Nearly all its time, as a heartbeat's thread does."""
        rows, places = self._tracks[track].rows, self._profile.places
        is_parked = np.array([places[stack].holds_callers for stack in rows.stack.tolist()], bool)
        return bool(rows.micros[is_parked].sum() > PARKED * rows.micros.sum())

    @cached_property
    def tasks(self) -> dict[str, list[int]]:
        tasks: dict[str, list[int]] = defaultdict(list)
        for attempt in self._presence.owners.attempts:
            tasks[attempt.task_id] += [track.number for track in attempt.tracks if track.role == "task"]
        return tasks

    @cached_property
    def actors(self) -> dict[str | None, list[int]]:
        actors = defaultdict(list)
        for track in self.work:
            actors[self.subtask(track).actor_id].append(track)
        return actors

    @cached_property
    def deployments(self) -> dict[str | None, str]:
        """By the id of a replica's actor."""
        vertices = (each for each in self._profile.vertices.values() if each.kind == "serve")
        return {subtask.actor_id: vertex.name for vertex in vertices for subtask in vertex.subtasks}

    @cached_property
    def children(self) -> dict[str, list[int]]:
        """By the key of a subtask."""
        children = defaultdict(list)
        for track in self._tracks:
            if track.role == "child":
                children[self.subtask(track.number).key].append(track.number)
        return children

    @cached_property
    def processes(self) -> dict[tuple[str, int], list[int]]:
        processes = defaultdict(list)
        for track in self._tracks:
            processes[track.node_id, track.pid].append(track.number)
        return processes

    @cached_property
    def ends(self) -> Array:
        """When each track's call ended, in seconds of the window. Infinite if it had not."""
        presence, started = self._presence, self._profile.started
        last_seen = (presence.spans[1] + 1) * presence.slots * SLOT_SECONDS
        recorded = [
            each.ended - started if each.ended else math.inf if each.outcome == "running" else math.nan
            for each in presence.owners.attempts
        ]
        ends = np.array([*recorded, math.nan])[presence.owners.attempt]
        # While a profile is being taken, every attempt counts as running.
        is_gone = np.isnan(ends) | (np.isinf(ends) & (presence.spans[1] < presence.steps - 2))
        return np.where(is_gone, last_seen, ends)

    @cached_property
    def done_at_once(self) -> set[str]:
        """Calls that had ended within the first step, and so say nothing of their actors later on."""
        first = self._presence.micros[0] / 1e6
        is_over = (self.ends <= first).tolist()
        return {task for task, own in self.tasks.items() if own and all(map(is_over.__getitem__, own))}

    @cached_property
    def open_waits(self) -> set[int]:
        presence, last, before = self._presence, set[int](), set[int]()
        for _, rows in self._profile.columns.chunks():
            steps = presence.step_of(rows)
            for back, seen in enumerate((last, before), 1):
                seen.update(np.unique(rows.wait[steps == presence.steps - back]).tolist())
        return last & before if presence.steps > 1 else last

    @cached_property
    def pending(self) -> dict[str, Pending]:
        """By the id of a task, or of an actor that is not up."""
        return {
            key: work
            for work in self._profile.pending
            for key in (*work.task_ids, *(work.actor_ids if work.kind == "actor" else ()))
        }
