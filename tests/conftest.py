import os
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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The whole suite runs in two processes: logic in one, and in the other one real thing at a time."""
    for item in items:
        group = "logic" if item.path.parent in LOGIC else "real"
        item.add_marker(pytest.mark.xdist_group(group))
        if group == "logic":
            item.add_marker("logic")


def pytest_runtest_setup(item):
    """Beside a cluster, logic takes only idle time. Ray's workers have a low priority themselves."""
    if item.nodeid.endswith("@logic") and hasattr(os, "SCHED_IDLE"):
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


@pytest.fixture
def gate(tmp_path):
    """Opens when the test ends, which lets the test's tasks finish."""
    from tests.support.jobs import Gate

    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()
