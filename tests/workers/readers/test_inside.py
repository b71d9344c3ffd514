"""The hook and its reader, on real processes without Ray."""

import os
import signal
import socket
import stat
import sys
from contextlib import closing
from functools import partial

import psutil
import pytest

from rayflame_workers import hook
from rayflame_workers.cpython import Code, Gone, ReadError, RunState
from rayflame_workers.readers.calls import Call
from rayflame_workers.readers.inside import InsideReader
from tests.support.needs import missing
from tests.workers.cpython.targets import interpreters
from tests.workers.readers.targets import until

IDLE = "load_hook()(); say('ready'); input()"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and abstract sockets")


@pytest.fixture(params=interpreters())
def start_any(request, start):
    """For what depends on the interpreter."""
    python = interpreters()[request.param] or missing(f"no Python {request.param}")
    return partial(start, python=python)


def connect(target):
    assert target.hear() == "ready"
    return closing(InsideReader(target.pid))


def sample(reader):
    """The threads that have changed, up to the answer to a question that is asked after now."""

    def answer():
        try:
            return [reader.read()]
        except ReadError as error:
            if "has not answered yet" not in str(error):
                raise

    earlier = until(answer)[0] if reader.asked_at else []
    return list(dict.fromkeys(earlier + until(answer)[0]))


def names(thread):
    return [code.name.rpartition(".")[2] for code, _ in thread.stack.frames]


def find(reader, condition):
    def look():
        sample(reader)
        return next(filter(condition, reader.threads), None)

    return until(look)


def test_threads_come_with_their_names_and_exact_frames(start_any):
    target = start_any("""
        def größe():
            sys.stdin.buffer.read(1)  # parked
        load_hook()()
        helper = threading.Thread(target=größe, name="hëlper")
        helper.start()
        say("ready"); say(helper.ident, helper.native_id)
        helper.join(); time.sleep(600)
    """)
    with connect(target) as reader:
        helper = find(reader, lambda thread: "größe" in names(thread))
        code = Code("größe", str(target.path), target.line_of("def größe"), "__main__")
        assert helper.stack.frames[-1] == (code, target.line_of("# parked"))
        assert names(helper) == ["_bootstrap", "_bootstrap_inner", "run", "größe"]
        assert f"{helper.ident} {helper.tid}" == target.hear()
        assert {(t.name, t.is_main, t.tag) for t in reader.threads} == {
            ("MainThread", True, None),
            ("hëlper", False, None),
        }
        target.go_on()
        until(lambda: helper in sample(reader) and not helper.alive)
        assert [thread.name for thread in reader.threads] == ["MainThread"]


@linux_only
def test_only_threads_that_run_are_reported_again(start):
    target = start("""
        def spin():
            while True: pass
        load_hook()()
        threading.Thread(target=spin, name="spinner").start()
        say("ready"); time.sleep(600)
    """)
    with connect(target) as reader:
        spinner = find(reader, lambda thread: thread.state is RunState.RUNNING and "spin" in names(thread))
        main = find(reader, lambda thread: thread.is_main and thread.state is RunState.SLEEPING)
        before = spinner.cpu_ns, reader.cpu_ns
        until(lambda: sample(reader) == [spinner] and spinner.cpu_ns > before[0])
        assert reader.cpu_ns > before[1]
        assert main.alive


def test_a_stack_that_comes_back_is_the_same_object(start):
    target = start("""
        def first(): os.read(0, 1)
        def second(): os.read(0, 1)
        load_hook()(); say("ready")
        while True:
            first()
            second()
    """)
    with connect(target) as reader:
        stacks = []
        for name in ("first", "second", "first"):
            stacks.append(find(reader, lambda thread, name=name: names(thread)[-1] == name).stack)
            target.go_on()
        assert stacks[0] is stacks[2] is not stacks[1]


