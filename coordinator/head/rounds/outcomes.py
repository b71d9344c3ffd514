"""Fills in how a round's attempts ended, from Ray's records. These calls block."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence

from coordinator.head.rounds.logbook import Logbook
from coordinator.head.targets.bulk import STARTED, Bulk
from coordinator.head.targets.exit_causes import ORDINARY, SENTENCES, Exit, explain_exit, unexplained
from coordinator.profile.model import Attempt, ProfileData
from rayflame_workers.protocol import SLOT_SECONDS, Problem, attempt_key
from rayflame_workers.ray_private.cluster import Cluster
from rayflame_workers.ray_private.records import (
    ACTOR_ID_DIGITS,
    TASK_ID_DIGITS,
    TaskRecord,
    WorkerRecord,
    actor_of,
    creation_task_of,
    job_of,
)

FLUSH_SECONDS = 1.3  # Ray's workers send their events once a second
_ENDED_FIRST = ("FINISHED", "FAILED", "RUNNING")
_SKEW_SECONDS = 1.0  # between an attempt's last sample and the record of its worker's death


class Outcomes:
    """`running` and `silent` are lease keys: named in a node's last batch, and lost with a stream."""

    def __init__(
        self,
        logbook: Logbook,
        profile: ProfileData,
        running: Collection[str],
        silent: Collection[str],
        epoch: Callable[[], float],
    ) -> None:
        self.unsettled: list[Attempt] = []  # those of which Ray may yet say more
        self._logbook = logbook
        self._profile = profile
        self._running = running
        self._silent = silent
        self._epoch = epoch
        self._explained: list[Attempt] = []
        self._deaths: dict[str, Problem] = {}  # of workers, where no attempt is known to have been cut off

    def read(self, ended_jobs: Collection[str]) -> None:
        going: list[Attempt] = []
        gone: list[Attempt] = []
        known, sentence = self._logbook.running, SENTENCES["running"]
        for vertex in self._profile.vertices.values():
            for attempt in (each for subtask in vertex.subtasks for each in subtask.attempts):
                key = attempt_key(attempt.task_id, attempt.number)
                attempt.explanation = sentence
                if key not in self._running or key in self._silent:
                    gone.append(attempt)
                elif (
                    (record := known.get(attempt.task_id))
                    and _is_own(attempt, record)
                    and job_of(attempt.task_id) not in ended_jobs
                ):
                    _copy_times(attempt, record)
                else:
                    going.append(attempt)
        self._explained = going + gone
        self._explain(going, seen_running=True)
        # A round closes with its job, a moment before Ray ends that job's workers.
        gone += [each for each in going if each.started and job_of(each.task_id) in ended_jobs]
        # Serve sends no task events, so there is nothing to wait for.
        vertices = self._profile.vertices.values()
        serve_actors = {subtask.actor_id for v in vertices if v.kind == "serve" for subtask in v.subtasks}
        self.unsettled = [each for each in self._explain(gone) if actor_of(each.task_id) not in serve_actors]

    def read_again(self) -> None:
        self.unsettled = self._explain(self.unsettled)

    def problems(self) -> list[Problem]:
        """One for each attempt that came to a bad end, and for each worker that did with none known."""
        return list(self._deaths.values()) + [
            Problem(each.outcome, f"{_title(each)}: {each.explanation}", each.node_id, each.task_id)
            for each in self._explained
            if each.outcome not in (*ORDINARY, "raised", "unknown", "job_ended")
        ]

    def ended_jobs(self) -> set[str]:
        return {job_of(each.task_id) for each in self._explained if each.outcome == "job_ended"}

    def _explain(self, attempts: Sequence[Attempt], seen_running: bool = False) -> list[Attempt]:
        """Returns the unsettled ones."""
        if not attempts:
            return []
        cluster, bulk = self._logbook.cluster, self._logbook.bulk
        tasks = _own_records(bulk, attempts, STARTED if seen_running else _ENDED_FIRST)
        odd = [each for each, task in zip(attempts, tasks, strict=True) if not _is_plain(task, seen_running)]
        workers = bulk.workers({each.worker_id for each in odd})
        dead = {key for key, worker in workers.items() if worker.exit_type}
        actors = bulk.actors({a for each in odd if each.worker_id in dead and (a := actor_of(each.task_id))})
        nodes, jobs = cluster.nodes() if odd else {}, cluster.jobs() if dead else {}
        unsettled = []
        unrecorded: dict[str, list[Attempt]] = {}
        for attempt, task in zip(attempts, tasks, strict=True):
            worker = None if _is_plain(task, seen_running) else workers.get(attempt.worker_id)
            went_silent = attempt_key(attempt.task_id, attempt.number) in self._silent
            attempt.outcome, attempt.explanation, attempt.diagnostics = explain_exit(
                task,
                worker,
                actors.get(actor_of(attempt.task_id) or ""),
                nodes.get(attempt.node_id),
                jobs.get(job_of(attempt.task_id)),
                seen_running=seen_running,
                went_silent=went_silent,
            )
            if task:
                _copy_times(attempt, task)
                self._deaths.pop(attempt.worker_id if task.state == "FAILED" else "", None)
            elif not (seen_running or went_silent) and attempt.outcome != "unknown":
                unrecorded.setdefault(attempt.worker_id, []).append(attempt)
            lacks_detail = attempt.outcome == "crashed" and not (worker and worker.exit_type)
            if task is None or not task.has_ended or lacks_detail or self._may_prove_cancelled(task):
                unsettled.append(attempt)
        for worker_id, group in unrecorded.items():
            self._spare_earlier_calls(group, workers.get(worker_id))
        return unsettled

    def _spare_earlier_calls(self, attempts: list[Attempt], worker: WorkerRecord | None) -> None:
        """These have no record but their worker's, whose end says nothing of calls that were over by then.

        A kill on purpose often follows the last call at once, so only another end is laid on that call.
        """
        first, profile = attempts[0], self._profile
        ending = Exit(first.outcome, first.explanation, first.diagnostics)
        is_fault = ending.cause not in ("killed", "cancelled", "job_ended")
        ended = worker.ended - profile.started if worker and worker.ended else None
        slots = [max((row[2] for track in each.tracks for row in track), default=0) for each in attempts]
        last = max(slots)
        is_close = ended is not None and ended - last * SLOT_SECONDS < profile.bucket_seconds + _SKEW_SECONDS
        victim = attempts[slots.index(last)] if is_fault and is_close and slots.count(last) == 1 else None
        for attempt in attempts:
            if attempt is not victim:
                attempt.outcome, attempt.explanation, _ = unexplained(ending.diagnostics)
        if is_fault and worker and worker.exit_type and not victim:
            message = f"The worker of {_title(first)} is gone, and Ray has no record of its calls."
            self._deaths[first.worker_id] = Problem(
                ending.cause, f"{message} {ending.sentence}", first.node_id
            )

    def _may_prove_cancelled(self, task: TaskRecord) -> bool:
        """Its caller has said that it finished, and its worker's account may be on its way."""
        is_open = task.state == "FINISHED" and task.returned is None and not actor_of(task.task_id)
        return is_open and self._epoch() - (task.ended or 0.0) < FLUSH_SECONDS


