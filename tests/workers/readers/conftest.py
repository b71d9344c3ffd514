import pytest

from tests.workers.readers.targets import Target


@pytest.fixture
def start(tmp_path):
    """Starts a Python program as a target, and ends it after the test."""
    started = []

    def start_target(source, **options):
        started.append(Target(tmp_path / f"target{len(started)}.py", source, **options))
        return started[-1]

    yield start_target
    for target in started:
        target.end()
