import os
import signal
import sys
from contextlib import ExitStack, closing

import pytest

from rayflame_workers.cpython import ProcessReader
from tests.support.needs import missing
from tests.workers.cpython.targets import SCENES, Target, interpreters


@pytest.fixture(autouse=True)
def _linux():
    if sys.platform != "linux":
        pytest.skip("stacks are read from outside only on Linux")


@pytest.fixture(params=interpreters())
def python(request):
    return interpreters()[request.param] or missing(f"no Python {request.param}: set RAYFLAME_TEST_PYTHONS")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def launch(cleanup):
    def launch(command, **options):
        target = Target(command, **options)
        cleanup.enter_context(target.process)
        cleanup.callback(lambda: target.process.returncode is None and os.killpg(target.pid, signal.SIGKILL))
        return target

    return launch


@pytest.fixture
def attach(cleanup):
    return lambda pid: cleanup.enter_context(closing(ProcessReader(pid)))


@pytest.fixture
def play(launch, attach):
    """Starts a scene. Returns the target, a reader of it, and the scene's first report."""

    def play(python, scene, *arguments):
        target = launch([python, SCENES, scene, *arguments])
        report = target.report()
        return target, attach(target.pid), report

    return play
