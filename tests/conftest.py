import os
import pkgutil
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# Ray reads these once, when it is imported.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# The tests start hundreds of processes, and each would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A run in the background ignores SIGINT. Workers would inherit that, and `ray.cancel` would do nothing.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Under `nohup`, the same goes for SIGHUP. A handler, unlike ignoring, is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

TESTS = Path(__file__).parent
LOGIC = {TESTS / name for name in ("findings", "head", "profile", "report", "request")}
# These start no cluster, and nothing that they check depends on how fast they run.
PATIENT = {*LOGIC, TESTS / "report" / "page", TESTS / "report" / "exports"}
# These need a fair share of a core, and get it beside the first cluster.
BRIEF = {TESTS / "workers" / name for name in ("attribution", "attribution/waits", "cpython", "sampling")}
RACES = ("test_stacks.py", "test_generators.py")  # the reader against a target that has a core of its own
# The one slows its cluster down, and the other needs the machine's memory to hold still.
LAST = {"test_many_tasks.py": 3, "test_out_of_memory.py": 4}


def is_beside(item):
    return item.path.parent in PATIENT | BRIEF and item.path.name not in RACES


def turn(item):
    """Tests with their own clusters come first, since they mind the second process least."""
    if is_beside(item):
        return item.path.parent in PATIENT
    return LAST.get(item.path.name, {"own_cluster": 0, "cluster": 2}.get(item.path.parent.name, 5))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The whole suite runs in two processes. One has all the clusters, one at a time."""
    items.sort(key=turn)
    for item in items:
        item.add_marker(pytest.mark.xdist_group("beside" if is_beside(item) else "main"))
        if item.path.parent in LOGIC:
            item.add_marker("logic")
    # Or each worker would import the test's module, and with it pytest and all of rayflame.
    for module in {item.module for item in items if item.path.parent.name in ("cluster", "own_cluster")}:
        pkgutil.resolve_name("ray.cloudpickle").register_pickle_by_value(module)


def pytest_runtest_setup(item):
    """Beside a cluster, patient tests take only idle time. Ray's workers have a low priority themselves."""
    if (
        item.config.getoption("loadgroup", False)
        and item.path.parent in PATIENT
        and hasattr(os, "SCHED_IDLE")
    ):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


@pytest.fixture
def gate(tmp_path):
    """Opens when the test ends, which lets the test's tasks finish."""
    from tests.support.jobs import Gate

    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()
