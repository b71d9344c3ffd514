import os

import pytest

from coordinator.findings import Finding
from coordinator.report.source import source_lines
from tests.support.profiles import batch, frame, profile, row, task, trace, track

SOURCE = """\
import time

@decorated
def shard():
    Parser().parse()

class Parser:
    def parse(self):
        time.sleep(1)  # here

shard()
"""
QUOTE = ["  app/job.py:9, in Parser.parse", "    time.sleep(1)  # here"]


def quoted(folder, text=SOURCE, file="app/job.py", age=60, of=2):
    (folder / "app").mkdir(exist_ok=True)
    (folder / "app/job.py").write_text(text)
    stack = [
        (frame(name, file, first), at)
        for name, first, at in (("<module>", 1, 11), ("shard", 3, 5), ("Parser.parse", 8, 9))
    ]
    made = profile(batch(track(task(0), row(trace(*stack)))))
    os.utime(folder / "app/job.py", (made.started - age,) * 2)
    named, line = stack[of]
    return source_lines(made, Finding("hotspot", "shard", None, named.name, "", line), [folder])


def test_the_same_code_is_quoted(tmp_path):
    assert quoted(tmp_path) == QUOTE
    assert quoted(tmp_path, of=0)[1] == "    shard()"


@pytest.mark.parametrize(
    "text",
    [
        "\n" + SOURCE,
        SOURCE.replace("def shard", "def other"),
        SOURCE.replace("        time.sleep", "        # moved\n        time.sleep"),
        SOURCE + "(",
        "\0",
    ],
)
def test_other_code_is_not(tmp_path, text):
    assert quoted(tmp_path, text) == []


def test_a_file_written_since_says_so_and_proves_nothing_of_a_module(tmp_path):
    heading, code = quoted(tmp_path, age=-60)
    assert "written after the profile" in heading and code == QUOTE[1]
    assert quoted(tmp_path, age=-60, of=0) == []


def test_a_name_cannot_lead_out_of_the_folder(tmp_path):
    assert quoted(tmp_path, file=str(tmp_path / "app/job.py")) == []
    assert quoted(tmp_path, file=f"../{tmp_path.name}/app/job.py") == []
