"""Starts, finds and ends the two detached actors on the head node. These calls block.

Ray's names make starting atomic: of any number of callers, one creates an actor and all get it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any

import ray

from coordinator.remote.settings import Settings
from coordinator.request.errors import ProfilerError, Unavailable
from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private import session

COORDINATOR = "coordinator"
WEB = "web"
START_SECONDS = 90.0
_GOODBYE_SECONDS = 20.0


def find(name: str) -> Any | None:
    try:
        return ray.get_actor(name, NAMESPACE)
    except ValueError:
        return None


def unwrap(error: Exception) -> Exception:
    """The error that a caller should see for one that came through Ray."""
    if isinstance(error, ray.exceptions.RayTaskError):
        cause = error.cause
        return (
            cause
            if isinstance(cause, ProfilerError | ValueError)
            else ProfilerError(f"The coordinator failed: {cause!r}")
        )
    if isinstance(error, ray.exceptions.GetTimeoutError | futures.TimeoutError):
        return Unavailable("The coordinator gave no answer in time. The head node may be overloaded.")
    return Unavailable("The coordinator ended before it answered. Ask again, which starts a new one.")


def get(reference: Any, timeout: float | None) -> Any:
    try:
        return ray.get(reference, timeout=timeout)
    except ray.exceptions.RayError as error:
        raise unwrap(error) from None


def ensure_web(settings: Settings, any_port: bool = False) -> Settings:
    """Returns the settings in force, which are another caller's if that one was first."""
    from coordinator.web.server import WebServer

    web, answer = _ensure(WEB, WebServer, settings, any_port)
    if isinstance(answer, ProfilerError):
        _kill(WEB, web)
        raise answer
    assert isinstance(answer, Settings)
    return answer


def ensure_coordinator(settings: Settings) -> Any:
    from coordinator.head.actor import Coordinator

    return _ensure(COORDINATOR, Coordinator, settings)[0]


def running_settings() -> Settings | None:
    for name in (COORDINATOR, WEB):
        if actor := find(name):
            with suppress(ray.exceptions.RayActorError):
                answer = _greet(actor)
                if isinstance(answer, Settings):
                    return answer
    return None


def stop_all() -> None:
    # Each actor restarts the other, so both are told before either is killed.
    while actors := {name: actor for name in (WEB, COORDINATOR) if (actor := find(name))}:
        for goodbye in [actor.shut_down.remote() for actor in actors.values()]:
            with suppress(ray.exceptions.RayError):
                ray.get(goodbye, timeout=_GOODBYE_SECONDS)
        for name, actor in actors.items():
            _kill(name, actor)


def _ensure(name: str, actor_class: type, *arguments: object) -> tuple[Any, object]:
    failure = ""
    for _ in range(3):  # the name may still lead to an actor that has just died
        actor = find(name) or _create(name, actor_class, arguments)
        try:
            return actor, _greet(actor)
        except ray.exceptions.RayActorError as error:
            failure = str(error).strip().rpartition("\n")[2]
            _kill(name, actor)
    raise Unavailable(
        f"The {name} actor cannot start on the head node, where rayflame must be installed: {failure}"
    )


def _greet(actor: Any) -> object:
    try:
        # In the profiler's own actors, `ray.get` would print a warning into the user's job.
        return actor.hello.remote().future().result(START_SECONDS)
    except (futures.TimeoutError, ray.exceptions.RayTaskError) as error:
        raise unwrap(error) from None


def _create(name: str, actor_class: type, arguments: tuple[object, ...]) -> Any:
    options = {
        "name": name,
        "namespace": NAMESPACE,
        "lifetime": "detached",
        "get_if_exists": True,
        "num_cpus": 0,
        "resources": {session.HEAD_RESOURCE: 0.001},
        "scheduling_strategy": "DEFAULT",  # not the caller's placement group
        "enable_task_events": False,
        "max_concurrency": 10_000,
        "runtime_env": session.own_runtime_env(),
    }
    return ray.remote(actor_class).options(**options).remote(*arguments)


def _kill(name: str, actor: Any) -> None:
    ray.kill(actor)
    _wait_until(lambda: find(name) != actor)


def _wait_until(is_met: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _GOODBYE_SECONDS
    while not is_met():
        if time.monotonic() > deadline:
            raise Unavailable("Ray did not end one of the profiler's actors in time.")
        time.sleep(0.05)
