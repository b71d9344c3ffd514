"""Ray's records as plain values. Ids are hex, times are epoch seconds, and codes keep Ray's own names."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from typing import Any, NamedTuple

from ray.core.generated.common_pb2 import TaskStatus

from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private import names

JOB_ID_DIGITS = 8
ACTOR_ID_DIGITS = 32
TASK_ID_DIGITS = 48
LONG_ID_DIGITS = 56  # of a worker, a node or an object
_TASK_STATES = {number: name for name, number in TaskStatus.items()}
_RUNNING, _FINISHED, _FAILED = map(TaskStatus.Value, ("RUNNING", "FINISHED", "FAILED"))
_NESTING = re.compile(r"^([\w<>]+\.)+")  # of a class inside a function or another class
_SLOW_ENV_FIELDS = ("pip", "uv", "conda", "working_dir", "py_modules", "image_uri", "container")
_IMPLICIT_RESOURCE = "node:__internal_implicit_resource_"  # every node has one of each, and lists none
_STAGES = {
    "PENDING_ARGS_AVAIL": "arguments",
    "PENDING_NODE_ASSIGNMENT": "placing",
    "SUBMITTED_TO_WORKER": "sent",
}

Shape = tuple[tuple[str, float], ...]  # resources and their amounts, by name


class Needs(NamedTuple):
    """What work asks of a node."""

    shape: Shape = ()
    labels: tuple[tuple[str, str], ...] = ()  # as in `label_selector`
    installs: bool = False  # its runtime env has something to download or install


class TaskRecord(NamedTuple):
    task_id: str
    attempt: int
    state: str  # PENDING, RUNNING, FINISHED or FAILED
    function: str = ""  # `shard` or `Trainer.step`
    name: str = ""
    node_id: str | None = None
    worker_id: str | None = None
    pid: int | None = None
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None
    error_type: str | None = None
    error_message: str = ""
    returned: bool | None = None  # whether a plain task got as far as storing results; None if not known
    stage: str = ""  # of a pending task: it waits for `arguments`, for `placing`, or is `sent` to its worker
    needs: Needs = Needs()  # of a pending task

    @property
    def has_ended(self) -> bool:
        return self.state in ("FINISHED", "FAILED")


class ActorRecord(NamedTuple):
    actor_id: str
    class_name: str
    state: str = "ALIVE"
    name: str = ""
    namespace: str = ""
    repr_name: str = ""
    node_id: str | None = None
    worker_id: str | None = None
    pid: int | None = None
    death_reason: str | None = None
    death_message: str = ""
    needs: Needs = Needs()  # of an actor that waits for a node


class WorkerRecord(NamedTuple):
    worker_id: str
    node_id: str
    pid: int
    job_id: str
    is_driver: bool
    address: str  # of its own RPC server
    actor_id: str | None = None
    busy: bool = True  # runs a task, or may do so
    exit_type: str | None = None  # None while it lives
    exit_detail: str = ""
    ended: float | None = None


class NodeRecord(NamedTuple):
    node_id: str
    hostname: str
    ip: str
    address: str  # of the raylet
    is_head: bool
    alive: bool
    death_reason: str | None = None
    death_message: str = ""
    is_draining: bool = False  # it takes no new work
    cpus: float = 0.0


class JobRecord(NamedTuple):
    job_id: str
    alive: bool
    entrypoint: str
    is_internal: bool = False  # a driver of ours, or one of Ray's own, such as the dashboard's
    submission_id: str | None = None  # of a job that came through `ray job submit`
    started: float = 0.0
    ended: float | None = None


def job_of(task_or_actor_id: str) -> str:
    return task_or_actor_id[-JOB_ID_DIGITS:]


def actor_of(task_id: str) -> str | None:
    actor_id = task_id[-ACTOR_ID_DIGITS:]
    return None if actor_id.startswith("f" * 24) else actor_id


def creation_task_of(actor_id: str) -> str:
    return actor_id.rjust(TASK_ID_DIGITS, "f")


def _code(message: Any, field: str) -> str:
    """The name of an enum's value, or its number if this Ray's own tables lack it."""
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return str(value.name if value else number)


def _id(binary: bytes) -> str | None:
    return binary.hex() if binary.strip(b"\xff") else None


def _address(ip: str, port: int) -> str:
    return f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"


def shape_of(resources: Any) -> Shape:
    counted = (name for name in resources if resources[name] > 0 and not name.startswith(_IMPLICIT_RESOURCE))
    return tuple(sorted((name, round(resources[name], 4)) for name in counted))


@lru_cache(maxsize=64)
def _installs(runtime_env: str) -> bool:
    return any(map(json.loads(runtime_env or "{}").get, _SLOW_ENV_FIELDS))


def _needs(data: Any, runtime_env: str) -> Needs:
    # With a fallback, labels are a wish. Older Rays have none.
    binds = data.label_selector and not getattr(getattr(data, "fallback_strategy", None), "options", None)
    labels = tuple(sorted(data.label_selector.items())) if binds else ()
    return Needs(shape_of(data.required_resources), labels, _installs(runtime_env))


def task_record(event: Any) -> TaskRecord:
    info, update = event.task_info, event.state_updates
    stamps = update.state_ts_ns
    times = {_TASK_STATES.get(state): stamps[state] / 1e9 for state in stamps}
    state = next((state for state in ("FAILED", "FINISHED", "RUNNING") if state in times), "PENDING")
    task_id = event.task_id.hex()
    is_pending = state == "PENDING"
    return TaskRecord(
        task_id,
        event.attempt_number,
        state,
        info.func_or_class_name,
        info.name,
        _id(update.node_id),
        _id(update.worker_id),
        update.worker_pid or None,
        min(times.values(), default=None),
        times.get("RUNNING"),
        times.get("FAILED") or times.get("FINISHED"),
        _code(update.error_info, "error_type") if update.HasField("error_info") else None,
        update.error_info.error_message,
        None if actor_of(task_id) else _has_returned(event),
        next((_STAGES[each] for each in reversed(_STAGES) if each in times), "") if is_pending else "",
        _needs(info, info.runtime_env_info.serialized_runtime_env) if is_pending else Needs(),
    )


def timed_task_record(event: Any) -> TaskRecord:
    """Only what times a running or a finished attempt, which takes far less work. Others count as pending."""
    update, task_id = event.state_updates, event.task_id.hex()
    stamps, attempt = update.state_ts_ns, event.attempt_number
    if _FAILED in stamps or _RUNNING not in stamps:
        return TaskRecord(task_id, attempt, "PENDING")
    started = stamps[_RUNNING] / 1e9
    if _FINISHED not in stamps:
        submitted = stamps[min(stamps)] / 1e9
        return TaskRecord(
            task_id, attempt, "RUNNING", "", "", None, update.worker_id.hex(), None, submitted, started
        )
    info, ended = event.task_info, stamps[_FINISHED] / 1e9
    names = (info.func_or_class_name, info.name)
    return TaskRecord(
        task_id, attempt, "FINISHED", *names, started=started, ended=ended, returned=_has_returned(event)
    )


def owned_task_record(info: Any) -> TaskRecord:
    """A task as its caller knows it, who cannot tell whether one that was sent has started."""
    state = _code(info, "scheduling_state")
    return TaskRecord(
        info.task_id.hex(),
        0,
        state if state in ("FINISHED", "FAILED") else "PENDING",
        info.func_or_class_name,
        info.name,
        stage=_STAGES.get(state, ""),
        needs=_needs(info, info.runtime_env_info.serialized_runtime_env),
    )


def _has_returned(event: Any) -> bool | None:
    """Ray records a task that was cancelled while it ran as FINISHED. Only its timeline tells."""
    steps = [step.event_name for step in event.profile_events.events[-2:]]
    if len(steps) < 2 or not steps[1].startswith("task::"):
        return None
    return bool(steps[0] != "task:execute")


def actor_record(data: Any) -> ActorRecord:
    reason, message = None, ""
    if kind := data.death_cause.WhichOneof("context"):
        context = getattr(data.death_cause, kind)
        reason = _code(context, "reason") if kind == "actor_died_error_context" else kind.upper()
        message = getattr(context, "error_message", "")
    state = _code(data, "state")
    return ActorRecord(
        data.actor_id.hex(),
        _NESTING.sub("", data.class_name),
        state,
        data.name,
        data.ray_namespace,
        data.repr_name,
        _id(data.address.node_id),
        _id(data.address.worker_id),
        data.pid or None,
        reason,
        message,
        Needs() if state in ("ALIVE", "DEAD") else _needs(data, data.serialized_runtime_env),
    )


def is_python_executor(data: Any) -> bool:
    """Not a spill worker, a Java worker, or one that has not answered."""
    return bool(data.pid) and not getattr(data, "language", 0) and data.worker_type <= 1


def live_worker_record(stats: Any, node_id: str) -> WorkerRecord:
    return WorkerRecord(
        stats.worker_id.hex(),
        node_id,
        stats.pid,
        stats.job_id.hex(),
        _code(stats, "worker_type") == "DRIVER",
        _address(stats.ip_address, stats.port),
        _id(stats.actor_id),
        stats.num_running_tasks > 0,
    )


def worker_record(data: Any) -> WorkerRecord:
    address = data.worker_address
    return WorkerRecord(
        address.worker_id.hex(),
        address.node_id.hex(),
        data.pid,
        _id(getattr(data, "job_id", b"")) or "",
        _code(data, "worker_type") == "DRIVER",
        _address(address.ip_address, address.port),
        exit_type=None if data.is_alive else _code(data, "exit_type"),
        exit_detail=data.exit_detail,
        ended=None if data.is_alive else data.end_time_ms / 1000 or None,
    )


def job_record(data: Any) -> JobRecord:
    namespace = data.config.ray_namespace
    return JobRecord(
        data.job_id.hex(),
        not data.is_dead,
        data.entrypoint,
        namespace.startswith(names.INTERNAL_NAMESPACE) or namespace == NAMESPACE,
        data.config.metadata.get(names.SUBMISSION_KEY),
        data.start_time / 1000,
        data.end_time / 1000 if data.is_dead else None,
    )


def node_record(info: Any) -> NodeRecord:
    alive = _code(info, "state") == "ALIVE"
    return NodeRecord(
        info.node_id.hex(),
        info.node_manager_hostname,
        info.node_manager_address,
        _address(info.node_manager_address, info.node_manager_port),
        info.is_head_node,
        alive,
        None if alive else _code(info.death_info, "reason"),
        info.death_info.reason_message,
        alive and info.state_snapshot.state == info.state_snapshot.DRAINING,
        info.resources_total.get("CPU", 0.0),
    )
