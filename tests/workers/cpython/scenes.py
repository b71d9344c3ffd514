"""Programs to be read. Each reaches a known state and reports its own view of it as a line of JSON."""

import _thread
import contextvars
import ctypes
import itertools
import json
import os
import queue
import sys
import threading
import time
import traceback

label = contextvars.ContextVar("label")
arrivals, never = queue.SimpleQueue(), queue.SimpleQueue()


def report(value=None):
    print(json.dumps(value), flush=True)


def wait_for_test():
    if not sys.stdin.readline():
        os._exit(0)


def describe(frame):
    code = frame.f_code
    name = getattr(code, "co_qualname", code.co_name)
    return [name, code.co_filename, code.co_firstlineno, frame.f_globals.get("__name__", ""), frame.f_lineno]


def park():
    arrivals.put(sys._getframe()), never.get()


def start_parked(name, function, *arguments):
    thread = threading.Thread(target=function, args=arguments, name=name, daemon=True)
    thread.start()
    frames = [describe(frame) for frame, _ in traceback.walk_stack(arrivals.get())]
    return {"ident": thread.ident, "tid": thread.native_id, "frames": frames[::-1]}


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def recurse(depth):
    return recurse(depth - 1) if depth else park()


def generator(depth):
    yield from generator(depth - 1) if depth else [park()]


async def coroutine(depth):
    return await coroutine(depth - 1) if depth else park()


class Built:
    def __init__(self, parks):
        if parks:
            park()


def build_when_specialised():
    for count in range(100):
        Built(count == 99)


def generated(name, filename):
    scope = {"park": park}
    exec(compile(f"def {name}():\n" + "\n" * 300 + "    park()", filename, "exec"), scope)
    return scope[name]


def start_variety():
    sys.setrecursionlimit(10_000)
    threading.stack_size(32 << 20)
    functions = {
        "plain": lambda: recurse(3),
        "several chunks": lambda: recurse(500),
        "generators": lambda: list(generator(3)),
        "coroutines": lambda: coroutine(3).send(None),
        "callback from C": lambda: sorted([1], key=lambda _: ctypes.CFUNCTYPE(None)(park)()),
        "constructor": build_when_specialised,
        "größe": generated("größe", "/é.py"),
        "計算🔥": generated("計算", "/🔥.py"),
    }
    return {name: start_parked(name, function) for name, function in functions.items()}


def variety():
    report(start_variety())


def rootless():
    """A thread whose outermost frame is a generator's."""
    _thread.start_new_thread(next, (generator(1),))
    report([describe(frame) for frame, _ in traceback.walk_stack(arrivals.get())][::-1])


def frameless():
    """A thread that has never run Python code, and so has no memory for frames."""
    _thread.start_new_thread(time.sleep, (600,))
    report()


def deep():
    sys.setrecursionlimit(10_000)
    threading.stack_size(32 << 20)
    report(start_parked("deep", recurse, 3000))


def plunging(depth):
    """Maps and unmaps chunks of the data stack all the time."""

    def down(levels):
        return levels and down(levels - 1)

    report()
    while True:
        down(int(depth))


def crowd():
    """One of many parked threads moves on, and comes to rest before the test looks."""
    gate = queue.SimpleQueue()

    def mover():
        arrivals.put(sys._getframe()), gate.get()
        recurse(1)

    for index in range(100):
        start_parked(str(index), mover if index == 50 else park)
    report()
    wait_for_test()
    gate.put(None)
    arrivals.get()
    threading.current_thread().name = "renamed"
    report()


def contention():
    start_parked("asleep", park)
    threading.Thread(target=spin, args=(600,), name="rival", daemon=True).start()
    report()
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)  # keeps the GIL


def without_gil():
    """A parked thread is woken by the test, and writes to memory in C."""
    cell = ctypes.c_int64()
    source, sink = os.pipe()
    libc = ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    stream = ctypes.c_void_p(libc.fdopen(source, b"r"))
    arguments = (stream, b"%ld %ld", ctypes.byref(cell), ctypes.byref(cell))
    threading.Thread(target=libc.fscanf, args=arguments, name="in C", daemon=True).start()
    report({"cell": ctypes.addressof(cell), "pipe": sink})


def churn():
    start_parked("steady", park)
    report()
    stop = threading.Event()
    threading.Thread(target=lambda: (wait_for_test(), stop.set()), name="listener").start()
    while not stop.is_set():
        threads = [threading.Thread(target=time.sleep, args=(0.0005 * index,)) for index in range(6)]
        for step in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                step(thread)
    report()


def run_generated(index, body):
    scope = {"body": body}
    exec(compile(f"def f{index:06}():\n    body()", f"<{index:06}>", "exec"), scope)
    scope.pop(f"f{index:06}")()


def reuse_in_steps():
    for index in itertools.count():
        run_generated(index, lambda: (report(), wait_for_test()))


def reuse_quickly():
    cell = ctypes.c_int64()
    report(ctypes.addressof(cell))
    for cell.value in itertools.count():
        run_generated(cell.value, lambda: spin(0.0005))


def contexts():
    values = {f"variable {index}": f"value {index} é" for index in range(200)}
    for name, value in values.items():
        contextvars.ContextVar(name).set(value)
    report(values)
    for index in itertools.count():
        wait_for_test()
        contextvars.Context().run(lambda text: (label.set(text), report(), wait_for_test()), f"{index:06}")


def pause():
    report()
    wait_for_test()


def pausing():
    while True:
        yield pause()


def usual_caller(generator):
    next(generator)


def rare_caller(generator):
    next(generator)


def two_callers():
    """Pauses in and after each step: of one generator for a while, then of another under another caller."""
    usual, rare = pausing(), pausing()
    for _ in range(40):
        usual_caller(usual)
        pause()
    while True:
        rare_caller(rare)
        pause()


def forked():
    def fork():
        if not os.fork():
            report({"pid": os.getpid(), "thread": start_parked("child", park)})
        never.get()

    threading.Thread(target=fork, daemon=True).start()


def replaced():
    report()
    wait_for_test()
    os.execv(sys.executable, [sys.executable, __file__, "variety"])


def undumpable():
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
    report()


def in_loop(name, loop="asyncio"):
    import loop_scenes

    __import__(loop).run(getattr(loop_scenes, name)())


if __name__ == "__main__":
    sys.dont_write_bytecode = True
    sys.modules["scenes"] = sys.modules[__name__]
    globals()[sys.argv[1]](*sys.argv[2:])
    while True:
        wait_for_test()