def test_a_deep_stack_is_cut_and_keeps_its_root(start_any):
    target = start_any("""
        def dive(depth):
            return dive(depth - 1) if depth else (say("ready"), input())
        sys.setrecursionlimit(4000); load_hook()(); dive(3000)
    """)
    with connect(target) as reader:
        (main,) = sample(reader)
        assert main.stack.cut
        assert names(main) == ["<module>"] + ["dive"] * (hook.MAX_DEPTH - 1)


def test_reads_do_not_wait_while_c_code_holds_the_gil(start):
    target = start("""
        import ctypes
        libc = ctypes.PyDLL(None)  # keeps the GIL during calls
        load_hook()()
        sys.setswitchinterval(1000)
        libc.write(1, b"ready\\n", 6); libc.read(0, ctypes.create_string_buffer(1), 1)
        time.sleep(600)
    """)
    with connect(target) as reader:
        for _ in range(3):
            with pytest.raises(ReadError, match="has not answered yet"):
                reader.read()
        assert reader.failed_reads == 3
        target.go_on()
        assert [thread.is_main for thread in sample(reader)] == [True]


def test_no_hook_is_a_read_error(start):
    target = start("say('ready'); input()")
    with pytest.raises(ReadError, match="no worker hook"):
        connect(target)


def test_installing_again_changes_nothing_even_from_another_copy(start):
    target = start("""
        from types import SimpleNamespace as Fake
        worker = Fake(record_task_log_start=say, record_task_log_end=say)
        sys.modules["ray._private.worker"] = Fake(global_worker=worker)
        install = load_hook()
        install(); wrapped = worker.record_task_log_end
        install(); install("not a pid"); load_hook()(os.getppid())
        say(*[thread.name for thread in threading.enumerate()], worker.record_task_log_end is wrapped)
        say("ready"); input()
    """)
    assert target.hear() == "MainThread rayflame-hook True"
    with connect(target) as reader:
        assert len(sample(reader)) == 1
    target.go_on()
    assert target.process.wait(60) == 0


@pytest.mark.parametrize(
    "damage",
    [
        "sys.modules['ctypes'] = None",
        "threading.Thread.start = None",
        "import socket; socket.socket = None",
        "sys.modules['ray._private.worker'] = sys",
    ],
)
def test_install_never_raises(start, damage):
    target = start(f"install = load_hook(); {damage}; install(1); say('alive')")
    assert (target.hear(), target.process.wait(60)) == ("alive", 0)


def test_the_hook_only_parks_when_no_agent_is_connected(start):
    target = start(IDLE)
    with connect(target) as reader, closing(InsideReader(target.pid)) as second:
        assert len(sample(reader)) == len(sample(second)) == 1
    until(lambda: psutil.Process(target.pid).num_threads() == 2)


def test_an_agent_that_leaves_with_a_question_open_costs_the_job_nothing(start):
    target = start(f"import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL); {IDLE}")
    with connect(target) as reader:
        sample(reader)
        until(reader._receive)
        os.kill(target.pid, signal.SIGSTOP)
        until(lambda: psutil.Process(target.pid).status() == psutil.STATUS_STOPPED)
        reader._ask()
    os.kill(target.pid, signal.SIGCONT)
    until(lambda: psutil.Process(target.pid).num_threads() == 2)
    target.go_on()
    assert target.process.wait(60) == 0


def test_an_exit_is_seen_although_a_forked_child_lives_on(start_any):
    target = start_any("""
        load_hook()(); say("ready"); input()
        if os.fork():
            os._exit(0)
        say(threading.active_count(), gc.isenabled())
        load_hook()(); say(os.getpid()); time.sleep(600)
    """)
    with connect(target) as reader:
        sample(reader)
        target.go_on()
        assert target.hear() == "1 True"
        with closing(InsideReader(int(target.hear()))) as child:
            assert len(sample(child)) == 1
        with pytest.raises(Gone):
            until(lambda: sample(reader) is None)


def test_sampling_keeps_no_object_alive(start_any):
    target = start_any("""
        import weakref
        def hold():
            local = set(); say("ready"); input()
            return weakref.ref(local)
        gc.disable(); load_hook()()
        say(hold()() is None, gc.isenabled())
    """)
    with connect(target) as reader:
        find(reader, lambda thread: "hold" in names(thread))
        until(reader._receive)
        target.go_on()
        assert target.hear() == "True False"


