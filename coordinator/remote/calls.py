"""The calls that the two actors take. Callers name these methods, and the actors implement them.

So mypy checks both ends of whatever crosses a process: `actor.send(CoordinatorCalls.wait, profile_id)`.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from coordinator.remote.settings import Settings
from coordinator.request.errors import ProfilerError
from coordinator.request.messages import FlinkKey, Narrowing, ProfileCluster, Request
from coordinator.request.watching import Range, Target, WatchRequest

Json = dict[str, Any]
Query = partial[bytes]  # a function of `report.queries`, with all its arguments but the profiles

A = TypeVar("A")
P = ParamSpec("P")
R = TypeVar("R")
Method = Callable[Concatenate[A, P], Coroutine[Any, Any, R]]


class ActorCalls(Protocol):
    async def hello(self) -> Settings | ProfilerError:
        """The settings in force, or why the actor cannot serve."""

    async def shut_down(self) -> None: ...


class WebCalls(ActorCalls, Protocol):
    async def login_code(self) -> str | None:
        """None if the cluster has no token, or none that its users share."""


class CoordinatorCalls(ActorCalls, Protocol):
    async def begin(self, request: Request, narrowing: Narrowing = ...) -> str:
        """Starts or joins a round, and returns its id once the target is known to exist."""

    async def begin_recording(self, request: ProfileCluster) -> str:
        """Starts a round with no end, and returns its id once the window is open."""

    async def wait(self, profile_id: str) -> None:
        """Waits for a round to end."""

    async def result(self, profile_id: str) -> bytes:
        """As `wait`, and returns the profile in the file format."""

    async def end(self, prefix: str, if_alone: bool = False) -> Json:
        """Ends a round early. With `if_alone` the caller only leaves it, and the last to leave ends it."""

    async def dump(self, request: Request, query: Query, narrowing: Narrowing = ...) -> bytes: ...

    async def status(self, prefix: str, details: bool = False) -> Json: ...

    async def statuses(self) -> list[Json]: ...

    async def query(self, prefix: str, query: Query, baseline: str | None = None) -> bytes:
        """Reads a profile as it stands. `baseline` is the id of a second profile for the query."""

    async def watch(self, request: WatchRequest) -> Json:
        """Returns once the nodes that have work are being sampled. The answer is that of `watch_status`."""

    async def unwatch(self) -> Json: ...

    async def watch_status(self) -> Json: ...

    async def look_back(self, span: Range, target: Target = None) -> Json:
        """Makes a profile of the past, and returns its status."""

    async def timeline(self, span: Range, points: int) -> Json: ...

    async def incidents(self, span: Range | None = None) -> list[Json]: ...

    async def flink(self, key: FlinkKey, view: str, may_start: bool) -> bytes: ...

    async def targets(self) -> Json: ...

    async def doctor(self, sudo: bool = False) -> Json: ...

    async def find_process(self, pid: int, node: str) -> str: ...

    async def stats(self) -> Json: ...


class Actor(Generic[A]):
    """A running actor that takes the calls of `A`."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle

    def send(self, method: Method[A, P, R], /, *arguments: P.args, **options: P.kwargs) -> Reply[R]:
        return Reply(getattr(self.handle, method.__name__).remote(*arguments, **options))


class Reply(Generic[R]):
    """An answer on its way. Both ways to get it raise Ray's own errors."""

    def __init__(self, reference: Any) -> None:
        self._reference = reference

    def get(self, timeout: float) -> R:
        # In the profiler's own actors, `ray.get` would print a warning into the user's job.
        answer: R = self._reference.future().result(timeout)
        return answer

    async def arrive(self) -> R:
        answer: R = await self._reference
        return answer
