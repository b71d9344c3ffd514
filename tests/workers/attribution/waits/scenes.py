"""Programs that wait in known ways, and report what each wait is. They need no Ray.

A reference is the bytes of its id here, and Ray's functions are stand-ins with the same files and variables.
"""

import asyncio
import contextlib
import fcntl
import functools
import gc
import json
import multiprocessing
import os
import queue
import runpy
import select
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
import time
import zlib
from concurrent import futures

never = queue.SimpleQueue()
expected = {}
FORK = multiprocessing.get_context("fork")


def library(file, source, **names):
    module = {"__name__": file.partition(".")[0].replace("/", "."), **names}
    exec(compile(source, f"/v/site-packages/{file}", "exec"), module)
    return type("Module", (), module)


ray = library(
    "ray/_private/worker.py",
    """
def get_objects(object_refs, timeout_ms=-1, block=never.get):
    block()
def wait(ray_waitables, num_returns=1, timeout=10**6):
    never.get()
""",
    never=never,
)
runners = library("asyncio/runners.py", "def run(main): never.get()", never=never)
core = library("ray/_raylet.py", "async def call(coroutine): await coroutine")
router = library("ray/serve/_private/router.py", "async def assign_request(self, awaitable): await awaitable")
graph = library(
    "ray/dag/compiled_dag_node.py", "def _read(step): step()\ndef do_exec_tasks(tasks, step): _read(step)"
)
loader = library("torch/utils/data/dataloader.py", "def _try_get_data(self): self.data.get()")


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class ObjectRef(bytes):
    pass


def ref(number, index=1):
    return ObjectRef(number.to_bytes(24, "big") + index.to_bytes(4, "little"))


def tasks(*numbers, **flags):
    return {"kind": "tasks", "tasks": [ref(number)[:24].hex() for number in numbers], **flags}


def future_of(number):
    future = futures.Future()
    future.object_ref = ref(number)
    return future


async def result_of(number):
    await asyncio.wrap_future(future_of(number))


def plant(name, wait, function, *arguments):
    def run():
        function(*arguments)

    expected[name] = wait
    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def report():
    print(json.dumps(expected), flush=True)


def references():
    plant("get", tasks(1, 2), ray.get_objects, [ref(2), ref(1), ref(2, index=2)])
    plant("get, timed", tasks(3, timed=True), ray.get_objects, [ref(3)], 5000)
    plant("get of a put", {"kind": ""}, ray.get_objects, [ref(4, 100_000_001)])
    plant("get of many", tasks(*range(10_000)), ray.get_objects, list(map(ref, range(10_000))))
    plant("wait for one", tasks(5, 6, any_one=True), ray.wait, [ref(5), ref(6)])
    plant("wait for all", tasks(5, 6), ray.wait, [ref(5), ref(6)], 2)
    plant("wait, timed", tasks(7, timed=True), ray.wait, [ref(7)], 1, 0.5)
    plant("wait for a generator", tasks(8), ray.wait, [Holder(_generator_ref=ref(8))])
    plant("future", tasks(9), future_of(9).result)
    plant("future, timed", tasks(9, timed=True), future_of(9).result, 999)
    done = future_of(12)
    done.set_result(None)
    plant("all futures", tasks(10, 11), futures.wait, [future_of(10), future_of(11), done])
    first = futures.as_completed([future_of(10), future_of(11)])
    plant("first future", tasks(10, 11, any_one=True), next, first)
    plant("event loop", tasks(13), asyncio.run, result_of(13))
    loop, main = asyncio.new_event_loop(), result_of(14)
    threading.Thread(target=loop.run_forever, daemon=True).start()
    asyncio.run_coroutine_threadsafe(main, loop)
    plant("event loop without frames", tasks(14), runners.run, main)
    plant("own code under a channel", {"kind": "lock"}, graph._read, lambda: never.get())


def stage():
    methods = [Holder(method_name=name) for name in ("forward", "backward", "forward")]
    read = functools.partial(ray.get_objects, [ref(1, 100_000_001)])
    plant("stage", {"kind": "channel"}, graph.do_exec_tasks, methods, read)


