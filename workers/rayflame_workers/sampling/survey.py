"""Keeps track of a node's executors and their child processes. Nothing else is ever sampled."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import psutil

from rayflame_workers.meters.board import Board
from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.cluster import Cluster, NoAnswer
from rayflame_workers.ray_private.records import ActorRecord, NodeRecord, WorkerRecord

SURVEY_SECONDS = 0.3
_SLOWEST_SURVEY_SECONDS = 2.0
_BUDGET_SHARE = 0.25
_REST_SECONDS = 0.1  # between two surveys, however many rounds ask for one
_CATCH_UP_SECONDS = 1.5
_STALLED_RAYLET_SECONDS = 10.0


class Member(NamedTuple):
    """A process that may be sampled."""

    pid: int
    executor: WorkerRecord  # itself, or the one that it descends from


class Survey:
    def __init__(self, cluster: Cluster, node: NodeRecord, board: Board) -> None:
        self.members: list[Member] = []  # replaced whole, executors first
        self._cluster = cluster
        self._node = node
        self._board = board
        self._wanted = threading.Event()
        self._asking = threading.Lock()
        self._done = threading.Condition()
        self._began_at = -math.inf  # of the latest survey that has ended
        self._fault: Exception | None = None
        self._running: dict[str, list[str]] = {}  # by worker, until the next survey
        self._unsettled: set[str] = set()  # the actors that have been asked for since the last survey
        self._actors: dict[str, ActorRecord] = {}
        self._parents: dict[int, int] = {}
        self._stalled_until = 0.0

    def run(self, largest_budget: Callable[[], float | None]) -> None:
        while True:
            self._wanted.clear()
            began, cpu_seconds = time.monotonic(), time.thread_time()
            try:
                self._refresh()
                self._fault = None
            except Exception as error:  # a round must hear of it, and later ones must still work
                self._fault = error
            with self._done:
                self._began_at = began
                self._done.notify_all()
            pause = (time.thread_time() - cpu_seconds) / (_BUDGET_SHARE * (largest_budget() or 1.0))
            time.sleep(_REST_SECONDS)
            self._wanted.wait(min(max(pause, SURVEY_SECONDS), _SLOWEST_SURVEY_SECONDS) - _REST_SECONDS)

    def catch_up(self) -> None:
        """Waits for a survey that begins after now, which all callers share. If it is slow, the last does."""
        now = time.monotonic()
        self._wanted.set()
        with self._done:
            self._done.wait_for(lambda: self._began_at > -math.inf)
            self._done.wait_for(lambda: self._began_at >= now, now + _CATCH_UP_SECONDS - time.monotonic())
        if fault := self._fault:
            raise fault

    def running_tasks(self, executor: WorkerRecord) -> list[str]:
        with self._asking:
            running = self._running
            if executor.worker_id not in running:
                running[executor.worker_id] = self._cluster.running_tasks(executor)
            return running[executor.worker_id]

    def _refresh(self) -> None:
        self._running, self._unsettled = {}, set()
        with suppress(NoAnswer):
            executors = self._executors()
            in_use = {executor.actor_id for executor in executors}
            if len(self._actors) > 4 * len(in_use) + 1000:
                self._actors = {key: actor for key, actor in self._actors.items() if key in in_use}
            theirs = [each for each in executors if not (self.is_own(each.actor_id) or _is_dashboard(each))]
            members = [Member(each.pid, each) for each in theirs]
            self.members = members + self._descendants(members, {each.pid for each in executors})

    def actor(self, actor_id: str | None) -> ActorRecord | None:
        if actor_id is None:
            return None
        known = self._actors.get(actor_id)
        is_settled = known and known.state in ("ALIVE", "DEAD")  # its repr comes after its constructor
        if not is_settled and actor_id not in self._unsettled:
            with suppress(NoAnswer):
                known = self._cluster.actor(actor_id) or known
            self._unsettled.add(actor_id)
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
                executors, self._board.stock = self._cluster.executors_of(self._node)
                return executors
            self._board.stock = None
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


def _is_dashboard(executor: WorkerRecord) -> bool:
    """It runs no job's code, and nothing could open it where processes are closed."""
    with suppress(psutil.Error):
        if executor.is_driver:
            return bool(names.DASHBOARD_COMMAND.match(" ".join(psutil.Process(executor.pid).cmdline())))
    return False


def _is_ray_daemon(pid: int) -> bool:
    try:
        words = psutil.Process(pid).cmdline()[:3]
    except psutil.Error:
        return True
    return any(path in word for word in words for path in names.DAEMON_PATHS)
