"""Keeps track of a node's executors and their child processes. Nothing else is ever sampled."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.cluster import Cluster, NoAnswer
from rayflame_workers.ray_private.records import ActorRecord, NodeRecord, WorkerRecord

SURVEY_SECONDS = 0.3
_STALLED_RAYLET_SECONDS = 10.0


class Member(NamedTuple):
    """A process that may be sampled."""

    pid: int
    executor: WorkerRecord  # itself, or the one that it descends from


class Survey:
    def __init__(self, cluster: Cluster, node: NodeRecord) -> None:
        self.members: list[Member] = []  # replaced whole, executors first
        self._cluster = cluster
        self._node = node
        self._lock = threading.Lock()
        self._actors: dict[str, ActorRecord] = {}
        self._parents: dict[int, int] = {}
        self._stalled_until = 0.0

    def run(self) -> None:
        while True:
            time.sleep(SURVEY_SECONDS)
            self.refresh()

    def refresh(self) -> None:
        with self._lock, suppress(NoAnswer):
            executors = self._executors()
            in_use = {executor.actor_id for executor in executors}
            if len(self._actors) > 4 * len(in_use) + 1000:
                self._actors = {key: actor for key, actor in self._actors.items() if key in in_use}
            members = [Member(each.pid, each) for each in executors if not self.is_own(each.actor_id)]
            self.members = members + self._descendants(members, {each.pid for each in executors})

    def actor(self, actor_id: str | None) -> ActorRecord | None:
        if actor_id is None:
            return None
        known = self._actors.get(actor_id)
        if known is None or known.state not in ("ALIVE", "DEAD"):  # its repr comes after its constructor
            with suppress(NoAnswer):
                known = self._cluster.actor(actor_id) or known
            if known:
                self._actors[actor_id] = known
        return known

    def is_own(self, actor_id: str | None) -> bool:
        actor = self.actor(actor_id)
        return actor is not None and actor.namespace == NAMESPACE

    def _executors(self) -> list[WorkerRecord]:
        node_id = self._node.node_id
        if time.monotonic() >= self._stalled_until:
            with suppress(NoAnswer):
                return self._cluster.executors_of(self._node)
            self._stalled_until = time.monotonic() + _STALLED_RAYLET_SECONDS
        # One frozen worker silences its raylet, and that worker is the very one that the user looks for.
        actors = {actor.worker_id: actor.actor_id for actor in self._cluster.actors()}
        return [
            worker._replace(actor_id=actors.get(worker.worker_id))
            for worker in self._cluster.workers()
            if worker.node_id == node_id
        ]

    def _descendants(self, members: list[Member], executor_pids: set[int]) -> list[Member]:
        self._parents = {pid: self._parents.get(pid) or _parent(pid) for pid in psutil.pids()}
        children: dict[int, list[int]] = {}
        for pid, parent in self._parents.items():
            if pid not in executor_pids:
                children.setdefault(parent, []).append(pid)
        found: list[Member] = []
        todo = list(members)
        while todo:
            parent, executor = todo.pop()
            for pid in children.pop(parent, ()):
                if not (executor.is_driver and _is_ray_daemon(pid)):
                    found.append(Member(pid, executor))
                    todo.append(found[-1])
        return found


def _parent(pid: int) -> int:
    try:
        return psutil.Process(pid).ppid() or -1
    except psutil.Error:
        return -1


def _is_ray_daemon(pid: int) -> bool:
    try:
        words = psutil.Process(pid).cmdline()[:3]
    except psutil.Error:
        return True
    return any(path in word for word in words for path in names.DAEMON_PATHS)
