"""The functions in which a thread waits for other work, and where each keeps what it waits for."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from rayflame_workers.attribution.traces import frame_of
from rayflame_workers.attribution.waits.futures import Futures
from rayflame_workers.attribution.waits.links import Link, among, has_timeout, place_of
from rayflame_workers.attribution.waits.pools import Pools
from rayflame_workers.attribution.waits.references import References
from rayflame_workers.cpython import Code, Stack, Value
from rayflame_workers.ray_private import names, waiting


class Tools(NamedTuple):
    references: References
    pools: Pools
    futures: Futures


Rule = Callable[[Value, Tools], Link]


def _get(frame: Value, tools: Tools) -> Link:
    return tools.references.of_list(frame["object_refs"], False, frame["timeout_ms"].number() != -1)


def _wait(frame: Value, tools: Tools) -> Link:
    listed = frame["ray_waitables"]
    any_one = frame["num_returns"].number() != listed.count()
    return tools.references.of_list(
        listed, any_one, frame["timeout"].number() != waiting.ENDLESS_WAIT_SECONDS
    )


def _future(frame: Value, tools: Tools) -> Link:
    return tools.futures.of_future(frame["self"])


def _futures(frame: Value, tools: Tools) -> Link:
    return tools.futures.of_many(frame["fs"], frame["return_when"].text() == "FIRST_COMPLETED")


def _as_completed(frame: Value, tools: Tools) -> Link:
    return tools.futures.of_many(frame["pending"], any_one=True)


def _thread(frame: Value, tools: Tools) -> Link:
    thread = frame["self"]
    if thread.kind == "_ExecutorManagerThread":  # a process pool is being shut down
        return tools.pools.of_executors(thread["processes"])
    return among("thread", [tools.pools.tid_of(thread)])


def _subprocess(frame: Value, _: Tools) -> Link:
    return among("child", [frame["self"]["pid"].number()])


def _process(frame: Value, _: Tools) -> Link:
    return among("child", [frame["self"]["_popen"]["pid"].number()])


def _pool_result(frame: Value, tools: Tools) -> Link:
    return tools.pools.of_executors(frame["self"]["_pool"]["_pool"])


def _pool(frame: Value, tools: Tools) -> Link:
    return tools.pools.of_executors(frame["self"]["_pool"])


def _loader(frame: Value, tools: Tools) -> Link:
    return tools.pools.of_executors(frame["self"]["_workers"])


def _event_loop(frame: Value, tools: Tools) -> Link:
    return tools.futures.of_future(frame["future"])


def _runner(frame: Value, tools: Tools) -> Link:
    """uvloop has no frames of its own. 3.10 keeps only the coroutine."""
    main = frame["task"] or frame["main"]
    return Link(children=(main,)) if main else Link()


def _or_timeout(rule: Rule) -> Rule:
    def with_timeout(frame: Value, tools: Tools) -> Link:
        link = rule(frame, tools)
        return link._replace(timed=link.timed or has_timeout(frame))

    return with_timeout


_FUTURES, _POOL = "concurrent/futures/_base.py", "multiprocessing/pool.py"
_LEAF_RULES = {waiting.GET: _get, waiting.WAIT: _wait, ("asyncio/runners.py", "run"): _runner}
_RULES: dict[tuple[str, str], Rule] = {
    (_FUTURES, "result"): _or_timeout(_future),
    (_FUTURES, "exception"): _or_timeout(_future),
    (_FUTURES, "wait"): _or_timeout(_futures),
    (_FUTURES, "as_completed"): _or_timeout(_as_completed),
    ("threading.py", "join"): _or_timeout(_thread),
    ("subprocess.py", "wait"): _or_timeout(_subprocess),
    ("subprocess.py", "communicate"): _or_timeout(_subprocess),
    ("multiprocessing/process.py", "join"): _or_timeout(_process),
    (_POOL, "wait"): _or_timeout(_pool_result),
    (_POOL, "next"): _or_timeout(_pool_result),
    (_POOL, "join"): _pool,
    ("torch/utils/data/dataloader.py", "_try_get_data"): _loader,
}
_IDLE_LOOP = [
    ("selectors.py", "select"),
    *(("asyncio/base_events.py", name) for name in ("_run_once", "run_forever", "run_until_complete")),
]


class Site(NamedTuple):
    """What a stack alone says about its wait."""

    code: Code | None = None  # of the frame that `rule` reads
    rule: Rule | None = None
    on_channel: bool = False
    is_plumbing: bool = False  # the lock or descriptor that it blocks on would only mislead


_NO_SITE = Site()
_PLACES = {*_RULES, *_LEAF_RULES, *_IDLE_LOOP, *waiting.CHANNEL_WAITS}


def site_of(stack: Stack) -> Site:
    """Most stacks end in code that is no way to wait, and their leaf says so."""
    return _site_of(stack) if stack.frames and _may_wait_in(stack.frames[-1][0]) else _NO_SITE


@lru_cache(maxsize=2**13)
def _may_wait_in(code: Code) -> bool:
    return frame_of(code).kind in ("python", "ray") or place_of(code) in _PLACES


@lru_cache(maxsize=2**13)
def _site_of(stack: Stack) -> Site:
    codes = [] if stack.cut else list(map(itemgetter(0), reversed(stack.frames)))  # the leaf first
    if _PLACES.isdisjoint(map(place_of, codes)):
        return _NO_SITE
    if _is_on_channel(codes):
        return Site(on_channel=True)
    places = list(map(place_of, codes[: len(_IDLE_LOOP)]))
    if places == _IDLE_LOOP:
        return Site(codes[len(places) - 1], _event_loop, is_plumbing=True)
    if places and places[0] in _LEAF_RULES:
        return Site(codes[0], _LEAF_RULES[places[0]], is_plumbing=True)
    site = Site(is_plumbing=places[:2] == _IDLE_LOOP[:2])
    # The outermost rule knows best, as long as only the standard library lies between it and the leaf.
    for code in codes:
        place = place_of(code)
        if place in _RULES:
            site = Site(code, _RULES[place])
        if frame_of(code).kind != "python":
            break
    return site


def _is_on_channel(codes: list[Code]) -> bool:
    for code in codes:
        place = place_of(code)
        if place in waiting.CHANNEL_WAITS:
            return True
        if frame_of(code).kind not in ("python", "ray") or place in names.TASK_CHORES:
            break
    return False
