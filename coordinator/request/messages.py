"""The requests that the coordinator takes. They normalise themselves, so equal ones compare equal."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray

from coordinator.request import limits, parsing
from rayflame_workers.ray_private import session
from rayflame_workers.ray_private.records import ACTOR_ID_DIGITS, LONG_ID_DIGITS

DEFAULT_MAX = 100
DEFAULT_INTERVAL = 0.05
DEFAULT_CPU_BUDGET = 0.5


@dataclass(frozen=True)
class ProfileTask:
    """Profiles an ObjectRef's task, a task id, a list of those, or a vertex given by its name."""

    task_id: Any
    max: int = DEFAULT_MAX
    interval: float = DEFAULT_INTERVAL
    native: bool = field(default=False, kw_only=True)
    cpu_budget: float = field(default=DEFAULT_CPU_BUDGET, kw_only=True)

    def __post_init__(self) -> None:
        _normalise(self, task_id=_tasks(self.task_id))


@dataclass(frozen=True)
class ProfileExecutor:
    """Profiles an actor handle, or an actor, worker or node given by its id."""

    executor: Any
    max: int = DEFAULT_MAX
    interval: float = DEFAULT_INTERVAL
    native: bool = field(default=False, kw_only=True)
    cpu_budget: float = field(default=DEFAULT_CPU_BUDGET, kw_only=True)

    def __post_init__(self) -> None:
        executor = self.executor
        if isinstance(executor, ray.actor.ActorHandle):
            executor = session.actor_id_of(executor)
        is_id = isinstance(executor, ray.ActorID | ray.WorkerID | ray.NodeID)
        _normalise(self, executor=parsing.parse_id("executor", executor.hex() if is_id else executor))


@dataclass(frozen=True)
class ProfileCluster:
    """Profiles everything that runs, or one job, given by its id or its submission id."""

    max: int = DEFAULT_MAX
    interval: float = DEFAULT_INTERVAL
    job_id: Any = field(default=None, kw_only=True)
    native: bool = field(default=False, kw_only=True)
    cpu_budget: float = field(default=DEFAULT_CPU_BUDGET, kw_only=True)

    def __post_init__(self) -> None:
        job_id = self.job_id.hex() if isinstance(self.job_id, ray.JobID) else self.job_id
        _normalise(self, job_id=None if job_id is None else parsing.parse_job(job_id))


Request = ProfileTask | ProfileExecutor | ProfileCluster


class Narrowing(NamedTuple):
    """What Ray's dashboard links and the command can say of a target beyond a request."""

    attempt: int | None = None
    children: bool = True
    sudo: bool = False  # no field of a request, so that nothing that comes over HTTP can set it


class FlinkKey(NamedTuple):
    """What Flink's flame graph route asks for."""

    job_id: str
    vertex: str
    subtask: int | None = None

    @property
    def whole(self) -> FlinkKey:
        return self._replace(subtask=None)


def request_from_fields(fields: dict[str, Any]) -> Request:
    """From a JSON body or a query string."""
    kinds: dict[str, type[Request]] = {
        "task_id": ProfileTask,
        "executor": ProfileExecutor,
        "job_id": ProfileCluster,
    }
    known = [*kinds, "max", "interval", "native", "cpu_budget"]
    for name in fields:
        if name not in known:
            raise ValueError(f"{name[:100]!r} is not a field. The fields are {', '.join(known)}.")
    targets = [name for name in kinds if name in fields]
    if len(targets) > 1:
        raise ValueError(f"Give only one of {' and '.join(targets)}.")
    return (kinds[targets[0]] if targets else ProfileCluster)(**fields)


def dump_request(target: object) -> Request:
    """An id's length says what it names. Shorter text is a vertex name, or the beginning of a task id."""
    if target is None:
        return ProfileCluster(1)
    is_executor = isinstance(target, ray.actor.ActorHandle | ray.ActorID | ray.WorkerID | ray.NodeID)
    if isinstance(target, str):
        text = target.strip().lower()
        is_executor = text.startswith(("actor(", "actorid(", "workerid(", "nodeid("))
        is_executor |= parsing.is_id_prefix(text) and len(text) in (ACTOR_ID_DIGITS, LONG_ID_DIGITS)
    return ProfileExecutor(target, 1) if is_executor else ProfileTask(target, 1)


def _tasks(value: object) -> str | tuple[str, ...]:
    if isinstance(value, list | tuple | set | frozenset):
        if not 0 < len(value) <= limits.MAX_TASK_IDS:
            raise ValueError(f"task_id must list 1 to {limits.MAX_TASK_IDS:,} tasks, not {len(value):,}.")
        return tuple(sorted({parsing.parse_task_id(_hex(each)) for each in value}))
    return parsing.parse_task_or_vertex(_hex(value))


def _hex(task: Any) -> object:
    if isinstance(task, ray.ObjectRefGenerator):
        task = task.completed()
    return task.hex() if isinstance(task, ray.ObjectRef | ray.TaskID) else task


def _normalise(request: Request, **target: object) -> None:
    most = parsing.parse_count("max", request.max)
    interval = parsing.parse_seconds("interval", request.interval)
    native = parsing.parse_flag("native", request.native)
    cpu_budget = parsing.parse_number("cpu_budget", request.cpu_budget, "a number of cores from 0.01 to 1")
    if not 0.01 <= cpu_budget <= 1:
        raise parsing.refuse("cpu_budget", "a number of cores from 0.01 to 1", request.cpu_budget)
    if interval < limits.MIN_INTERVAL_SECONDS:
        raise parsing.refuse("interval", f"at least {limits.MIN_INTERVAL_SECONDS} s", request.interval)
    longest = limits.MAX_NATIVE_WINDOW_SECONDS if native else limits.MAX_WINDOW_SECONDS
    mode = " with native" if native else ""
    if most > longest / interval * (1 + 1e-9):
        raise ValueError(
            f"The window, max times interval, must be at most {longest:g} s{mode}. "
            "Lower max or interval, or use record() for a whole job."
        )
    values = {"max": most, "interval": interval, "native": native, "cpu_budget": cpu_budget, **target}
    for name, value in values.items():
        object.__setattr__(request, name, value)
