"""Starts, finds and ends the two detached actors on the head node. These calls block.

Ray's names make starting atomic: of any number of callers, one creates an actor and all get it.
"""

from __future__ import annotations

import asyncio
import pkgutil
import sys
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import ray

from coordinator.remote.calls import Actor, ActorCalls, CoordinatorCalls, R, Reply, WebCalls
from coordinator.remote.settings import Settings
from coordinator.remote.starter import in_own_job
from coordinator.request.errors import ProfilerError, Unavailable
from rayflame_workers.protocol import NAMESPACE
from rayflame_workers.ray_private import own_job, session

START_SECONDS = 90.0
_GOODBYE_SECONDS = 20.0
_A = TypeVar("_A", bound=ActorCalls)
Packages = dict[str, Any]  # fields of a runtime env


@dataclass(frozen=True)
class Role(Generic[_A]):
    name: str
    class_path: str  # not imported here, since each of the two actors starts the other


COORDINATOR: Role[CoordinatorCalls] = Role("coordinator", "coordinator.head.actor:Coordinator")
WEB: Role[WebCalls] = Role("web", "coordinator.web.server:WebServer")
_ROLES: tuple[Role[Any], ...] = (COORDINATOR, WEB)


def find(role: Role[_A]) -> Actor[_A] | None:
    try:
        return Actor(ray.get_actor(role.name, NAMESPACE))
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
    if isinstance(error, futures.TimeoutError | asyncio.TimeoutError):
        return Unavailable("The coordinator gave no answer in time. The head node may be overloaded.")
    return Unavailable("The coordinator ended before it answered. Ask again, which starts a new one.")


def get(reply: Reply[R], timeout: float) -> R:
    try:
        return reply.get(timeout)
    except (ray.exceptions.RayError, futures.TimeoutError) as error:
        raise unwrap(error) from None


def start(settings: Settings, any_port: bool, packages: Packages | None = None) -> Settings:
    """Starts both actors. Returns the settings in force, which are another caller's if that one was first."""
    return in_own_job(partial(_start_both, packages or own_job.callers_packages(), settings, any_port))


def ensure_web(settings: Settings) -> Settings:
    return _settings_of(WEB) or _in_own_job(_start_web, settings, False)


def ensure_coordinator(settings: Settings) -> Actor[CoordinatorCalls]:
    if not _settings_of(COORDINATOR):
        _in_own_job(_start_coordinator, settings)
    if actor := find(COORDINATOR):
        return actor
    raise Unavailable("The coordinator ended as soon as it had started. Ask again, which starts a new one.")


def running_settings() -> Settings | None:
    return next(filter(None, map(_settings_of, _ROLES)), None)


def stop_all() -> None:
    # Each actor restarts the other, so both are told before either is killed.
    while actors := {role: actor for role in reversed(_ROLES) if (actor := find(role))}:
        for goodbye in [actor.send(ActorCalls.shut_down) for actor in actors.values()]:
            with suppress(ProfilerError):
                get(goodbye, _GOODBYE_SECONDS)
        for role, actor in actors.items():
            _kill(role, actor)


def create(role: Role[_A], *arguments: object, borrowed: Packages | None = None) -> Actor[_A]:
    """Creates the actor in the caller's job."""
    options = {
        "name": role.name,
        "namespace": NAMESPACE,
        "lifetime": "detached",
        "get_if_exists": True,
        "num_cpus": 0,
        "resources": {session.HEAD_RESOURCE: 0.001},
        "scheduling_strategy": "DEFAULT",  # not the caller's placement group
        "enable_task_events": False,
        "max_concurrency": 10_000,
        "runtime_env": own_job.actor_runtime_env(sys.modules["coordinator"], borrowed or {}),
    }
    return Actor(ray.remote(pkgutil.resolve_name(role.class_path)).options(**options).remote(*arguments))


def _in_own_job(start: Callable[..., Settings], *arguments: object) -> Settings:
    return in_own_job(partial(start, own_job.callers_packages(), *arguments))


def _start_both(packages: Packages, settings: Settings, any_port: bool) -> Settings:
    return _start_coordinator(packages, _start_web(packages, settings, any_port))


def _start_web(packages: Packages, settings: Settings, any_port: bool) -> Settings:
    return _start(WEB, packages, settings, any_port)


def _start_coordinator(packages: Packages, settings: Settings) -> Settings:
    return _start(COORDINATOR, packages, settings)


def _start(role: Role[_A], packages: Packages, *arguments: object) -> Settings:
    """The caller's packages are borrowed only if the head lacks a library of ours."""
    failure = ""
    borrowed: Packages = {}
    for _ in range(3):  # the name may still lead to an actor that has just died
        actor = find(role) or create(role, *arguments, borrowed=borrowed)
        try:
            answer = _greet(actor)
        except ray.exceptions.RayActorError as error:
            failure = str(error).strip().rpartition("\n")[2]
            borrowed = packages if "ModuleNotFoundError" in str(error) else borrowed
            _kill(role, actor)
            continue
        if isinstance(answer, ProfilerError):
            _kill(role, actor)
            raise answer
        return answer
    raise Unavailable(
        f"The {role.name} actor cannot start on the head node, where rayflame must be installed: {failure}"
    )


def _settings_of(role: Role[_A]) -> Settings | None:
    with suppress(ray.exceptions.RayActorError):
        if (actor := find(role)) and isinstance(answer := _greet(actor), Settings):
            return answer
    return None


def _greet(actor: Actor[_A]) -> Settings | ProfilerError:
    try:
        return actor.send(ActorCalls.hello).get(START_SECONDS)
    except (futures.TimeoutError, ray.exceptions.RayTaskError) as error:
        raise unwrap(error) from None


def _kill(role: Role[_A], actor: Actor[_A]) -> None:
    ray.kill(actor.handle)
    _wait_until(lambda: (found := find(role)) is None or found.handle != actor.handle)


def _wait_until(is_met: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _GOODBYE_SECONDS
    while not is_met():
        if time.monotonic() > deadline:
            raise Unavailable("Ray did not end one of the profiler's actors in time.")
        time.sleep(0.05)
