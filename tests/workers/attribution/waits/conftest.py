import os
from pathlib import Path

import pytest

from tests.workers.cpython.conftest import _linux, attach, cleanup, launch, python  # noqa: F401


@pytest.fixture
def start(launch, tmp_path):  # noqa: F811
    def start(python, scene, *arguments, **variables):  # noqa: F811
        command = [python, "-W", "ignore", Path(__file__).with_name("scenes.py"), scene, *arguments]
        return launch(command, env=os.environ | {"TMPDIR": str(tmp_path)} | variables)

    return start
