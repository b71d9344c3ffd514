"""Scenes that run in an event loop."""

import asyncio
import gc
import socket
import types

from scenes import describe, generated, label, report, spin, start_parked, start_variety, wait_for_test


async def forever():
    await asyncio.Event().wait()


async def nested(depth):
    await (nested(depth - 1) if depth else forever())


async def stream():
    yield await forever()


async def through_async_generator():
    async for _ in stream():
        pass


class Wrapped:
    def __await__(self):
        return forever().__await__()


@types.coroutine
def old_style():
    yield from forever()


@types.coroutine
def yields_inside_loop(future):
    for _ in (item for item in range(2)):  # a generator on top of the value stack, but not awaited
        future._asyncio_future_blocking = True
        yield future


async def awaiting(awaitable):
    await awaitable


async def labelled(name, awaitable):
    label.set(name)
    await awaitable


def own_chain(awaitable):
    chain = []
    while awaitable is not None:
        prefix = {"coroutine": "cr", "generator": "gi", "async_generator": "ag"}.get(type(awaitable).__name__)
        if prefix:
            chain.append(describe(getattr(awaitable, f"{prefix}_frame")))
            awaitable = getattr(awaitable, "gi_yieldfrom" if prefix == "gi" else f"{prefix}_await")
        elif type(awaitable).__name__ in ("coroutine_wrapper", "async_generator_asend"):
            awaitable = gc.get_referents(awaitable)[0]
        else:
            break
    return chain


async def start_waiting():
    class Subclass(asyncio.Task):
        pass

    awaitables = {
        "nested": nested(3),
        "async generator": through_async_generator(),
        "wrapper": awaiting(Wrapped()),
        "generator": old_style(),
        "plain yield": yields_inside_loop(asyncio.Future()),
    }
    tasks = {name: asyncio.create_task(labelled(name, item)) for name, item in awaitables.items()}
    tasks["Python task"] = asyncio.tasks._PyTask(labelled("Python task", forever()))
    tasks["subclass"] = Subclass(labelled("subclass", forever()))
    await asyncio.sleep(0)
    return tasks


async def waiting():
    done = asyncio.create_task(asyncio.sleep(0))
    await done
    tasks = await start_waiting()
    report({name: own_chain(task.get_coro()) for name, task in tasks.items()})
    wait_for_test()


async def many():
    report()
    wait_for_test()
    tasks = [asyncio.create_task(labelled(str(index), forever())) for index in range(1000)]
    await asyncio.sleep(0)
    report(len(tasks))
    wait_for_test()


async def in_cython():
    left, _right = socket.socketpair()
    left.setblocking(False)
    task = asyncio.create_task(awaiting(asyncio.get_running_loop().sock_recv(left, 1)))
    await asyncio.sleep(0)
    report(task.get_name())
    wait_for_test()


async def everything():
    _tasks = await start_waiting()
    label.set("main")
    report(start_variety())
    wait_for_test()
    report(start_parked("latecomer", generated("late", "/late.py")))
    wait_for_test()


async def step():
    spin(50e-6)
    await asyncio.sleep(0)


async def red():
    while True:
        await step()


async def blue():
    while True:
        await step()


async def short_steps():
    tasks = [asyncio.create_task(labelled(work.__name__, work())) for work in (red, blue, red, blue)]
    await asyncio.sleep(0)
    report()
    await asyncio.gather(*tasks)
