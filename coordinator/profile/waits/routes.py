"""Where the time of a wait may go: groups of tracks, from the surest to the merely likely.

In each step the time goes to the first group that has someone there.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from coordinator.profile import pending
from coordinator.profile.columns import Array, Rows
from coordinator.profile.model import Track, Vertex
from coordinator.profile.waits.presence import Lead, Lens, Presence
from rayflame_workers.protocol import SLOT_SECONDS, Frame, Wait, mark
from rayflame_workers.ray_private.records import actor_of

INFERRED = mark("inferred")
QUEUED = mark("queued behind")
OVERHEAD = mark("scheduling and transfers")
NOT_SAMPLED = mark("not sampled")
NO_REQUESTS = mark("no requests")

_SAME_END_SECONDS = 0.025  # Ray records an end up to this late
_NOT_WORK = ("driver", "background", "ray")
_UNREAD = ("denied", "unsupported", "no_attribution", "agent_lost", "no_answer", "late_agent")
_FOLLOWED = (pending.ARGUMENT, pending.ACTOR_BUSY, pending.ACTOR_NOT_UP, pending.PLACEMENT_GROUP)


def pending_mark(work: pending.Pending) -> Frame:
    return mark(f"{work.name or work.kind.replace('_', ' ')} cannot start")


class Group(NamedTuple):
    tracks: Sequence[int]
    lens: Lens
    mark: Frame | None  # what stands between the waiter and these


class Route(NamedTuple):
    groups: Sequence[int]
    otherwise: Frame | None = None  # with none of them there. None: the waiter keeps the time
    through_ray: bool = False  # so part of the time may be Ray's own


class Routes:
    def __init__(self, presence: Presence) -> None:
        self.all: list[Route] = []
        self.groups: list[Group] = []
        self._presence = presence
        self._profile = profile = presence.profile
        self._tracks = presence.owners.tracks
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._known_groups: dict[Hashable, int] = {}
        vertices = list(profile.vertices.values())
        self._vertices: list[Vertex] = [vertices[at] for at in presence.owners.vertex.tolist()]  # by track
        self._work = np.flatnonzero(presence.is_work).tolist()
        self._unseen = NOT_SAMPLED if any(each.cause in _UNREAD for each in profile.problems) else OVERHEAD

    def roots(self) -> list[tuple[int, int]]:
        """For each job that has work: the route that its time begins with, and one of its tracks."""
        owners, asked = self._presence.owners, set(self._profile.asked)
        awaited = {track for wait in self._profile.columns.waits for track in self._running(wait.tasks)}
        jobs: dict[str, list[int]] = defaultdict(list)
        for track in self._work:
            is_asked = owners.subtasks[owners.subtask[track]][2].key in asked
            if is_asked if asked else self._vertices[track].kind not in ("ray", "background"):
                jobs[self._vertices[track].job_id].append(track)
        found = []
        for tracks in jobs.values():
            free = [track for track in tracks if track not in awaited] or tracks
            requests = [track for track in free if self._vertices[track].kind == "serve"]
            driver = [track for track in tracks if self._vertices[track].kind == "driver"]
            groups = [
                self._group(None, lambda own=own: own) for own in ([requests] if requests else [driver, free])
            ]  # type: ignore[misc]
            self.all.append(Route(groups, NO_REQUESTS if requests else NOT_SAMPLED))
            found.append((len(self.all) - 1, (requests or driver or free)[0]))
        return found

    def of(self, tracks: Array, steps: Array, rows: Rows) -> Array:
        """The route of each row, or -1 where its time stays."""
        presence = self._presence
        is_early = presence.is_with_peers(rows) & presence.is_early(tracks, steps)
        leads = np.where(is_early, Lead.PEERS, presence.leads(rows))
        going = np.flatnonzero(leads)
        keys, which = np.unique(np.stack([leads, rows.wait, tracks])[:, going], axis=1, return_inverse=True)
        routes = np.full(len(leads), -1)
        routes[going] = np.array([self._number(*key) for key in keys.T.tolist()], np.int64)[which.ravel()]
        return routes

    def _number(self, lead: int, wait: int, track: int) -> int:
        key = (lead, wait, -1 if lead == Lead.TASKS else track)
        if key not in self._numbers:
            self._numbers[key] = len(self.all)
            self.all.append(self._route(Lead(lead), wait, self._tracks[track]))
        return self._numbers[key]

    def _route(self, lead: Lead, wait_number: int, track: Track) -> Route:
        wait, job_id = self._profile.columns.waits[wait_number], self._vertices[track.number].job_id
        if lead is Lead.TASKS:
            return self._to_tasks(wait, job_id, wait_number in self._open_waits)
        if lead is Lead.PEERS:
            team = int(self._presence.team[track.number])
            peers = lambda: np.flatnonzero(self._presence.is_work & (self._presence.team == team)).tolist()  # noqa: E731
            return Route([self._group((lead, team), peers, Lens.WORK, INFERRED)])
        neighbours = self._processes[track.node_id, track.pid]
        if lead is Lead.COLLECTOR:
            return Route([self._group((lead, track.node_id, track.pid), lambda: neighbours, Lens.COLLECTOR)])
        if lead is Lead.HELPERS:
            if wait.kind == "child":
                helpers = [each for pid in wait.ids for each in self._processes.get((track.node_id, pid), ())]
            else:
                helpers = [each for each in neighbours if self._tracks[each].tid in wait.ids]
            # Of a pool, only those that have something to do.
            lenses = (Lens.WORK, Lens.ALL) if wait.kind == "thread" or not wait.any_one else (Lens.WORK,)
            return Route([self._group(None, lambda: helpers, lens) for lens in lenses])
        if lead is Lead.CHILDREN:
            key = self._presence.owners.subtasks[self._presence.owners.subtask[track.number]][2].key
            children = self._children.get(key, []) if track.role != "child" else []
            return Route([self._group(None, lambda: children, Lens.WORK, INFERRED)])
        if lead is Lead.DEPLOYMENT:
            replicas = lambda: [t for t in self._work if self._vertices[t].name == wait.detail]  # noqa: E731
            return Route([self._group((lead, wait.detail), replicas, Lens.ALL, QUEUED)])
        stalled = [
            w for w in self._profile.pending if w.job_id == job_id and w.stalled and w.reason not in _FOLLOWED
        ]
        pool = self._pool(job_id, "data" if lead is Lead.DATA else "all")
        return Route([pool], pending_mark(stalled[0]) if stalled else None, True)

    def _to_tasks(self, wait: Wait, job_id: str, outlasts: bool) -> Route:
        """`outlasts`: the wait had not ended when the window did."""
        running = self._running(wait.tasks)
        waiting = [self._pending[task] for task in wait.tasks if task in self._pending] if outlasts else []
        groups = []
        if len(wait.tasks) > 1 and running and not (wait.any_one or waiting):
            ends = self._ends[running]
            last = np.array(running)[ends >= ends.max() - _SAME_END_SECONDS].tolist()
            groups.append(self._group(None, lambda: last))
        if running:
            groups.append(self._group(None, lambda: running))
        actors = frozenset(
            filter(None, (actor_of(task) for task in wait.tasks if task not in self._done_at_once))
        )
        if actors:
            is_queued = outlasts or bool(running)
            calls = lambda: [track for actor in actors for track in self._actors.get(actor, ())]  # noqa: E731
            groups.append(self._group((actors, is_queued), calls, Lens.ALL, QUEUED if is_queued else None))
        waiting += [self._pending[actor] for actor in actors if actor in self._pending] if outlasts else []
        if not wait.tasks and not wait.unread and outlasts:  # as the reference of `pg.ready()` is
            waiting += [w for w in self._profile.pending if (w.job_id, w.kind) == (job_id, "placement_group")]
        if stalled := [work for work in waiting if work.stalled and work.reason not in _FOLLOWED]:
            return Route(groups, pending_mark(stalled[0]), True)
        # No record lists a task's arguments. But if the wait has ended, so has whatever it needed.
        groups.append(self._pool(job_id, "all" if outlasts else "ended"))
        stalled = [
            w for w in self._profile.pending if w.job_id == job_id and w.stalled and w.reason not in _FOLLOWED
        ]
        return Route(groups, pending_mark(stalled[0]) if stalled and outlasts else self._unseen, True)

    def _pool(self, job_id: str, which: str) -> int:
        def members() -> list[int]:
            own = [t for t in self._work if self._vertices[t].job_id == job_id]
            own = [t for t in own if self._vertices[t].kind not in _NOT_WORK]
            if which == "data":
                return [track for track in own if self._vertices[track].kind == "data"]
            return [t for t in own if which == "all" or self._ends[t] < math.inf or self._is_outside_calls(t)]

        return self._group((job_id, which), members, Lens.WORK, INFERRED)

    def _is_outside_calls(self, track: int) -> bool:
        return bool(self._presence.owners.attempt[track] < 0) or self._vertices[track].kind in (
            "train",
            "tune",
        )

    def _group(
        self,
        key: Hashable,
        tracks: Callable[[], Sequence[int]],
        lens: Lens = Lens.ALL,
        via: Frame | None = None,
    ) -> int:
        """Groups with a `key` are shared, and are listed only once."""
        if key is None or key not in self._known_groups:
            self._known_groups[key] = len(self.groups)
            self.groups.append(Group(tracks(), lens, via))
        return self._known_groups[key]

    def _running(self, tasks: Iterable[str]) -> list[int]:
        return [track for task in tasks for track in self._tasks.get(task, ())]

    @cached_property
    def _tasks(self) -> dict[str, list[int]]:
        tasks = defaultdict(list)
        for attempt in self._presence.owners.attempts:
            tasks[attempt.task_id] += [track.number for track in attempt.tracks if track.role == "task"]
        return tasks

    @cached_property
    def _actors(self) -> dict[str | None, list[int]]:
        owners, actors = self._presence.owners, defaultdict(list)
        for track in self._work:
            actors[owners.subtasks[owners.subtask[track]][2].actor_id].append(track)
        return actors

    @cached_property
    def _children(self) -> dict[str, list[int]]:
        """By the key of a subtask."""
        owners, children = self._presence.owners, defaultdict(list)
        for track in self._tracks:
            if track.role == "child":
                children[owners.subtasks[owners.subtask[track.number]][2].key].append(track.number)
        return children

    @cached_property
    def _processes(self) -> dict[tuple[str, int], list[int]]:
        processes = defaultdict(list)
        for track in self._tracks:
            processes[track.node_id, track.pid].append(track.number)
        return processes

    @cached_property
    def _ends(self) -> Array:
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
    def _done_at_once(self) -> set[str]:
        """Calls that had ended within the first step, and so say nothing of their actors later on."""
        first = self._presence.micros[0] / 1e6
        return {task for task, tracks in self._tasks.items() if tracks and self._ends[tracks].max() <= first}

    @cached_property
    def _open_waits(self) -> set[int]:
        presence, rows = self._presence, self._profile.columns.rows
        steps = presence.step_of(rows)
        last, before = (set(np.unique(rows.wait[steps == presence.steps - back]).tolist()) for back in (1, 2))
        return last & before if presence.steps > 1 else last

    @cached_property
    def _pending(self) -> dict[str, pending.Pending]:
        """By the id of a task, or of an actor that is not up."""
        return {
            key: work
            for work in self._profile.pending
            for key in (*work.task_ids, *(work.actor_ids if work.kind == "actor" else ()))
        }
