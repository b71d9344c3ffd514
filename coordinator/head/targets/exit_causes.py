"""Why an attempt ended: from Ray's records of the task, its worker, its actor and its node to one cause."""

from __future__ import annotations

from typing import NamedTuple

from rayflame_workers.ray_private.records import ActorRecord, JobRecord, NodeRecord, TaskRecord, WorkerRecord

SENTENCES = {
    "running": "It was still running when the window closed.",
    "finished": "It finished.",
    "ended": "It ended. The watch does not record whether it returned, raised or was cancelled.",
    "job_ended": "The job has ended.",
    "raised": "It raised an exception.",
    "cancelled": "It was cancelled.",
    "killed": "It was killed on purpose: by ray.kill, by its own exit, or because its owner let go of it.",
    "crashed": "Its worker process died: a signal, a crash in native code, or the kernel's OOM killer.",
    "out_of_memory": "Ray killed its worker because the node was running out of memory.",
    "out_of_disk": "The node's disk was full.",
    "preempted": "Its node was preempted.",
    "node_drained": "Its node was drained and shut down.",
    "node_lost": "Its node was lost.",
    "no_answer": "Its node's agent gave no answer in time, so its later samples are missing.",
}
ORDINARY = ("running", "finished")

_BY_ERROR_TYPE = {
    "TASK_EXECUTION_EXCEPTION": "raised",
    "TASK_CANCELLED": "cancelled",
    "OUT_OF_MEMORY": "out_of_memory",
    "OUT_OF_DISK_ERROR": "out_of_disk",
    "TASK_PLACEMENT_GROUP_REMOVED": "killed",
    "ACTOR_PLACEMENT_GROUP_REMOVED": "killed",
}
_BY_NODE_DEATH = {
    "AUTOSCALER_DRAIN_PREEMPTED": "preempted",
    "AUTOSCALER_DRAIN_IDLE": "node_drained",
    "EXPECTED_TERMINATION": "node_drained",
}
_BY_ACTOR_DEATH = {
    "OOM_CONTEXT": "out_of_memory",
    "CREATION_TASK_FAILURE_CONTEXT": "raised",
    "NODE_DIED": "node_lost",
    **dict.fromkeys(("RAY_KILL", "OUT_OF_SCOPE", "REF_DELETED", "OWNER_DIED"), "killed"),
}
_BY_WORKER_EXIT = {
    "NODE_OUT_OF_MEMORY": "out_of_memory",
    **dict.fromkeys(("INTENDED_USER_EXIT", "INTENDED_SYSTEM_EXIT"), "killed"),
    **dict.fromkeys(("SYSTEM_ERROR", "USER_ERROR"), "crashed"),
}
# These only say that the worker went away. Any other record knows better why.
_BY_VAGUE_ERROR_TYPE = {
    **dict.fromkeys(("NODE_DIED", "LOCAL_RAYLET_DIED"), "node_lost"),
    **dict.fromkeys(("WORKER_DIED", "ACTOR_DIED", "ACTOR_UNAVAILABLE"), "crashed"),
}
_MAX_DIAGNOSTIC_LENGTH = 2000
_JOB_END_WORDS = ("because its job has finished", "as driver exits")
_JOB_END_SECONDS = 3.0  # a job's workers go at about the time of its end
# A call in flight holds its actor, so these show that no call was.
_NO_CALL_IN_FLIGHT = ("OUT_OF_SCOPE", "REF_DELETED")


class Exit(NamedTuple):
    cause: str
    sentence: str
    diagnostics: dict[str, str]


