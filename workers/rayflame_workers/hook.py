"""The worker hook: lets this node's agent read the process, and samples from inside where it still cannot.

This file runs inside the user's job, sent by value, where our package may be missing. So:

- It stands alone, on the standard library.
- Whatever fails here, the job goes on.
- It does no work unless an agent asks, but for noting which task each thread runs.
- It keeps no frame, so the user's objects live no longer than they would.

An agent asks with one byte. The answer is its length and then JSON, which `_Answers.next` describes.
"""

from __future__ import annotations

import atexit
import gc
import json
import operator
import os
import signal
import socket
import stat
import struct
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, compress
from types import FrameType
from typing import Any, cast

THREAD_NAME = "rayflame-hook"
LENGTH = struct.Struct("<I")
MAX_DEPTH = 2048
# An abstract socket has no file, so even a killed worker leaves nothing behind. Only Linux has them.
ABSTRACT_SOCKETS = sys.platform == "linux"

_PR_SET_PTRACER = 0x59616D61
_FOLDER = "/tmp/rayflame-{uid}"  # not TMPDIR, which a job may set for its workers alone
_ACCEPT_RETRY_SECONDS = 1.0

# Where a waiting function keeps what it waits for. A star stands for each item. Nothing else is looked at.
_FUTURE: dict[str, Any] = {"_state": {}, "object_ref": {}}
_MEMBERS: dict[str, Any] = {"*": {"_popen": {"pid": {}}, "_ident": {}}}
_WAITS: dict[str, dict[str, Any]] = {
    "get_objects": {"/ray/_private/worker.py": {"object_refs": {"*": {}}, "timeout_ms": {}}},
    "wait": {
        "/ray/_private/worker.py": {"ray_waitables": {"*": {"_generator_ref": {}}}, "num_returns": {}},
        "/concurrent/futures/_base.py": {"fs": {"*": _FUTURE}, "return_when": {}},
        "/multiprocessing/pool.py": {"self": {"_pool": {"_pool": _MEMBERS}}},
        "/subprocess.py": {"self": {"pid": {}}},
    },
    "result": {"/concurrent/futures/_base.py": {"self": _FUTURE}},
    "exception": {"/concurrent/futures/_base.py": {"self": _FUTURE}},
    "as_completed": {"/concurrent/futures/_base.py": {"pending": {"*": _FUTURE}}},
    "communicate": {"/subprocess.py": {"self": {"pid": {}}}},
    "next": {"/multiprocessing/pool.py": {"self": {"_pool": {"_pool": _MEMBERS}}}},
    "join": {
        "/threading.py": {"self": {"_ident": {}, "processes": _MEMBERS}},
        "/multiprocessing/process.py": {"self": {"_popen": {"pid": {}}}},
        "/multiprocessing/pool.py": {"self": {"_pool": _MEMBERS}},
    },
    "run": {"/concurrent/futures/thread.py": {"self": {"future": {}}}},
    "_try_get_data": {"/torch/utils/data/dataloader.py": {"self": {"_workers": _MEMBERS}}},
    "do_exec_tasks": {"/ray/dag/compiled_dag_node.py": {"tasks": {"*": {"method_name": {}}}}},
}
_POOL_MANAGER = {"processes": _MEMBERS, "pending_work_items": {"*": {"future": {}}}}
_ITEMS_AT_EACH_END = 64

_calls: dict[int, tuple[Any, int, str, str]] = {}  # by thread: task id, attempt, function, name
_tids: dict[int, int] = {}  # of the threads that have run a task, since `threading` does not know Ray's own
_sockets: set[socket.socket] = set()


def install(raylet_pid: int | None = None) -> None:
    """Never raises, and may be called again. Without `raylet_pid`, the raylet must be an ancestor."""
    # Kept on `sys`, because this file can be loaded twice: by value and by import.
    done = vars(sys).setdefault("_rayflame_hook", set())
    for key, step in (
        (("raylet", raylet_pid), partial(_admit_raylet, raylet_pid)),
        ("tasks", _follow_tasks),
        (("socket", os.getpid()), _listen),
    ):
        with suppress(Exception):
            if key not in done:
                done.add(key)
                step()


def address(pid: int) -> str:
    """Where the hook of that process listens."""
    if ABSTRACT_SOCKETS:
        # Containers can share a network, and with it these names, while each has its own pids.
        return f"\0rayflame-{os.stat('/proc/self/ns/pid').st_ino}-{pid}"
    folder = _FOLDER.format(uid=os.geteuid())
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    found = os.lstat(folder)
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode) or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a private folder of this user")
    return f"{folder}/{pid}"


