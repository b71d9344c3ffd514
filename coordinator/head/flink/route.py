"""Flink's flame graph route: serves the last result at once, and starts the next round behind it."""

from __future__ import annotations

import asyncio

from coordinator.head.flink import cache
from coordinator.head.history.library import Flight, Library
from coordinator.head.rounds.outcomes import ended_subtasks
from coordinator.head.rounds.workshop import Workshop
from coordinator.head.targets.catalog import Entry, read_catalog
from coordinator.head.targets.finder import ask_ray, patiently
from coordinator.head.targets.jobs import find_job
from coordinator.head.targets.lookup import NotFoundYet, vertex_target
from coordinator.head.targets.plan import Plan
from coordinator.profile.model import Attempt, ProfileData, Subtask, Vertex
from coordinator.report import queries
from coordinator.report.profile import Profile
from coordinator.request.errors import Busy, TargetNotFound
from coordinator.request.messages import DEFAULT_INTERVAL, DEFAULT_MAX, FlinkKey
from coordinator.request.suggestions import match_name, nearest_names
from rayflame_workers.protocol import Selection

_EVENT_FLUSH_SECONDS = 1.2


class FlinkRoute:
    def __init__(self, shop: Workshop, library: Library) -> None:
        self._shop = shop
        self._library = library
        self._cache = cache.FlinkCache(shop.epoch)

    async def read(self, key: FlinkKey, view: str, may_start: bool) -> bytes:
        placeholder = cache.NO_RESULT_YET
        if self._cache.needs_round(key):  # as it does for every key with a submission id
            job_id = find_job(key.job_id, await ask_ray(self._shop.cluster.jobs))
            key = key._replace(job_id=job_id, vertex=key.vertex.removesuffix(f"@{job_id}"))
        if self._cache.needs_round(key) and not (self._cache.read(key) and not may_start):
            try:
                key, placeholder = await self._refresh(key, may_start)
            except (TargetNotFound, Busy):
                if not self._cache.read(key):
                    raise
        result = self._cache.read(key)
        if result is None:
            return queries.as_json({"endTimestamp": placeholder})
        try:
            tree = await self._library.read(result.profile_id, lambda profile: _tree(profile, key, view))
        except TargetNotFound:  # it has left the history
            self._cache.forget(result.profile_id)
            return queries.as_json({"endTimestamp": cache.NO_RESULT_YET})
        return b'{"endTimestamp":%d,"data":%s}' % (round(result.ended * 1000), tree)

    def follow(self, flight: Flight, subtask: int | None = None) -> None:
        """Keeps the result of a round for one vertex, whoever asked for it."""
        round_ = flight.runner.round
        selection = round_.plan.selection
        if selection.job_id is None or selection.vertex is None or round_.plan.dump:
            return
        key = FlinkKey(selection.job_id, selection.vertex, subtask)
        self._cache.started(round_.id, key)

        def finished(task: asyncio.Task[Profile]) -> None:
            profile = None if task.cancelled() or task.exception() else task.result()
            self._cache.finished(round_.id, _result(profile, key) if profile else None)

        flight.result.add_done_callback(finished)

    async def _refresh(self, key: FlinkKey, may_start: bool) -> tuple[FlinkKey, int]:
        """Returns the key as Ray spells it, and what to answer while there is no result."""
        entry = await patiently(self._entry, key, seconds=_EVENT_FLUSH_SECONDS)
        key = key._replace(vertex=entry.name)
        if not self._cache.needs_round(key):
            return key, cache.NO_RESULT_YET
        if not (entry.runners or entry.pending or entry.running_is_cut or entry.pending_is_cut):
            return key, cache.ENDED
        title, selection = vertex_target(key.job_id, key.vertex)
        if key.subtask is not None:
            narrowed = await self._select_subtask(entry, key.subtask, selection)
            if narrowed is None:
                return key, cache.ENDED
            title, selection = f"{title}, subtask {key.subtask}", narrowed
        if not may_start:
            return key, cache.TRIGGER_IS_OFF
        if self._cache.needs_round(key):
            self.follow(
                self._library.launch(Plan(title, selection, DEFAULT_INTERVAL, DEFAULT_MAX)), key.subtask
            )
        return key, cache.NO_RESULT_YET

    def _entry(self, key: FlinkKey) -> Entry:
        catalog = read_catalog(self._shop.cluster, key.job_id, with_ended=True)
        entries = catalog.entries
        names = [entry.name for entry in entries.values() if entry.is_named]
        name = match_name(key.vertex, names)
        if name is None:
            absent = f"Job {key.job_id} has no vertex {key.vertex[:200]!r}."
            raise NotFoundYet(" ".join([absent, nearest_names(key.vertex, names), *catalog.missing]))
        return entries[key.job_id, name]

    async def _select_subtask(self, entry: Entry, index: int, selection: Selection) -> Selection | None:
        """None if the subtask with that index has ended."""
        numbering = self._shop.numbering
        vertex = Vertex(entry.name, entry.job_id, entry.kind)
        for runner in entry.runners.values():
            submitted = [Attempt("", 0, "", 0, "", "", submitted=runner.submitted)]
            vertex.subtasks.append(Subtask(0, runner.label, runner.task_id, runner.actor_id, submitted))
        held = numbering.held(entry.job_id, entry.name)
        absent = numbering.absent(vertex)
        ended = await ask_ray(ended_subtasks, self._shop.cluster, absent, False)
        await asyncio.to_thread(numbering.assign, vertex, ended)
        for subtask in vertex.subtasks:
            if subtask.index == index:
                return selection._replace(
                    actor_id=subtask.actor_id, task_ids=(subtask.task_id,) if subtask.task_id else ()
                )
        if index in held.values():
            return None
        indexes = ", ".join(str(each) for each in sorted(subtask.index for subtask in vertex.subtasks)[:10])
        raise TargetNotFound(
            f"Vertex {entry.name!r} has no running subtask {index}. It has {indexes or 'none'}."
        )


def _result(profile: Profile, key: FlinkKey) -> cache.Result:
    vertices = [profile.vertices[key.vertex]] if key.vertex in profile.vertices else profile.vertices.values()
    indexes = frozenset(each.index for vertex in vertices for each in vertex.subtasks)
    covered = indexes if key.subtask is None else frozenset([key.subtask])
    return cache.Result(profile.id, profile.started, profile.started + profile.seconds, covered)


def _tree(profile: ProfileData, key: FlinkKey, view: str) -> bytes:
    """The profile holds this vertex and what it waited for, or nothing if it had no samples."""
    vertex = profile.vertices.get(key.vertex)
    if vertex and any(subtask.index == key.subtask for subtask in vertex.subtasks):
        return queries.tree(profile, key.vertex, key.subtask, view)
    return queries.tree(profile, key.vertex if vertex else None, view=view)