def children():
    def among(processes):
        return {"kind": "child", "ids": sorted(each.pid for each in processes), "any_one": True}

    executor = futures.ProcessPoolExecutor(2, FORK)
    submitted = [executor.submit(time.sleep, 999) for _ in range(2)]
    closing = futures.ProcessPoolExecutor(2, FORK)
    closing.submit(time.sleep, 999)
    pool = FORK.Pool(2)
    first, second, third = forked = [FORK.Process(target=time.sleep, args=(999,)) for _ in range(3)]
    for process in forked:
        process.start()
    plant("executor", among(executor._processes.values()), submitted[1].result)
    plant("shutdown", among(closing._processes.values()), closing.shutdown)
    plant("map", among(pool._pool), pool.map, time.sleep, [999])
    plant("imap", among(pool._pool), next, pool.imap(time.sleep, [999]))
    plant("join", {"kind": "child", "ids": [first.pid]}, first.join)
    iterator = Holder(_workers=[second, third], data=FORK.Queue())
    plant("loader", among([second, third]), loader._try_get_data, iterator)
    one, two, three = (subprocess.Popen(["sleep", "999"], stdout=subprocess.PIPE) for _ in range(3))
    plant("wait", {"kind": "child", "ids": [one.pid]}, one.wait)
    plant("communicate", {"kind": "child", "ids": [two.pid], "timed": True}, two.communicate, None, 999)
    plant("waitpid", {"kind": "child", "ids": [three.pid]}, os.waitpid, three.pid, 0)


def occupy(pool):
    """Returns a future that never ends, and the tid of its thread."""
    tids = queue.SimpleQueue()
    future = pool.submit(lambda: (tids.put(threading.get_native_id()), never.get()))
    return future, tids.get()


def threads():
    other = plant("event", {"kind": "lock"}, threading.Event().wait)
    plant("queue", {"kind": "lock", "timed": True}, queue.Queue().get, True, 999)
    plant("join", {"kind": "thread", "ids": [other.native_id]}, other.join)
    plant("join, timed", {"kind": "thread", "ids": [other.native_id], "timed": True}, other.join, 999)
    occupy(futures.ThreadPoolExecutor(1))
    pool = futures.ThreadPoolExecutor(2)
    (_, first), (running, second) = occupy(pool), occupy(pool)
    plant("running", {"kind": "thread", "ids": [second]}, running.result)
    both = {"kind": "thread", "ids": sorted([first, second]), "any_one": True}
    plant("queued", both, pool.submit(print).result)
    plant("nobody's future", {"kind": "lock"}, futures.Future().result)


def ends():
    global kept
    server = socket.create_server(("127.0.0.1", 0))
    peer = {"kind": "socket", "detail": f"127.0.0.1:{server.getsockname()[1]}"}
    plain, timed, selected, watched = (socket.create_connection(server.getsockname()) for _ in range(4))
    timed.settimeout(999)
    plant("recv", peer, plain.recv, 1)
    plant("poll", peer | {"timed": True}, timed.recv, 1)
    plant("select", peer, select.select, [selected], [], [])
    selector = selectors.EpollSelector()
    selector.register(watched, selectors.EVENT_READ)
    plant("epoll", peer, selector.select)
    plant("accept", {"kind": "socket"}, socket.create_server(("127.0.0.1", 0)).accept)
    near, far = socket.socketpair()
    plant("local socket", {"kind": "socket"}, near.recv, 1)
    plant("pipe", {"kind": "pipe"}, os.read, os.pipe()[0], 1)
    plant("sleep", {"kind": "sleep", "timed": True}, time.sleep, 999)
    path = os.path.realpath(os.path.join(tempfile.gettempdir(), "locked"))
    fcntl.flock(os.open(path, os.O_CREAT), fcntl.LOCK_EX)
    plant("flock", {"kind": "file_lock", "detail": path}, fcntl.flock, os.open(path, 0), fcntl.LOCK_EX)
    kept = server, far


