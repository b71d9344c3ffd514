import json
import os
import pty
import sys

import pytest
from click.testing import CliRunner

from coordinator.cli import main, output
from rayflame_workers.protocol import Problem
from tests.support.profiles import batch, call, frame, profile, row, trace, track

LIBRARY = [frame(f"step{n}", "lib/a.py", 10 * n, "library") for n in range(1, 7)]


@pytest.fixture
def view(tmp_path):
    first = track(
        call(0),
        row(trace("step", "load", "decode"), 30),
        row(trace("step", "check", "decode", "decode"), 10, slot=4),
        row(trace("step", "log"), 1),
    )
    second = track(call(1), row(trace("step", *LIBRARY), 59, state=0))
    made = profile(batch(first, second, problems=[Problem("rate_lowered", "Half the rate.")]))
    made.save(tmp_path / "saved.rayflame")

    def run(*words):
        result = CliRunner().invoke(
            main, ["view", str(tmp_path / "saved.rayflame"), *words], catch_exceptions=False
        )
        assert (result.exit_code, result.stderr) == (0, "")  # so no page was opened
        return result.stdout

    return run


def test_the_tree_is_pruned_and_problems_still_show(view):
    assert view("--tree").splitlines() == [
        "All vertices, view full, in test: 5.0 s",
        " 100%     5.0 s  step (job.py:1), line 2",
        "  59%     3.0 s    step1 (lib/a.py:10), line 11",
        "                     [4 frames outside your code]",
        "  59%     3.0 s        step6 (lib/a.py:60), line 61",
        "  30%     1.5 s    load (job.py:1), line 2",
        "  30%     1.5 s      decode (job.py:1), line 2",
        "  10%    500 ms    check (job.py:1), line 2",
        "  10%    500 ms      decode (job.py:1), line 2",
        "  10%    500 ms        decode (job.py:1), line 2",
        "   1%     50 ms    [small frames]",
        "",
        "Problems",
        "  rate_lowered: Half the rate.",
    ]
    assert "log (job.py:1)" in view("--min-share", "0.5%")


@pytest.mark.parametrize(
    ("words", "samples"),
    [
        (["--vertex", " trainer.STEP "], 100),
        (["--vertex", "Trainer.step", "--subtask", "#1"], 59),
        (["--subtask", "0"], 41),
        (["--subtask", "trainer(rank=1)"], 59),
        (["--subtask", call(1).actor_id.upper()], 59),
        (["--view", "Off-CPU"], 59),
        (["--tree", "--from", "2s", "--to", "3000ms"], 10),
    ],
)
def test_a_selection_has_its_own_samples(view, words, samples):
    assert json.loads(view(*words, "--json"))["value"] == samples


def test_callers_lead_up_and_count_recursion_once(view):
    assert view("--callers", "decode").splitlines()[2:7] == [
        "  40%     2.0 s  decode (job.py:1), line 2",
        "  30%     1.5 s    load (job.py:1), line 2",
        "  30%     1.5 s      step (job.py:1), line 2",
        "  10%    500 ms    check (job.py:1), line 2",
        "  10%    500 ms      step (job.py:1), line 2",
    ]
    assert "None of it is in decode." in view("--callers", "decode", "--subtask", "1")


def test_functions_add_up_to_the_whole(view):
    assert [line.split() for line in view("--functions").splitlines()[2:5]] == [
        ["59%", "3.0", "s", "59%", "3.0", "s", "step6", "(lib/a.py:60)"],
        ["40%", "2.0", "s", "40%", "2.0", "s", "decode", "(job.py:1)"],
        ["1%", "50", "ms", "[9", "smaller", "functions]"],
    ]


def test_a_range_alone_gives_its_summary_and_an_empty_view_says_so(view):
    assert "from 2 s to 5 s: 10 samples" in view("--from", "2s")
    assert view("--view", "awaiting").startswith("All vertices, view awaiting, in test: no samples\n")


def test_the_samplers_figures_are_behind_a_flag(view):
    assert "Rate:" in view("--sampler") and "Rate:" not in view("--no-browser")


def test_only_a_terminal_has_a_width(monkeypatch):
    monkeypatch.setenv("COLUMNS", "57")
    monkeypatch.setenv("TERM", "xterm")
    assert output.terminal_width() is None
    ours, theirs = pty.openpty()
    with os.fdopen(ours), os.fdopen(theirs, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        assert output.terminal_width() == 57