def test_no_collection_starts_while_the_frames_are_taken(start_any):
    # On 3.11 this finalizer, run inside `sys._current_frames`, would wait for a lock that its thread holds.
    target = start_any("""
        def finalizer(*_):
            threading.local()
        def churn():
            while True: (lambda: time.sleep(0.0001))()
        gc.callbacks.append(finalizer); gc.set_threshold(1)
        for _ in range(8): threading.Thread(target=churn, daemon=True).start()
        load_hook()(); say("ready"); input(); say(gc.isenabled())
    """)
    with connect(target) as reader:
        for _ in range(100):
            sample(reader)
        target.go_on()
        assert target.hear() == "True"


def test_each_thread_has_the_task_that_ray_announced_on_it(start):
    target = start("""
        from types import SimpleNamespace as Fake
        core = Fake(current_actor_is_asyncio=bool, get_current_task_function_name=lambda: "job.shard",
                    get_current_task_name=lambda: "named")
        worker = Fake(core_worker=core, record_task_log_start=say, record_task_log_end=say)
        sys.modules["ray._private.worker"] = Fake(global_worker=worker)
        load_hook()(); say("ready")
        worker.record_task_log_start(b"\\xab", 2); input()
        worker.record_task_log_end(b"\\xab", 2); input()
        del worker.core_worker
        worker.record_task_log_start("changed", "ray"); input()
    """)
    with connect(target) as reader:
        for passed_on, tag in [
            (r"b'\xab' 2", Call("ab", 2, "job.shard", "named")),
            (r"b'\xab' 2", None),
            ("changed ray", None),
        ]:
            assert target.hear() == passed_on
            sample(reader)
            assert [thread.tag for thread in reader.threads] == [tag]
            target.go_on()


@linux_only
def test_another_user_gets_no_answer(start):
    if os.geteuid():
        missing("only root can become another user")
    target = start("install = load_hook(); os.seteuid(65534); install(); say('ready'); input()")
    with pytest.raises(ReadError, match="another process or user"):
        connect(target)
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(hook.address(target.pid))
        assert stranger.recv(1) == b""


@linux_only
def test_a_socket_of_another_process_is_not_believed(start):
    target = start("say('ready'); input()")
    with socket.socket(socket.AF_UNIX) as impostor:
        impostor.bind(hook.address(target.pid))
        impostor.listen()
        with pytest.raises(ReadError, match="another process or user"):
            connect(target)


def test_socket_files_are_private_and_do_not_pile_up(start, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("s") / "s"
    settings = {"ABSTRACT_SOCKETS": False, "_FOLDER": str(folder)}
    for name, value in settings.items():
        monkeypatch.setattr(hook, name, value)
    source = f"f = load_hook(); f.__globals__.update({settings!r}); f(); say('ready'); input()"
    killed = start(source)
    with connect(killed) as reader:
        assert len(sample(reader)) == 1
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    killed.end()
    target = start(source)
    with connect(target):
        assert os.listdir(folder) == [str(target.pid)]
        folder.chmod(0o755)
        with pytest.raises(ReadError, match="not a private folder"):
            InsideReader(target.pid)
    target.go_on()
    assert (target.process.wait(60), os.listdir(folder)) == (0, [])


@linux_only
def test_the_raylet_is_found_among_the_ancestors_and_admitted_again_after_a_fork(start):
    target = start("""
        import ctypes
        from types import SimpleNamespace as Fake
        ctypes.CDLL(None).prctl(15, b"raylet")
        if os.fork() == 0:
            ctypes.CDLL(None).prctl(15, b"a ) shell")
            if os.fork() == 0:
                ctypes.CDLL = lambda _: Fake(prctl=lambda option, pid, *_: say(hex(option), pid.value))
                load_hook()(); os.fork()
        input()
    """)
    assert [target.hear(), target.hear()] == [f"0x59616d61 {target.pid}"] * 2