def peer(connection: socket.socket) -> tuple[int, int]:
    """The pid and user at the other end. An abstract socket has no permissions, so both ends check."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def _admit_raylet(raylet_pid: int | None) -> None:
    """Under Yama's ptrace_scope=1, opens the process to the raylet's descendants, such as the agent."""
    import ctypes  # missing in some builds, which must not cost the other steps

    arguments = map(ctypes.c_ulong, (raylet_pid or _raylet_ancestor(), 0, 0, 0))
    admit = partial(ctypes.CDLL(None).prctl, _PR_SET_PTRACER, *arguments)
    admit()
    os.register_at_fork(after_in_child=admit)  # a child does not inherit it


def _raylet_ancestor() -> int:
    pid = os.getppid()
    while True:  # until /proc/0 is not found
        with open(f"/proc/{pid}/stat", "rb") as file:
            head, _, tail = file.read().rpartition(b")")
        if head.endswith(b" (raylet"):
            return pid
        pid = int(tail.split()[1])


def _follow_tasks() -> None:
    """Ray calls these two methods around every task, on the thread that runs it."""
    worker = sys.modules["ray._private.worker"].global_worker
    log_start, log_end = worker.record_task_log_start, worker.record_task_log_end
    ident = threading.get_ident

    def start(*args: Any, **kwargs: Any) -> Any:
        try:
            core = worker.core_worker
            # An async actor gets here on a thread that only hands calls to the event loop.
            if not core.current_actor_is_asyncio():
                function, name = core.get_current_task_function_name(), core.get_current_task_name()
                thread = ident()
                if thread not in _tids:
                    _tids[thread] = threading.get_native_id()
                _calls[thread] = args[0], args[1], function, name
        except Exception:  # `suppress` would add half to the cost of each task
            pass
        return log_start(*args, **kwargs)

    def end(*args: Any, **kwargs: Any) -> Any:
        _calls.pop(ident(), None)
        return log_end(*args, **kwargs)

    worker.record_task_log_start, worker.record_task_log_end = start, end


def _listen() -> None:
    path = address(os.getpid())
    if not ABSTRACT_SOCKETS:
        _sweep(os.path.dirname(path))
        atexit.register(_sweep, os.path.dirname(path))
    listener = socket.socket(socket.AF_UNIX)
    _sockets.add(listener)
    os.register_at_fork(after_in_child=_close_sockets)
    try:
        listener.settimeout(None)
        listener.bind(path)
        listener.listen()
        _spawn(_accept, listener)
    except Exception:
        _hang_up(listener)


def _sweep(folder: str) -> None:
    """Removes the socket files of this process and of those that were killed."""
    with suppress(OSError):
        for name in filter(str.isdigit, os.listdir(folder)):
            if int(name) == os.getpid() or not _is_alive(int(name)):
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(folder, name))


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _close_sockets() -> None:
    """A forked child has none of our threads. Its copies would hide the parent's exit from the agent."""
    while _sockets:
        with suppress(OSError):
            _sockets.pop().close()


def _spawn(target: Callable[[socket.socket], None], opened: socket.socket) -> None:
    threading.Thread(target=target, args=(opened,), name=THREAD_NAME, daemon=True).start()


def _accept(listener: socket.socket) -> None:
    # The job's signals are not for these threads, and a SIGPIPE of ours is not for the job.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    while True:
        try:
            connection, _ = listener.accept()
        except OSError:
            time.sleep(_ACCEPT_RETRY_SECONDS)  # the job may be out of descriptors for now
            continue
        _sockets.add(connection)
        with suppress(Exception):
            if not ABSTRACT_SOCKETS or peer(connection)[1] == os.geteuid():
                _spawn(_serve, connection)
                continue
        _hang_up(connection)


def _serve(connection: socket.socket) -> None:
    answers = _Answers()
    with suppress(Exception):
        connection.settimeout(None)
        while connection.recv(1):
            answer = json.dumps(answers.next(), separators=(",", ":")).encode()
            connection.sendall(LENGTH.pack(len(answer)) + answer)
    _hang_up(connection)


def _hang_up(connection: socket.socket) -> None:
    _sockets.discard(connection)
    with suppress(OSError):
        connection.close()


