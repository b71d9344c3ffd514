"""Picks a look back's target out of a stretch, with the work that it waited for. Free of I/O."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from coordinator.head.history.stretch import Stretch, only
from coordinator.profile.segment import Segment
from coordinator.request.errors import TargetNotFound
from coordinator.request.parsing import is_id_prefix
from coordinator.request.suggestions import match_name, nearest_names
from rayflame_workers.protocol import TrackId, Work
from rayflame_workers.ray_private.records import actor_of


class Choice(NamedTuple):
    title: str
    stretch: Stretch
    asked: list[str]  # as `ProfileData.asked`


def of_job(stretch: Stretch, job_id: str) -> Stretch:
    chosen = only(stretch, lambda _, track: track.work.job_id == job_id)
    pending = [work for work in stretch.pending if work.job_id == job_id]
    return replace(_narrowed(chosen, [job_id]), pending=pending)


def choose(stretch: Stretch, target: str | tuple[str, ...] | None) -> Choice:
    if target is None:
        return Choice("cluster", stretch, [])
    works = {track.work for track in stretch.tracks}
    jobs = {work.job_id: stretch.jobs.get(work.job_id, "") for work in works}
    if isinstance(target, str):
        if name := match_name(target, {work.vertex for work in works}):
            return _with_awaited(f"vertex {name}", stretch, lambda work: work.vertex == name)
        if job_id := _match_job(target, jobs):
            return Choice(f"job {job_id}", of_job(stretch, job_id), [])
        for at in (at for at, character in enumerate(target) if character == "@"):
            if job_id := _match_job(target[at + 1 :].strip(), jobs):
                return choose(of_job(stretch, job_id), target[:at])
    kinds = {"task": {work.task_id for work in works}}
    if isinstance(target, str):
        kinds |= {"actor": {work.actor_id for work in works}, "worker": {work.worker_id for work in works}}
        kinds |= {"job": set(jobs), "node": set(stretch.nodes)}
    found = [
        each for typed in ([target] if isinstance(target, str) else target) if (each := _find(typed, kinds))
    ]
    if not found:
        raise _not_found(target, works, jobs)
    (kind, key), keys = found[0], {key for _, key in found}
    if kind == "job":
        return choose(stretch, key)
    if kind == "node":
        return Choice(f"node {key[:8]}", _narrowed(only(stretch, lambda node_id, _: node_id == key)), [])
    title = f"{kind} {key[:16]}" if len(keys) == 1 else f"{len(keys):,} tasks"
    return _with_awaited(title, stretch, lambda work: getattr(work, f"{kind}_id") in keys)


def _match_job(typed: str, jobs: dict[str, str]) -> str | None:
    """Of a name that several have had, the latest."""
    name = match_name(typed, set(jobs.values()))
    named = [key for key in jobs if typed.lower() == key or (name and jobs[key] == name)]
    return max(named, key=lambda key: bytes.fromhex(key)[::-1], default=None)


def _find(typed: str, kinds: dict[str, set[str | None]]) -> tuple[str, str] | None:
    prefix = typed.lower()
    if prefix in kinds["task"]:
        return "task", prefix
    found = sorted(
        (kind, key) for kind, keys in kinds.items() for key in keys if key and key.startswith(prefix)
    )
    if is_id_prefix(prefix) and len(found) > 1:
        listed = ", ".join(key for _, key in found[:3])
        raise ValueError(f"target {typed} is the beginning of {len(found):,} ids: {listed}.")
    return found[0] if found and is_id_prefix(prefix) else None


def _not_found(
    target: str | tuple[str, ...], works: Collection[Work], jobs: Collection[str]
) -> TargetNotFound:
    what = repr(target) if isinstance(target, str) else "any of these tasks"
    hint = nearest_names(target, {work.vertex for work in works}) if isinstance(target, str) else ""
    if not isinstance(target, str) or is_id_prefix(target):
        hint = "A short task loses its id with age: ask for its vertex or its actor."
    listed = ", ".join(sorted(jobs)[:10]) or "none"
    return TargetNotFound(f"The watch has no samples of {what} in that range. {hint} Its jobs are {listed}.")


def _with_awaited(title: str, stretch: Stretch, is_target: Callable[[Work], bool]) -> Choice:
    followed: set[str | None] = set()

    def is_kept(_: str, track: TrackId) -> bool:
        return is_target(track.work) or track.work.task_id in followed or track.work.actor_id in followed

    while True:
        chosen, known = only(stretch, is_kept), len(followed)
        for columns in (each.columns for each in chosen.segments):
            for wait in map(columns.waits.__getitem__, np.unique(columns.rows.wait).tolist()):
                followed.update(wait.tasks, filter(None, map(actor_of, wait.tasks)))
        if len(followed) == known:
            break
    asked = {track.work.subtask_key: None for track in chosen.tracks if is_target(track.work)}
    jobs = {track.work.job_id for track in chosen.tracks}
    pending = [work for work in stretch.pending if work.job_id in jobs]
    return Choice(title, replace(_narrowed(chosen), pending=pending), list(asked))


def _narrowed(stretch: Stretch, whole_jobs: Collection[str] = ()) -> Stretch:
    """Without what is said of nodes and workers that have no part in it."""
    nodes = {each.node_id for each in stretch.segments if each.tracks}
    workers = {(each.node_id, track.work.pid) for each in stretch.segments for track in each.tracks}
    # Folded tasks may have run in any worker of their job.
    jobs = {*whole_jobs, *(track.work.job_id for track in stretch.tracks if not track.work.pid)}
    for each in stretch.segments:
        workers.update((each.node_id, g.executor) for g in each.gauges.gauges if g.job_id in jobs)

    def with_own_gauges(segment: Segment) -> Segment:
        are_own = [not g.executor or (segment.node_id, g.executor) in workers for g in segment.gauges.gauges]
        return segment._replace(gauges=segment.gauges.only(are_own))

    return replace(
        stretch,
        segments=[with_own_gauges(each) for each in stretch.segments if each.node_id in nodes],
        nodes={key: node for key, node in stretch.nodes.items() if key in nodes},
        losses=[
            each for each in stretch.losses if each.job_id in jobs or (each.node_id, each.pid) in workers
        ],
    )
