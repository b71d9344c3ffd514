"""Names the work behind a ledger. This may ask Ray, so it happens once per batch and not per tick."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

import psutil

from rayflame_workers.attribution.naming import Hints, name_work
from rayflame_workers.attribution.process import Process
from rayflame_workers.protocol import NAMESPACE, Work
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.cluster import Cluster, NoAnswer
from rayflame_workers.ray_private.records import ActorRecord, WorkerRecord, actor_of
from rayflame_workers.readers.calls import Call
from rayflame_workers.sampling.survey import SURVEY_SECONDS, Survey
from rayflame_workers.sampling.tally import Ledger

_CLOCK_SLACK_SECONDS = 0.015  # the kernel rounds a thread's start down to 10 ms
_CACHE_ENTRIES = 4096


class Works:
    def __init__(self, cluster: Cluster, survey: Survey) -> None:
        self._cluster = cluster
        self._survey = survey
        self._beginnings: dict[Call, float] = {}
        self._ask_again_at: dict[Call, float] = {}
        self._hints: dict[str, Hints] = {}

    def work(self, process: Process, ledger: Ledger) -> Work | None:
        """None for the profiler's own actors."""
        role, call, otherwise = ledger.owner
        root = process.root
        actor_id = actor_of(call.task_id) if call else root.executor.actor_id
        actor = self._survey.actor(actor_id)
        if actor_id and call and not actor:
            actor = ActorRecord(actor_id, call.function.split(".")[-2])
        if actor and actor.namespace == NAMESPACE:
            return None
        if call and role != "task" and not self._was_started_by(call, ledger):
            call = None
        hints = self._hints_for(root, actor) if actor else Hints()
        work = name_work(root.executor, actor, hints, call, otherwise)
        return work._replace(task_id=None, attempt=None, task_name="") if ledger.is_pool else work

    def label(self, executor: WorkerRecord) -> str:
        """For an executor that may have no samples. Empty for a worker of plain tasks."""
        if actor := self._survey.actor(executor.actor_id):
            return actor.repr_name or actor.name or actor.class_name
        return "driver" if executor.is_driver else ""

    def _was_started_by(self, call: Call, ledger: Ledger) -> bool:
        """A helper that is older than the running call was left by an earlier one."""
        born, seen_after = (ledger.born or 0.0) + _CLOCK_SLACK_SECONDS, ledger.call_seen_after
        if seen_after and born < seen_after:
            return False
        began = self._began(call) or seen_after
        return began is not None and born >= began

    def _began(self, call: Call) -> float | None:
        if call not in self._beginnings and time.monotonic() >= self._ask_again_at.get(call, 0.0):
            if len(self._ask_again_at) > _CACHE_ENTRIES:
                self._beginnings, self._ask_again_at = {}, {}
            with suppress(NoAnswer):
                for record in self._cluster.attempts(call.task_id):
                    if record.attempt == call.attempt and record.started:
                        self._beginnings[call] = record.started
            self._ask_again_at[call] = time.monotonic() + SURVEY_SECONDS
        return self._beginnings.get(call)

    def _hints_for(self, root: Process, actor: ActorRecord) -> Hints:
        """The last ones found, since the worker may be gone by its last batch."""
        hints = self._hints.get(actor.actor_id, Hints())
        if len(self._hints) > _CACHE_ENTRIES:  # under the watch, an agent outlives many trials
            del self._hints[next(iter(self._hints))]
        with suppress(psutil.Error, OSError):
            if actor.class_name == names.TRAIN_WORKER:
                rank = _logged_rank(root.pid) if hints.rank is None else hints.rank
                hints = self._hints[actor.actor_id] = Hints(root.training_function, rank)
            elif actor.class_name == names.TUNE_TRIAL:
                directory = Path(psutil.Process(root.pid).cwd()).name
                hints = self._hints[actor.actor_id] = Hints(directory=directory)
        return hints


def _logged_rank(pid: int) -> int | None:
    """Train shows a worker's rank only in its structured log, where every line has it."""
    for opened in psutil.Process(pid).open_files():
        if Path(opened.path).name.startswith(names.TRAIN_WORKER_LOG):
            with open(opened.path, "rb") as log:
                found = names.TRAIN_LOG_RANK.search(log.read(2**16))
            return int(found[1]) if found else None
    return None