class _Answers:
    """Tells one agent what has changed since its last question."""

    def __init__(self) -> None:
        self._told: dict[int, tuple[Any, ...]] = {}

    def next(self) -> list[Any]:
        """The process's CPU time in ns, the codes, the changed threads, and the idents of those that ended.

        A code is [name, file, first line, module]. A thread is [ident, tid, is main, name, call, is cut,
        frames, values], and its frames are a code's index and a line in turn, root first. Its values are
        the variables of its waiting frames by depth, and under "" the thread itself. See `_describe`.
        """
        now = _threads()
        codes: dict[tuple[str, str, int, str], int] = {}
        changed = []
        for ident, thread in now.items():
            if thread != self._told.get(ident):
                *about, stack, values = thread
                frames = [n for code, line in stack for n in (codes.setdefault(code, len(codes)), line)]
                changed.append([ident, *about, frames, values])
        ended = list(self._told.keys() - now.keys())
        self._told = now
        return [time.process_time_ns(), list(codes), changed, ended]


def _threads() -> dict[int, tuple[Any, ...]]:
    while True:  # again if a task began or ended in between
        calls, frames = _calls.copy(), _current_frames()
        if calls == _calls:
            break
    known = {thread.ident: thread for thread in threading.enumerate()}
    main = threading.main_thread().ident
    threads = {}
    for ident in list(frames):
        stack, values = _walk(frames.pop(ident))
        thread = known.get(ident)
        if type(thread).__name__ == "_ExecutorManagerThread":
            with suppress(RuntimeError):
                values[""] = _describe(thread, _POOL_MANAGER)
        name, tid = thread.name if thread else "", getattr(thread, "native_id", 0) or _tids.get(ident, 0)
        call = None
        if ident in calls:
            task_id, *rest = calls[ident]
            call = (task_id.hex(), *rest)
        if name != THREAD_NAME:
            is_cut = len(stack) > MAX_DEPTH
            threads[ident] = tid, ident == main, name, call, is_cut, stack[:MAX_DEPTH], values
    return threads


def _walk(frame: FrameType | None) -> tuple[list[tuple[tuple[str, str, int, str], int]], dict[str, Any]]:
    stack: list[tuple[tuple[str, str, int, str], int]] = []
    values = {}
    while frame is not None:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        name = getattr(code, "co_qualname", code.co_name)
        key = name, code.co_filename, code.co_firstlineno, module if type(module) is str else ""
        for file, wanted in _WAITS[code.co_name].items() if code.co_name in _WAITS else ():
            if code.co_filename.endswith(file):
                with suppress(RuntimeError):  # a set or a dict has changed meanwhile
                    values[str(len(stack))] = _parts(frame.f_locals, {"timeout": {}, **wanted})
        stack.append((key, frame.f_lineno or 0))
        frame = frame.f_back
    return stack[::-1], values


def _parts(variables: Mapping[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    return {name: _describe(variables[name], inner) for name, inner in wanted.items() if name in variables}


def _describe(value: Any, wanted: dict[str, Any]) -> list[Any]:
    """[address, type, content, parts]. The parts are attributes by name, or items by index."""
    kind = type(value)
    if kind.__name__ == "ObjectRef":
        return [id(value), kind.__name__, value.hex(), {}]
    if kind in (list, tuple, set, dict) and "*" in wanted:
        items, ends = list(value.values() if kind is dict else value), _ITEMS_AT_EACH_END
        indexes = chain(range(min(len(items), ends)), range(max(len(items) - ends, ends), len(items)))
        return [
            id(value),
            kind.__name__,
            len(items),
            {str(n): _describe(items[n], wanted["*"]) for n in indexes},
        ]
    parts = _parts(getattr(value, "__dict__", {}), wanted) if wanted else {}
    return [id(value), kind.__name__, value if kind in (int, str) else None, parts]


def _current_frames() -> dict[int, FrameType]:
    """On 3.11, a garbage collection that starts inside `sys._current_frames` can deadlock the process."""
    if sys.version_info >= (3, 11) and sys.version_info < (3, 12):
        # One call into C pauses the collector, takes the frames, and resumes it if it was on. No other
        # thread runs in between, so none sees the pause, forks during it, or has its own choice undone.
        results: list[Any] = []
        steps = chain((gc.isenabled, gc.disable, sys._current_frames), compress((gc.enable,), results))
        try:
            results.extend(map(operator.call, steps))
            return cast("dict[int, FrameType]", results[2])
        finally:
            if results == [True, None]:  # an audit hook has refused
                gc.enable()
            results.clear()  # this very frame is among the frames, which would make a cycle
    return sys._current_frames()