def explain_exit(
    task: TaskRecord | None,
    worker: WorkerRecord | None = None,
    actor: ActorRecord | None = None,
    node: NodeRecord | None = None,
    job: JobRecord | None = None,
    *,
    seen_running: bool = False,
    went_silent: bool = False,
) -> Exit:
    """`seen_running`: the last sample showed it. `went_silent`: its agent stopped reporting on it."""
    if task and task.state == "FINISHED":
        ending = "cancelled" if task.returned is False else "finished"
        return Exit(ending, SENTENCES[ending], {})
    raw = {
        "error_type": task and task.error_type,
        "error_message": task and task.error_message,
        "exit_type": worker and worker.exit_type,
        "exit_detail": worker and worker.exit_detail,
        "actor_death_reason": actor and actor.death_reason,
        "actor_death_message": actor and actor.death_message,
        "node_death_reason": node and node.death_reason,
        "node_death_message": node and node.death_message,
    }
    told = {
        key: text[-_MAX_DIAGNOSTIC_LENGTH:] for key, text in raw.items() if isinstance(text, str) and text
    }
    cause = _recorded_cause(told)
    if cause in ("killed", "crashed") and _went_with_its_job(told, worker, job):
        cause = "job_ended"
    elif cause == "killed" and task and told.get("actor_death_reason") in _NO_CALL_IN_FLIGHT:
        return unexplained(told)
    if task and f"({task.task_id}) was cancelled" in task.error_message:  # so it is with a coroutine
        cause = "cancelled"
    codes = [told[key] for key in ("error_type", "exit_type", "actor_death_reason") if key in told]
    if cause is None and not codes and not (task and task.has_ended):
        if went_silent:
            cause = "no_answer"
        elif seen_running or (task and task.state == "RUNNING"):
            cause = "running"
    if cause:
        return Exit(cause, SENTENCES[cause], told)
    detail = f"Ray's code is {', '.join(codes)}" if codes else "Ray has no record of how"
    return Exit("unknown", f"It ended; {detail}.", told)


def unexplained(diagnostics: dict[str, str]) -> Exit:
    """For an attempt whose worker is gone, and which may well have ended before it."""
    return Exit("unknown", "It ended; Ray has no record of how. Its worker has exited since.", diagnostics)


def _went_with_its_job(told: dict[str, str], worker: WorkerRecord | None, job: JobRecord | None) -> bool:
    """A crash that made the driver give up is close to the job's end too, so time alone shows nothing."""
    words = f"{told.get('exit_detail')} {told.get('error_message')}"
    if any(each in words for each in _JOB_END_WORDS):
        return True
    if worker and worker.is_driver:
        return told.get("exit_type", "").startswith("INTENDED")
    if (
        not (job and job.ended and worker and worker.ended)
        or abs(worker.ended - job.ended) > _JOB_END_SECONDS
    ):
        return False
    return told.get("actor_death_reason") == "OWNER_DIED" or "SIGTERM" in words


def node_cause(node: NodeRecord) -> str:
    return _BY_NODE_DEATH.get(node.death_reason or "", "node_lost")


def _recorded_cause(told: dict[str, str]) -> str | None:
    error_type, exit_type = told.get("error_type", ""), told.get("exit_type", "")
    if error_type == "TASK_EXECUTION_EXCEPTION" and "OutOfDiskError" in told.get("error_message", ""):
        return "out_of_disk"
    if error_type in _BY_ERROR_TYPE:
        return _BY_ERROR_TYPE[error_type]
    if error_type and error_type not in _BY_VAGUE_ERROR_TYPE:
        return None
    if exit_type == "NODE_OUT_OF_MEMORY":
        return "out_of_memory"
    if "node_death_reason" in told:
        return _BY_NODE_DEATH.get(told["node_death_reason"], "node_lost")
    if exit_type.startswith("INTENDED") and "cancel" in told.get("exit_detail", "").lower():
        return "cancelled"
    return (
        _BY_ACTOR_DEATH.get(told.get("actor_death_reason", ""))
        or (None if error_type in ("NODE_DIED", "LOCAL_RAYLET_DIED") else _BY_WORKER_EXIT.get(exit_type))
        or _BY_VAGUE_ERROR_TYPE.get(error_type)
    )
