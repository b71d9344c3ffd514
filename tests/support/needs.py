"""What a test does when the machine lacks something."""

import os

import pytest


def missing(reason):
    """Skip on a user's machine. CI installs everything, so there a gap is a failure."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)
