"""Makes one call in a short-lived driver of the profiler's own job, on behalf of a user's job."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

import ray

from coordinator.request.errors import ProfilerError, Unavailable
from rayflame_workers import launcher
from rayflame_workers.ray_private import own_job

_SECONDS = 300.0
_T = TypeVar("_T")


def in_own_job(call: Callable[[], _T]) -> _T:
    if own_job.is_current():
        return call()
    order = (ray.get_runtime_context().gcs_address, ray.util.get_node_ip_address(), call)
    try:
        done = subprocess.run(
            launcher.command(f"{__name__}:serve"),
            input=pickle.dumps(order),
            capture_output=True,
            timeout=_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unavailable(f"The process that starts the coordinator failed: {error!r}") from None
    if not done.stdout:
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise Unavailable(f"The process that starts the coordinator ended ({done.returncode}): {last_line}")
    answer: _T | ProfilerError = pickle.loads(done.stdout)
    if isinstance(answer, ProfilerError):
        raise answer
    return answer


def serve() -> None:
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever Ray prints stays out of the answer
    gcs_address, node_ip, call = pickle.load(sys.stdin.buffer)
    own_job.join(gcs_address, node_ip)
    try:
        answer = call()
    except ProfilerError as error:
        answer = error
    with pipe:
        pickle.dump(answer, pipe)
    ray.shutdown()
    os._exit(0)  # Ray's exit handler would keep the caller waiting for half a second
