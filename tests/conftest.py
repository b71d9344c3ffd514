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
# These only start and stop things, and so can best spare the time that a browser beside them takes.
FIRST = [
    TESTS / "own_cluster" / f"test_{name}.py"
    for name in ("service", "own_actors", "setting", "no_token", "forgetful_gcs", "dashboard")
]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The whole suite runs in two processes: one has the patient tests, and one a real thing at a time."""
    items.sort(key=lambda item: (item.path not in FIRST, item.path.parent.name not in ("page", "exports")))
    for item in items:
        item.add_marker(pytest.mark.xdist_group("patient" if item.path.parent in PATIENT else "real"))
        if item.path.parent in LOGIC:
            item.add_marker("logic")
    # Or each worker would import the test's module, and with it pytest and all of rayflame.
    for module in {item.module for item in items if item.path.parent.name in ("cluster", "own_cluster")}:
        pkgutil.resolve_name("ray.cloudpickle").register_pickle_by_value(module)


def pytest_runtest_setup(item):
    """Beside a cluster, patient tests take only idle time. Ray's workers have a low priority themselves."""
    is_beside = item.config.getoption("loadgroup", False) and item.path.parent in PATIENT
    if is_beside and hasattr(os, "SCHED_IDLE"):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


@pytest.fixture
def gate(tmp_path):
    """Opens when the test ends, which lets the test's tasks finish."""
    from tests.support.jobs import Gate

    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()
