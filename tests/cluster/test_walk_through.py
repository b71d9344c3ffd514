"""Follows docs/walk-through.md as a reader would, and compares what it quotes with what happens."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import ray
from playwright.sync_api import expect

import coordinator
from tests.support.browser import browser, page  # noqa: F401
from tests.support.clusters import ROOT
from tests.support.manual import assert_quoted, blocks, commands

PAGE = "walk-through.md"
# On a busy machine either run may be the shorter, so the test checks that the calls no longer take turns.
SAVING = re.compile(r"The job got shorter by .*: ")


@pytest.fixture
def two_cpus():
    """A worker for each of the cluster's 16 CPUs would take longer to start than the job does to run."""
    taken = ray.util.placement_group([{"CPU": 7}] * 2)
    assert taken.wait(60)
    yield
    ray.util.remove_placement_group(taken)


def test_the_walk_through_leads_to_a_fixed_job(cluster, two_cpus, tmp_path, page):  # noqa: F811
    def follow(block):
        for command, quote in commands(block):
            done = subprocess.run(
                [sys.executable, "-m", "coordinator", *shlex.split(command.removeprefix("rayflame "))],
                cwd=tmp_path,
                env=os.environ | {"RAY_ADDRESS": cluster.address, "TMPDIR": str(tmp_path)},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            assert done.returncode == 0, done.stdout
            assert_quoted(SAVING.sub("", quote), done.stdout)
        return done.stdout

    (excerpt,), (fix,) = blocks(PAGE, "python"), blocks(PAGE, "diff")
    profile_it, view_it, check_the_fix = blocks(PAGE, "console")
    source, script = (ROOT / "examples" / "scoring.py").read_text(), tmp_path / "scoring.py"
    assert excerpt in source
    script.write_text(source)
    follow(profile_it)

    page.goto(re.search(r"file://\S+", follow(view_it))[0])
    expect(page.locator(".answer")).to_contain_text("runs one call at a time")
    page.get_by_text("Show the line").click()
    expect(page.get_by_role("list", name="Hot lines").get_by_text("scoring.py:18")).to_be_in_viewport()

    old, new = (line[1:] for line in fix.splitlines())
    script.write_text(source.replace(old, new))
    assert "low_parallelism" in follow(check_the_fix).partition("Findings that went")[2].split("\n\n")[0]
    tasks = coordinator.load(tmp_path / "after.rayflame").vertices["score"].subtasks
    calls = [each.attempts[0] for each in tasks]
    assert max(each.submitted for each in calls) < min(each.ended for each in calls)
