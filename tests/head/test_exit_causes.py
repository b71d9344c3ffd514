import pytest

from coordinator.head.targets.exit_causes import SENTENCES, explain_exit
from rayflame_workers.ray_private.records import ActorRecord, NodeRecord, TaskRecord, WorkerRecord


def task(state="FAILED", error_type=None, message=""):
    return TaskRecord("t", 0, state, error_type=error_type, error_message=message)


def worker(exit_type, detail=""):
    return WorkerRecord("w", "n", 1, "j", False, "", exit_type=exit_type, exit_detail=detail)


def actor(reason):
    return ActorRecord("a", "A", "DEAD", death_reason=reason)


def node(reason):
    return NodeRecord("n", "host", "", "", False, False, reason)


DIED = task(error_type="WORKER_DIED")
CASES = {
    "finished": ("finished", {"task": task("FINISHED"), "worker": worker("SYSTEM_ERROR")}),
    "raised": (
        "raised",
        {"task": task(error_type="TASK_EXECUTION_EXCEPTION"), "node": node("UNEXPECTED_TERMINATION")},
    ),
    "cancelled": ("cancelled", {"task": task(error_type="TASK_CANCELLED")}),
    "cancelled while it ran": ("cancelled", {"task": task("FINISHED")._replace(returned=False)}),
    "cancelled coroutine": (
        "cancelled",
        {"task": task("FAILED", "TASK_EXECUTION_EXCEPTION", "Task: TaskID(t) was cancelled.")},
    ),
    "cancelled child": (
        "raised",
        {"task": task("FAILED", "TASK_EXECUTION_EXCEPTION", "Task: TaskID(child) was cancelled.")},
    ),
    "cancelled by force": (
        "cancelled",
        {"task": DIED, "worker": worker("INTENDED_USER_EXIT", "a force ray.cancel")},
    ),
    "ray.kill": (
        "killed",
        {"task": task(error_type="ACTOR_DIED"), "worker": worker("SYSTEM_ERROR"), "actor": actor("RAY_KILL")},
    ),
    "sys.exit": ("killed", {"task": DIED, "worker": worker("INTENDED_USER_EXIT")}),
    "SIGKILL": ("crashed", {"task": DIED, "worker": worker("SYSTEM_ERROR")}),
    "SIGKILL before the task's record": (
        "crashed",
        {"task": task("RUNNING"), "worker": worker("SYSTEM_ERROR")},
    ),
    "out of memory": ("out_of_memory", {"task": task(error_type="OUT_OF_MEMORY")}),
    "out of memory, by the worker": ("out_of_memory", {"task": DIED, "worker": worker("NODE_OUT_OF_MEMORY")}),
    "out of disk": ("out_of_disk", {"task": task(error_type="OUT_OF_DISK_ERROR")}),
    "out of disk, raised": (
        "out_of_disk",
        {"task": task(error_type="TASK_EXECUTION_EXCEPTION", message="ray.exceptions.OutOfDiskError")},
    ),
    "preempted": (
        "preempted",
        {"task": DIED, "worker": worker("SYSTEM_ERROR"), "node": node("AUTOSCALER_DRAIN_PREEMPTED")},
    ),
    "drained": (
        "node_drained",
        {"task": task(error_type="NODE_DIED"), "node": node("AUTOSCALER_DRAIN_IDLE")},
    ),
    "shut down": ("node_drained", {"task": None, "node": node("EXPECTED_TERMINATION")}),
    "node lost": (
        "node_lost",
        {"task": task("RUNNING"), "node": node("UNEXPECTED_TERMINATION"), "went_silent": True},
    ),
    "node lost, by the task": (
        "node_lost",
        {"task": task(error_type="NODE_DIED"), "worker": worker("SYSTEM_ERROR")},
    ),
    "no answer": ("no_answer", {"task": task("RUNNING"), "went_silent": True}),
    "running": ("running", {"task": None, "seen_running": True}),
}


@pytest.mark.parametrize("case", CASES)
def test_cause_and_sentence(case):
    cause, facts = CASES[case]
    assert explain_exit(**facts)[:2] == (cause, SENTENCES[cause])


def test_an_unknown_code_is_kept_raw_and_not_guessed_from_the_worker():
    cause, sentence, _ = explain_exit(task(error_type="99"), worker("SYSTEM_ERROR"))
    assert (cause, sentence) == ("unknown", "It ended; Ray's code is 99, SYSTEM_ERROR.")


def test_no_record_is_not_called_finished():
    assert explain_exit(None) == ("unknown", "It ended; Ray has no record of how.", {})


def test_rays_own_diagnostics_are_kept():
    assert explain_exit(DIED, worker("SYSTEM_ERROR", "connection error code 2")).diagnostics == {
        "error_type": "WORKER_DIED",
        "exit_type": "SYSTEM_ERROR",
        "exit_detail": "connection error code 2",
    }
