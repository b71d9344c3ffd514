"""Where the time of a wait may go: groups of tracks, from the surest to the merely likely.

In each step the time goes to the first group that has someone there.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from coordinator.profile import pending
from coordinator.profile.columns import Array, Rows
from coordinator.profile.model import ProfileData, Track, Vertex
from coordinator.profile.waits.index import Index
from coordinator.profile.waits.presence import Lead, Lens, Presence
from rayflame_workers.protocol import Frame, Wait, mark
from rayflame_workers.ray_private.records import actor_of

INFERRED = mark("inferred")
QUEUED = mark("queued behind")
OVERHEAD = mark("scheduling and transfers")
NOT_SAMPLED = mark("not sampled")
NO_REQUESTS = mark("no requests")

_SAME_END_SECONDS = 0.025  # Ray records an end up to this late
_FULL, _HALF = 0.85, 0.5  # of the window
_KINDS = {"data": ("data",), "trials": ("train", "tune")}
_NOT_WORK = ("driver", "background", "ray")
_UNREAD = ("denied", "unsupported", "no_attribution", "agent_lost", "no_answer", "late_agent")
_FOLLOWED = (pending.ARGUMENT, pending.ACTOR_BUSY, pending.ACTOR_NOT_UP, pending.PLACEMENT_GROUP)


def pending_mark(work: pending.Pending) -> Frame:
    name = work.name or work.kind.replace("_", " ")
    return mark(f"{name} {'cannot start' if work.is_shut_out else 'has not started'}")


def has_unread_work(profile: ProfileData) -> bool:
    return any(each.cause in _UNREAD for each in profile.problems)


def is_full_pool(vertex: Vertex, seconds: float) -> bool:
    """Whether it is an operator of Ray Data whose actors were all in calls nearly all the time."""
    return vertex.kind == "data" and all(
        subtask.actor_id
        and sum(int(track.rows.micros.sum()) for track in subtask.tracks if track.role == "task")
        >= _FULL * seconds * 1e6
        for subtask in vertex.subtasks
    )


def _first_stalled(works: Iterable[pending.Pending]) -> Frame | None:
    stalled = [work for work in works if work.stalled and work.reason not in _FOLLOWED]
    return pending_mark(max(stalled, key=lambda work: work.is_shut_out)) if stalled else None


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
        self._index = Index(presence)
        self._tracks = presence.owners.tracks
        self._numbers: dict[tuple[int, int, int], int] = {}
        self._known_groups: dict[Hashable, int] = {}
        vertices = list(profile.vertices.values())
        self._vertices: list[Vertex] = [vertices[at] for at in presence.owners.vertex.tolist()]  # by track
        self._unseen = NOT_SAMPLED if has_unread_work(profile) else OVERHEAD

    def roots(self) -> list[tuple[int, int]]:
        """For each job that has work: the route that its time begins with, and one of its tracks.

        A driver that only sleeps has left the job to loops in its workers, if there are any that wait.
        """
        asked = set(self._profile.asked)
        awaited = {track for wait in self._profile.columns.waits for track in self._index.running(wait.tasks)}
        jobs: dict[str, list[int]] = defaultdict(list)
        for track in self._index.work:
            if (
                self._index.subtask(track).key in asked
                if asked
                else self._vertices[track].kind not in ("ray", "background")
            ):
                jobs[self._vertices[track].job_id].append(track)
        found = []
        for tracks in jobs.values():
            free = [track for track in tracks if track not in awaited] or tracks
            requests = self._entrances([track for track in tracks if self._vertices[track].kind == "serve"])
            driver = [track for track in tracks if self._vertices[track].kind == "driver"]
            if driver and all(self._is_mostly(track, "sleep", _FULL) for track in driver):
                driver = [track for track in free if self._is_mostly(track, "tasks", _HALF)] or driver
            groups = [self._group(own) for own in ([requests] if requests else [driver, free])]
            self.all.append(Route(groups, NO_REQUESTS if requests else NOT_SAMPLED))
            found.append((len(self.all) - 1, (requests or driver or free)[0]))
        return found

    def _is_mostly(self, track: int, kind: str, share: float) -> bool:
        """Whether it spends that share of the window in waits of that kind."""
        rows, waits = self._tracks[track].rows, self._profile.columns.waits
        numbers = [each for each in np.unique(rows.wait).tolist() if waits[each].kind == kind]
        return bool(rows.micros[np.isin(rows.wait, numbers)].sum() >= share * self._profile.seconds * 1e6)

    def _entrances(self, replicas: list[int]) -> list[int]:
        """Of these tracks, those of the deployments that no other one was seen to call."""
        waits, called = self._profile.columns.waits, set()
        for track in replicas:
            for wait in map(waits.__getitem__, np.unique(self._tracks[track].rows.wait).tolist()):
                called.add(wait.detail if wait.kind == "deployment" else "")
                called.update(self._index.deployments.get(actor_of(task), "") for task in wait.tasks)
        return [track for track in replicas if self._vertices[track].name not in called] or replicas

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
        process = track.node_id, track.pid
        match lead:
            case Lead.TASKS:
                return self._to_tasks(wait, job_id, wait_number in self._index.open_waits)
            case Lead.HELPERS:
                return self._to_helpers(wait, track)
            case Lead.PEERS:
                teams = self._presence.team
                peers = (each for each in self._index.work if teams[each] == teams[track.number])
                return Route([self._group(peers, Lens.WORK, INFERRED, key=(lead, teams[track.number]))])
            case Lead.COLLECTOR:
                return Route(
                    [self._group(self._index.processes[process], Lens.COLLECTOR, key=(lead, process))]
                )
            case Lead.CHILDREN:
                children = (
                    self._index.children.get(self._index.subtask(track.number).key, ())
                    if track.role != "child"
                    else ()
                )
                return Route([self._group(children, Lens.WORK, INFERRED)])
            case Lead.COROUTINES:
                others = self._group(self._index.processes[process], Lens.WORK, INFERRED, key=(lead, process))
                return Route([self._group([track.number], Lens.LEAVES), others])
            case Lead.DEPLOYMENT:
                replicas = (each for each in self._index.work if self._vertices[each].name == wait.detail)
                return Route([self._group(replicas, Lens.ALL, QUEUED, key=(lead, wait.detail))])
            case Lead.LOCK:
                calls = (each for each in self._index.processes[process] if self._presence.is_work[each])
                return Route([self._group(calls, Lens.UNLOCKED, INFERRED, key=(lead, process))])
            case Lead.QUEUE:
                return self._to_other_end(track)
        pool = self._pool(job_id, "data" if lead is Lead.DATA else "all")
        groups = [pool]
        if lead is not Lead.JOB:
            groups.insert(
                0, self._full_operators(job_id) if lead is Lead.DATA else self._pool(job_id, "trials")
            )
        idle = None if lead is Lead.JOB else self._unseen  # a library starts its actors, or ends them
        return Route(groups, _first_stalled(self._pending_in(job_id)) or idle, through_ray=True)

    def _full_operators(self, job_id: str) -> int:
        """A pool of actors that never rests limits its pipeline, however far other operators run ahead."""
        tracks = (
            track.number
            for vertex in self._profile.vertices.values()
            if vertex.job_id == job_id and is_full_pool(vertex, self._profile.seconds)
            for subtask in vertex.subtasks
            for track in subtask.tracks
            if track.role == "task"
        )
        return self._group(tracks, Lens.WORK, INFERRED, key=(job_id, "full"))

    def _to_other_end(self, track: Track) -> Route:
        """A queue does not know who fills or empties it. The waiter's own kind are on its own side."""
        vertex, process = self._vertices[track.number], (track.node_id, track.pid)
        threads = (
            each
            for each in self._index.processes[process]
            if each != track.number
            and not (track.role == self._tracks[each].role == "task" and self._vertices[each] is vertex)
            and not self._index.only_awaits_events(each)
        )
        stages = (
            each
            for each in self._index.work
            if (other := self._vertices[each]) is not vertex
            and other.job_id == vertex.job_id
            and other.kind not in _NOT_WORK
        )
        groups = [
            self._group(threads, Lens.WORK, INFERRED),
            self._group(stages, Lens.WORK, INFERRED, key=(Lead.QUEUE, id(vertex))),
        ]
        return Route(groups)

    def _to_helpers(self, wait: Wait, track: Track) -> Route:
        if wait.kind == "child":
            helpers = [
                each for pid in wait.ids for each in self._index.processes.get((track.node_id, pid), ())
            ]
        else:
            helpers = [
                t for t in self._index.processes[track.node_id, track.pid] if self._tracks[t].tid in wait.ids
            ]
        # The idle children of a pool wait for input, and are nobody's cause.
        lenses = (Lens.WORK,) if wait.kind == "child" and wait.any_one else (Lens.WORK, Lens.ALL)
        return Route([self._group(helpers, lens) for lens in lenses])

    def _to_tasks(self, wait: Wait, job_id: str, outlasts: bool) -> Route:
        """`outlasts`: the wait was still seen at the end of the window."""
        running = self._index.running(wait.tasks)
        if outlasts and len(running) >= len(wait.tasks) and np.isfinite(self._index.ends[running]).all():
            outlasts = False  # it ended with the window, as the last wait of a recording does
        actors = frozenset(
            filter(None, (actor_of(task) for task in wait.tasks if task not in self._index.done_at_once))
        )
        unstarted = [
            self._index.pending[key]
            for key in (*wait.tasks, *actors)
            if outlasts and key in self._index.pending
        ]
        groups = []
        if len(wait.tasks) > 1 and running and not (wait.any_one or unstarted):
            ends = self._index.ends[running]
            groups.append(self._group(compress(running, ends >= ends.max() - _SAME_END_SECONDS)))
        if running:
            groups.append(self._group(running))
        if actors:
            via = (
                QUEUED if outlasts or running else None
            )  # else the call may just have been too short to be seen
            calls = (track for actor in actors for track in self._index.actors.get(actor, ()))
            groups.append(self._group(calls, Lens.ALL, via, key=(actors, via)))
        # Work that waits for busy holders waits for what they do, like any other that has not started.
        if stalled := _first_stalled(work for work in unstarted if work.is_shut_out or not work.holders):
            return Route(groups, stalled, through_ray=True)
        # No record lists a task's arguments. But if the wait has ended, so has whatever it needed.
        groups.append(self._pool(job_id, "all" if outlasts else "ended"))
        stalled = _first_stalled(self._pending_in(job_id)) if outlasts else None
        return Route(groups, stalled or self._unseen, through_ray=True)

    def _pool(self, job_id: str, which: str) -> int:
        """The job's work: all of it, some kinds of it, or its calls that ended within the window."""

        def belongs(track: int) -> bool:
            vertex = self._vertices[track]
            if vertex.job_id != job_id or vertex.kind in _NOT_WORK:
                return False
            if which in _KINDS:
                return vertex.kind in _KINDS[which]
            is_endless = self._presence.owners.attempt[track] < 0 or vertex.kind in _KINDS["trials"]
            return which == "all" or is_endless or self._index.ends[track] < math.inf

        return self._group(filter(belongs, self._index.work), Lens.WORK, INFERRED, key=(job_id, which))

    def _group(
        self, tracks: Iterable[int], lens: Lens = Lens.ALL, via: Frame | None = None, key: Hashable = None
    ) -> int:
        """Groups with a `key` are shared, and their tracks are gone through only once."""
        if key is None or key not in self._known_groups:
            self._known_groups[key] = len(self.groups)
            self.groups.append(Group(list(tracks), lens, via))
        return self._known_groups[key]

    def _pending_in(self, job_id: str) -> Iterable[pending.Pending]:
        return (work for work in self._profile.pending if work.job_id == job_id)