def coroutines():
    """Each wait goes by the name of a function in its coroutine's stack."""
    pool = futures.ThreadPoolExecutor(1)
    tid = pool.submit(threading.get_native_id).result()
    other_loop = asyncio.new_event_loop()
    threading.Thread(target=other_loop.run_forever, daemon=True).start()
    spawn, calls = asyncio.ensure_future, []

    def call(wait):
        def register(function):
            expected[function.__name__] = wait
            calls.append(function)
            return function

        return register

    async def named(name, wait, awaitable):
        """Awaits it in a function of that name."""
        expected[name] = wait
        await getattr(library("job.py", f"async def {name}(it): await it"), name)(awaitable)

    @call(tasks(1))
    async def plain():
        await result_of(1)

    @call(tasks(1, 2, 3))
    async def gather():
        nested = asyncio.gather(named("gathered", tasks(2), result_of(2)), asyncio.wrap_future(future_of(3)))
        await asyncio.gather(result_of(1), nested, asyncio.sleep(0), asyncio.sleep(999))

    @call(tasks(4, timed=True))
    async def with_wait_for():
        await asyncio.wait_for(spawn(named("given_up", tasks(4, timed=True), result_of(4))), 999)

    @call(tasks(4))
    async def without_timeout():
        await asyncio.wait_for(asyncio.shield(result_of(4)), None)

    @call(tasks(5, 6, any_one=True))
    async def race():
        runner = spawn(named("runner", tasks(5, any_one=True), result_of(5)))
        await asyncio.wait([runner, spawn(result_of(6))], return_when=asyncio.FIRST_COMPLETED)

    @call(tasks(5, 6))
    async def wait_for_all():
        await asyncio.wait([spawn(result_of(5)), spawn(result_of(6))])

    @call(tasks(5, 6, any_one=True))
    async def in_any_order():
        for each in asyncio.as_completed([result_of(5), result_of(6)]):
            await each

    @call({"kind": "lock"})
    async def leaves_a_task_behind():
        task = spawn(named("left_behind", tasks(7, timed=True), result_of(7)))
        await asyncio.Event().wait()
        return task

    @call({"kind": "sleep", "timed": True})
    async def asleep():
        await asyncio.sleep(999)

    @call({"kind": "thread", "ids": [tid]})
    async def in_executor():
        await asyncio.get_running_loop().run_in_executor(pool, never.get)

    @call(tasks(8))
    async def on_another_loop():
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(result_of(8), other_loop))

    model = Holder(deployment_id=Holder(name="Model"))

    @call({"kind": "deployment", "detail": "Model"})
    async def unassigned():
        await spawn(router.assign_request(model, asyncio.Future()))

    @call(tasks(9))
    async def assigned():
        await spawn(router.assign_request(model, result_of(9)))

    @call(tasks(*range(1744, 2000), unread=1744))
    async def crowd():
        await asyncio.gather(*(asyncio.wrap_future(future_of(number)) for number in range(2000)))

    if sys.version_info >= (3, 11):

        @call(tasks(1, timed=True))
        async def with_timeout():
            async with asyncio.timeout(999):
                await result_of(1)

        @contextlib.asynccontextmanager
        async def deadline(seconds):
            async with asyncio.timeout(seconds):
                yield

        @call(tasks(1, timed=True))
        async def with_wrapped_timeout():
            async with deadline(999):
                await result_of(1)

        @call(tasks(1))
        async def with_endless_timeout():
            async with deadline(None):
                await result_of(1)

        @call(tasks(1, 2))
        async def in_group():
            async with asyncio.TaskGroup() as group:
                group.create_task(result_of(1))
                group.create_task(result_of(2))

    async def main():
        litter = []
        running = [spawn(core.call(function())) for function in calls]
        for _ in range(10):
            await asyncio.sleep(0)
        report()
        while running:  # stirs the counts of references to what futures share
            litter.append(futures.Future())
            await asyncio.sleep(0.001)

    asyncio.run(main())


def moving(count):
    """Comes back to the same stack with other references, mostly at the same addresses."""
    number, count = 0, int(count)

    while True:
        number += 1
        listed = [ref(number + each) for each in range(count)]
        print(json.dumps(tasks(*range(number, number + count))), flush=True)
        ray.get_objects(listed, block=sys.stdin.readline)
        del listed


def racing():
    """Two lines that wait in turn, each for its own task, as briefly as they can."""

    def one():
        ray.get_objects([ref(1)], block=pause)

    def two():
        ray.get_objects([ref(2)], block=pause)

    pause = functools.partial(time.sleep, 0.0002)
    report()
    while True:
        one()
        two()


def collecting():
    gc.disable()
    heap = [[number] for number in range(200_000)]

    def collect():
        while heap:
            gc.collect()

    def compute():
        while True:
            sum(range(1000))

    plant("collector", {}, collect)
    plant("bystander", {}, compute)


def finalizing():
    class Stuck:
        def __del__(self):
            entered.set()
            never.get()

    def collect():
        garbage = Stuck()
        garbage.itself = garbage
        del garbage
        gc.collect()

    entered = threading.Event()
    plant("collector", {}, collect)
    entered.wait()
    report()
    while True:
        pass


def computing():
    data = os.urandom(1 << 20)
    compressor, numbers = zlib.compressobj(), list(data[:100_000])

    def function():
        while True:
            try:
                with contextlib.nullcontext():
                    for _ in "ab":
                        [0, zlib.compress(data if data else b"", level=9)]
            finally:
                pass

    def method():
        while True:
            compressor.compress(data)

    def builtin():
        while True:
            sorted(*[numbers])

    for name, work in {
        "zlib.compress": function,
        "zlib.Compress.compress": method,
        "sorted": builtin,
    }.items():
        plant(name, {"kind": "c_call", "detail": name}, work)


if __name__ == "__main__":
    if "HOOK" in os.environ:
        runpy.run_path(os.environ["HOOK"])["install"]()
    globals()[sys.argv[1]](*sys.argv[2:])
    report()
    sys.stdin.read()
    os._exit(0)
