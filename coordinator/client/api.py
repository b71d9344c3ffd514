"""The one-line calls of the public API. Each starts the coordinator if need be."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from coordinator.client.recording import Recording
from coordinator.client.service import connect, decode
from coordinator.remote.calls import CoordinatorCalls
from coordinator.report import queries
from coordinator.report.dump import Dump
from coordinator.report.profile import Profile
from coordinator.request.messages import (
    DEFAULT_CPU_BUDGET,
    DEFAULT_INTERVAL,
    DEFAULT_MAX,
    ProfileCluster,
    ProfileExecutor,
    ProfileTask,
    Request,
    dump_request,
)


def profile_task(
    task_id: Any,
    max: int = DEFAULT_MAX,
    interval: float = DEFAULT_INTERVAL,
    *,
    native: bool = False,
    cpu_budget: float = DEFAULT_CPU_BUDGET,
) -> Profile:
    """Profiles an ObjectRef's task, a task id, a list of those, or a vertex given by its name."""
    return _submit(ProfileTask(task_id, max, interval, native=native, cpu_budget=cpu_budget))


def profile_executor(
    executor: Any,
    max: int = DEFAULT_MAX,
    interval: float = DEFAULT_INTERVAL,
    *,
    native: bool = False,
    cpu_budget: float = DEFAULT_CPU_BUDGET,
) -> Profile:
    """Profiles an actor handle, or an actor, worker or node given by its id."""
    return _submit(ProfileExecutor(executor, max, interval, native=native, cpu_budget=cpu_budget))


def profile_cluster(
    max: int = DEFAULT_MAX,
    interval: float = DEFAULT_INTERVAL,
    *,
    job_id: Any = None,
    native: bool = False,
    cpu_budget: float = DEFAULT_CPU_BUDGET,
) -> Profile:
    """Profiles everything that runs, or one job."""
    return _submit(ProfileCluster(max, interval, job_id=job_id, native=native, cpu_budget=cpu_budget))


def record(interval: float = 0.01, *, cpu_budget: float = DEFAULT_CPU_BUDGET) -> Recording:
    """`with record() as recording:` profiles this job while the block runs, into `recording.profile`."""
    return Recording(interval, cpu_budget)


def dump(target: Any = None, *, native: bool = False) -> Dump:
    """Every thread of a task, a vertex, an executor or the cluster, now. `str()` of it is the report."""
    request = replace(dump_request(target), native=native)
    return Dump(
        decode(connect()._ask(CoordinatorCalls.dump, request, partial(queries.export, format="rayflame")))
    )


def _submit(request: Request) -> Profile:
    return connect().submit(request)
