import os
import signal

import pytest
from hypothesis import settings

# Ray reads these once, when it is imported.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

# The tests start hundreds of processes, and each would compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# A run in the background ignores SIGINT. Workers would inherit that, and `ray.cancel` would do nothing.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def gate(tmp_path):
    """Opens when the test ends, which lets the test's tasks finish."""
    from tests.support.jobs import Gate

    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()