def _title(attempt: Attempt) -> str:
    return f"{attempt.name} (pid {attempt.pid})"


def _is_plain(task: TaskRecord | None, seen_running: bool) -> bool:
    """Whether no other record has anything to add."""
    return task.state == "FINISHED" or (seen_running and not task.has_ended) if task else seen_running


def _copy_times(attempt: Attempt, task: TaskRecord) -> None:
    attempt.number = task.attempt
    attempt.submitted, attempt.started, attempt.ended = task.submitted, task.started, task.ended


def _is_own(attempt: Attempt, record: TaskRecord) -> bool:
    return (
        record.worker_id == attempt.worker_id if attempt.number is None else record.attempt == attempt.number
    )


def _own_record(attempt: Attempt, records: Iterable[TaskRecord]) -> TaskRecord | None:
    own = [record for record in records if _is_own(attempt, record)]
    return own[0] if len(own) == 1 else None


def _own_records(bulk: Bulk, attempts: Sequence[Attempt], states: Sequence[str]) -> list[TaskRecord | None]:
    by_task: dict[str, list[Attempt]] = {}
    for attempt in attempts:
        by_task.setdefault(attempt.task_id, []).append(attempt)
    records = bulk.attempts(
        by_task, states, lambda key, found: all(_own_record(a, found) for a in by_task[key])
    )
    return [_own_record(attempt, records[attempt.task_id]) for attempt in attempts]


def ended_subtasks(cluster: Cluster, keys: Collection[str], all_were_sampled: bool) -> set[str]:
    """Which of these task, actor and worker ids have ended. None of them is in the profile."""
    bulk = Bulk(cluster)
    task_ids = {key for key in keys if len(key) == TASK_ID_DIGITS}
    actor_ids = {key for key in keys if len(key) == ACTOR_ID_DIGITS}
    tasks = {} if all_were_sampled else bulk.attempts(task_ids, ("RUNNING", "PENDING"))
    living = {key for key, attempts in tasks.items() if attempts and not attempts[-1].has_ended}
    living.update(key for key, actor in bulk.actors(actor_ids).items() if actor.state != "DEAD")
    workers = bulk.workers(set(keys) - task_ids - actor_ids)
    living.update(key for key, worker in workers.items() if worker.exit_type is None)
    return set(keys) - living


def creation_times(cluster: Cluster, actor_ids: Collection[str]) -> dict[str, float]:
    """When each actor was asked for. An actor's id is random, and says nothing of its place in a list."""
    tasks = {creation_task_of(actor_id): actor_id for actor_id in actor_ids}
    found = Bulk(cluster).attempts(tasks, ("FINISHED",))
    return {tasks[key]: time for key, records in found.items() if records and (time := records[0].submitted)}
