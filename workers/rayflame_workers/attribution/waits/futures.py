"""What a future or a suspended asyncio task waits for."""

from __future__ import annotations

from collections.abc import Sequence

from rayflame_workers.attribution.waits.links import Link, among, has_timeout, join, place_of, to
from rayflame_workers.attribution.waits.pools import Pools
from rayflame_workers.attribution.waits.references import References
from rayflame_workers.cpython import Code, Value
from rayflame_workers.protocol import Wait
from rayflame_workers.ray_private import waiting

_TASKS = "asyncio/tasks.py"
_UNFINISHED = ("PENDING", "RUNNING")
_MAX_FOLLOWED = 256
_MAX_LOOKED_AT = 1024
_MAX_NESTING = 6
# Managers of `with` blocks that cancel them after a time, or that may hold one that does.
_DEADLINES = ("Timeout", "CancelScope", "TimerContext", "AsyncExitStack", "ExitStack")


class Futures:
    def __init__(self, references: References, pools: Pools) -> None:
        self._references, self._pools = references, pools

    def of_future(self, future: Value, nesting: int = 0) -> Link:
        kind = future.kind
        if kind.endswith("Task"):
            is_done = kind == "_asyncio.Task" and not future.pending()  # it has called its waiters back
            return Link() if is_done else Link(children=(future,))
        if nesting > _MAX_NESTING or not kind.endswith("Future"):
            return Link()
        if kind == "_GatheringFuture":
            return self.of_many(future["_children"], nesting=nesting + 1)
        if kind == "_asyncio.Future":
            return self._through(future.pending(), nesting) or Link()
        if future["_state"].text() not in _UNFINISHED:
            return Link()
        if reference := future[waiting.FUTURE_REFERENCE]:
            return self._references.of_one(reference)
        return self._through(future["_done_callbacks"].items(0, 8), nesting) or self._pools.link(future)

    def of_many(self, futures: Value, any_one: bool = False, timed: bool = False, nesting: int = 0) -> Link:
        count = futures.count()
        links: list[Link] = []
        looked_at = followed = 0
        # From the end, since the last are the most likely to be unfinished.
        for future in reversed(futures.items(max(count - _MAX_LOOKED_AT, 0), count)):
            if followed >= _MAX_FOLLOWED:
                break
            looked_at += 1
            if (link := self.of_future(future, nesting)) != Link():
                links.append(link)
                followed += max(len(link.waits) + len(link.children), 1)
        return join(links, any_one and count > 1, timed, count - looked_at)

    def of_task(self, task: Value) -> Link:
        frames = task.coroutines()
        if not frames:
            return Link()
        link = self._of_frames(frames) or self.of_future(task.awaited())
        link = link._replace(timed=link.timed or (link != Link() and _has_deadline(frames)))
        for code, frame in frames:
            if place_of(code) == waiting.SERVE_ROUTING and (
                name := frame["self"]["deployment_id"]["name"].text()
            ):
                return link._replace(otherwise=Wait("deployment", name))
        return link

    def _through(self, callbacks: Sequence[Value], nesting: int) -> Link | None:
        """`wrap_future`, `run_coroutine_threadsafe` and `shield` leave a callback that holds the true one."""
        for callback in callbacks:
            if callback.kind == "function" and (source := callback["source"] or callback["inner"]):
                return self.of_future(source, nesting + 1)
        return None

    def _of_frames(self, frames: Sequence[tuple[Code, Value]]) -> Link | None:
        """For those of asyncio's coroutines that await a bare future, and keep the reason to themselves."""
        link = None
        for depth in reversed(range(len(frames))):
            code, frame = frames[depth]
            file, function = place = place_of(code)
            if not file.startswith("asyncio/"):
                break
            is_leaf = depth == len(frames) - 1
            if place == (_TASKS, "sleep"):
                link = to(Wait("sleep", timed=True))
            elif file in ("asyncio/locks.py", "asyncio/queues.py"):
                link = to(Wait("lock"))
            elif place == (_TASKS, "_wait"):
                any_one = frame["return_when"].text() == "FIRST_COMPLETED"
                link = self.of_many(frame["fs"], any_one, has_timeout(frame))
            elif place == (_TASKS, "wait_for") and is_leaf and frame["waiter"]:
                link = self.of_future(frame["fut"])
            elif place == (_TASKS, "_wait_for_one"):
                link = self._of_as_completed(frame, frames[depth - 1][1])
            elif file == "asyncio/taskgroups.py" and is_leaf:
                link = self.of_many(frame["self"]["_tasks"])
            elif file == "asyncio/subprocess.py" and function in ("wait", "communicate"):
                link = among("child", [frame["self"]["pid"].number()])
            elif place == ("asyncio/streams.py", "_wait_for_data"):
                link = to(Wait("pipe" if "pipe" in frame["self"]["_transport"].kind.lower() else "socket"))
        return link

    def _of_as_completed(self, frame: Value, caller: Value) -> Link:
        if iterator := frame["self"]:  # from 3.13
            return self.of_many(iterator["_todo"], True, not iterator["_timeout_handle"].is_none)
        for value in caller.managers():  # the generator that the caller's loop draws from
            for _, generator in value.coroutines()[:1] if value.kind == "generator" else ():
                if generator["done"].address == frame["done"].address:
                    return self.of_many(generator["todo"], True, has_timeout(generator))
        return Link()


def _has_deadline(frames: Sequence[tuple[Code, Value]], nesting: int = 0) -> bool:
    for code, frame in frames:
        if place_of(code) == (_TASKS, "wait_for") and has_timeout(frame):
            return True
        for manager in frame.managers():
            if manager.kind in _DEADLINES and not manager["_when"].is_none:
                return True
            if manager.kind.endswith("GeneratorContextManager") and (
                nesting > _MAX_NESTING or _has_deadline(manager["gen"].coroutines(), nesting + 1)
            ):
                return True
    return False
