"""The package as users get it, outside the checkout."""

import os
import re
import shutil
import signal
import site
import subprocess
import sys
import venv
from pathlib import Path
from unittest import mock

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser, page  # noqa: F401
from tests.support.clusters import ROOT, add_node, local_cluster, offline_process_environment

PACKAGED = ["coordinator", "workers", "pyproject.toml", "README.md"]
PIP_OPTIONS = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def environment_without_rayflame(folder, but=()):
    """An environment that has this one's libraries, and needs no network."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if not any(name in entry.name for name in ("rayflame", "coordinator", *but)):
            (packages / entry.name).symlink_to(entry)
    (folder / "bin" / "py-spy").symlink_to(Path(sys.executable).with_name("py-spy"))
    return folder / "bin" / "python"


def install(folder, kind):
    source = folder / "source"
    source.mkdir()
    for name in PACKAGED:
        copy = shutil.copytree if (ROOT / name).is_dir() else shutil.copy
        copy(ROOT / name, source / name)
    python = environment_without_rayflame(folder / "env")
    if kind == "wheel":
        subprocess.run([python, "-m", "build", "--no-isolation"], cwd=source, check=True, capture_output=True)
        (requirement,) = source.glob("dist/*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
            subprocess.run([*git, *words], cwd=source, check=True, capture_output=True)
        requirement = f"git+{source.as_uri()}"
    subprocess.run([python, "-m", "pip", "install", *PIP_OPTIONS, requirement], check=True)
    return python


def use_from_another_terminal(command, environment, page):  # noqa: F811
    """With a home folder that lacks the demo's token."""
    listed, served = (
        subprocess.check_output([command, name], env=environment, text=True) for name in ("list", "serve")
    )
    assert "shard" in listed
    page.context.clear_cookies()
    page.reload()
    expect(page.get_by_text("Open the link that")).to_contain_text("rayflame serve")
    page.goto(re.search(r"Open (\S+)", served)[1])
    expect(page.get_by_role("button", name="Profile shard")).to_be_visible()


@pytest.fixture(scope="module")
def from_a_wheel(tmp_path_factory):
    return install(tmp_path_factory.mktemp("wheel"), "wheel")


def installed_files(python):
    (packages,) = python.parents[1].glob("lib/python*/site-packages")
    own = [path for name in ("coordinator", "rayflame_workers") for path in (packages / name).rglob("*")]
    own += packages.glob("rayflame*.dist-info/entry_points.txt")
    return {
        path.relative_to(packages): path.read_bytes()
        for path in own
        if path.is_file() and path.suffix != ".pyc"
    }


def test_an_install_from_git_is_that_from_a_wheel(tmp_path, from_a_wheel):
    files = installed_files(install(tmp_path, "git"))
    assert files == installed_files(from_a_wheel)
    assert {"main.js", "agent.py", "entry_points.txt"} <= {path.name for path in files}


def test_the_demo_runs_beside_a_users_own_workers_module(tmp_path, page, from_a_wheel):  # noqa: F811
    python = from_a_wheel
    assert subprocess.run([python, "-I", "-c", "import workers"], capture_output=True).returncode == 1
    (tmp_path / "workers.py").write_text("raise SystemExit('the wrong workers')")

    with (
        offline_process_environment() as environment,
        subprocess.Popen(
            [python.with_name("rayflame"), "demo"],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
        ) as demo,
    ):
        try:
            printed = ""
            for line in demo.stdout:
                printed += line
                if "stay up" in line:
                    break
            assert re.search(r"straggler: .*shard 2.*repair_record", printed), printed
            page.goto(re.search(r"Flame graphs: +(\S+)", printed)[1])
            expect(page.get_by_text(re.compile("repair_record")).first).to_be_visible()
            expect(page.locator("canvas").first).to_be_visible()
            use_from_another_terminal(python.with_name("rayflame"), environment, page)
        finally:
            demo.send_signal(signal.SIGTERM)


DRIVER = """
import sys, time, ray, coordinator, rayflame_workers

@ray.remote(resources={"bare": 1})
def nap():
    import importlib.util
    assert not importlib.util.find_spec("cachetools")
    assert bool(importlib.util.find_spec("rayflame_workers")) == carried
    time.sleep(2)

for carried in (True, False):
    modules = {"py_modules": [coordinator, rayflame_workers]} if carried else None
    ray.init(sys.argv[1], runtime_env=coordinator.runtime_env(modules))
    coordinator.start(port=0)
    with coordinator.record() as recording:
        ray.get(nap.remote())
    print(recording.profile.vertices["nap"].samples)
    coordinator.stop()
    ray.shutdown()
"""


def test_a_worker_node_with_only_ray_default(tmp_path):
    python = environment_without_rayflame(tmp_path / "bare", but=("cachetools", "rich", "psutil"))
    with local_cluster(nodes=1, connect=False) as cluster:
        del os.environ["PYTHONPATH"]
        with mock.patch("sys.executable", str(python)):  # which the node's workers will run
            add_node(cluster, "bare", cpus=1)
        driver = [sys.executable, "-c", DRIVER, cluster.address]
        done = subprocess.run(driver, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    results = [line for line in done.stdout.splitlines() if line[:1].isdigit()]
    assert [int(samples) > 20 for samples in results] == [True, True]
