"""GPUs that exist only for NVML: the stand-in library of `nvml.c`, and the files that it reads."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from tests.support.clusters import add_node
from tests.support.needs import missing

NOT_SUPPORTED, LOST = -3, -15  # in place of a load: NVML's error codes


def stand_in(folder, *loads):
    """The environment of a process that is to find these GPUs."""
    compiler = shutil.which("cc") or missing("this test needs a C compiler")
    library, source = folder / "libnvidia-ml.so.1", Path(__file__).with_name("nvml.c")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", library, source], check=True)
    (folder / "gpus").mkdir()
    for index, load in enumerate(loads):
        set_load(index, load, folder / "gpus")
    paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return {"LD_LIBRARY_PATH": paths, "STAND_IN_GPUS": str(folder / "gpus")}


@contextmanager
def gpu_node(cluster, count):
    """One more node of a `local_cluster`, with idle GPUs and no CPU."""
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict(os.environ, stand_in(Path(folder), *[0] * count)):
            node = add_node(cluster, "gpu_node", cpus=0, num_gpus=count)
        try:
            yield
        finally:
            cluster.remove_node(node)


def set_load(index, load, folder=None):
    folder = Path(folder or os.environ["STAND_IN_GPUS"])
    (folder / f"next{index}").write_text(f"{load} 2048")
    (folder / f"next{index}").replace(folder / str(index))
