"""py-spy's life, with the real one and with ones that misbehave."""

import os
import signal
import sys
import tempfile
import time
from contextlib import closing, suppress

import psutil
import pytest

from rayflame_workers.cpython import ProcessReader
from rayflame_workers.readers.native import NATIVE_MODULE, NativeError, NativeSampler
from tests.workers.readers.targets import until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="py-spy unwinds only on Linux")

# It opens itself to any tracer of its user, so that these tests also pass under Yama.
SLEEPER = """
    import ctypes
    ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))
    def nap(): time.sleep(600)
    say("ready"); nap()
"""
DEAF_TRACER = """
import ctypes, signal, sys, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
for seize_then_interrupt in (0x4206, 0x4207):
    ctypes.CDLL(None).ptrace(seize_then_interrupt, int(sys.argv[sys.argv.index("--pid") + 1]), None, None)
time.sleep(600)
"""


@pytest.fixture
def target(start):
    sleeper = start(SLEEPER)
    sleeper.hear()
    until(lambda: status(sleeper.pid) == psutil.STATUS_SLEEPING)
    return sleeper


@pytest.fixture
def fake_spy(tmp_path, monkeypatch):
    """Makes a program the py-spy beside the interpreter, and returns that interpreter."""

    def install(source, version="0.4.10"):
        asked = f"import sys\nif '--version' in sys.argv: sys.exit(print('py-spy {version}'))"
        (tmp_path / "py-spy").write_text(f"#!{sys.executable} -IS\n{asked}\n{source}")
        (tmp_path / "py-spy").chmod(0o755)
        (tmp_path / "python").symlink_to(os.path.realpath(sys.executable))
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
        return sys.executable

    return install


def status(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status()
    return psutil.STATUS_ZOMBIE


def await_pauses(pid, count):
    """Each of py-spy's samples wakes the sleeper."""
    process = psutil.Process(pid)
    before = process.num_ctx_switches().voluntary
    until(lambda: process.num_ctx_switches().voluntary >= before + count)


def start_agent(start, target, seconds, python=sys.executable):
    """A process with a Ray actor's signal settings. Returns it with its guard and py-spy."""
    agent = start(
        f"""
        import signal
        from rayflame_workers.readers.native import NativeSampler
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        signal.signal(signal.SIGINT, signal.SIG_IGN); signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        sys.executable = {python!r}
        say("ready"); input()
        sampler = NativeSampler({target.pid}, 0.01, {seconds})
        input(); sampler.collect(60); say("collected")
        """,
        flags=(),
    )
    agent.hear()
    agent.go_on()
    family = until(lambda: len(found := psutil.Process(agent.pid).children(recursive=True)) == 2 and found)
    return agent, [process.pid for process in family]


def await_end(pids, target):
    until(lambda: all(status(pid) == psutil.STATUS_ZOMBIE for pid in pids))
    until(lambda: status(target.pid) == psutil.STATUS_SLEEPING)


def test_native_frames_are_woven_into_our_stack_and_nothing_is_left(target, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path_factory.mktemp("scratch")))
    with closing(ProcessReader(target.pid)) as reader:
        (thread,) = reader.read()
    me = psutil.Process()
    before = me.num_fds(), me.children()
    began = time.monotonic()
    with closing(NativeSampler(target.pid, 0.01, 600)) as sampler:
        await_pauses(target.pid, 40)
        assert os.listdir(scratch) == []
        sampler.collect(60)
        now = time.monotonic()
        stack = sampler.stack_at(thread.ident, thread.tid, thread.stack, now, (began, now))
        assert sampler.stack_at(thread.ident, thread.tid, thread.stack, began, (began - 1, began)) is None
        sampler.close()
    assert tuple(at for at in stack.frames if at[0].module != NATIVE_MODULE) == thread.stack.frames
    assert stack.frames[-1][0].module == NATIVE_MODULE
    assert (me.num_fds(), me.children()) == before


def test_it_stops_on_request_under_a_ray_actors_signal_settings(start, target):
    agent, family = start_agent(start, target, 600)
    await_pauses(target.pid, 40)
    agent.go_on()
    assert agent.hear() == "collected"
    await_end(family, target)


@pytest.mark.parametrize("victim", ["agent", "guard", "spy"])
def test_killing_any_part_ends_the_rest_and_frees_the_worker(start, target, victim):
    agent, family = start_agent(start, target, 600)
    await_pauses(target.pid, 10)
    os.kill({"agent": agent.pid, "guard": family[0], "spy": family[1]}[victim], signal.SIGKILL)
    await_end(family, target)


def test_the_deadline_holds_with_a_frozen_agent_and_a_spy_that_will_not_let_go(start, target, fake_spy):
    agent, family = start_agent(start, target, 2, fake_spy(DEAF_TRACER))
    os.killpg(agent.pid, signal.SIGSTOP)
    await_end(family, target)


def test_collect_kills_a_spy_that_holds_the_worker(target, fake_spy):
    fake_spy(DEAF_TRACER)
    sampler = NativeSampler(target.pid, 0.01, 600)
    until(lambda: status(target.pid) == psutil.STATUS_TRACING_STOP)
    with pytest.raises(NativeError, match="was killed"):
        sampler.collect(0)
    until(lambda: status(target.pid) == psutil.STATUS_SLEEPING)


WRITE = "import sys; open(sys.argv[-1], 'w').write({!r}); print('Samples: {} Errors: {}')"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("raise SystemExit('Error: cannot unwind')", "py-spy failed: Error: cannot unwind"),
        ("pass", "before it had any samples"),
        (WRITE.format("[]", 0, 0), "before it had any samples"),
        (WRITE.format("[]", 0, 9), "could not unwind 9 of 9"),
        (WRITE.format('[{"ph": "B"', 1, 0), "cannot be read"),
        (WRITE.format('[{"ph": "E", "tid": 1, "ts": 1}]', 1, 0), "cannot be read"),
    ],
)
def test_a_failure_is_explained(target, fake_spy, source, message):
    fake_spy(source)
    sampler = NativeSampler(target.pid, 0.01, 600)
    until(lambda: sampler._guard.poll() is not None)
    with pytest.raises(NativeError, match=message):
        sampler.collect(60)


@pytest.mark.parametrize(("version", "is_blamed"), [("0.2.0", True), ("0.4.1", True), ("0.4.10", False)])
def test_a_spy_that_fails_and_is_too_old_is_named_with_its_version(target, fake_spy, version, is_blamed):
    fake_spy("raise SystemExit('Error: Unsupported version of Python')", version)
    sampler = NativeSampler(target.pid, 0.01, 600)
    until(lambda: sampler._guard.poll() is not None)
    with pytest.raises(NativeError, match="Unsupported version") as failure:
        sampler.collect(60)
    assert (f"is version {version}, and 0.4.2 or later is needed" in str(failure.value)) == is_blamed


def test_a_missing_spy_is_explained(target, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(NativeError, match="pip install py-spy"):
        NativeSampler(target.pid, 0.01, 1).collect(0)
