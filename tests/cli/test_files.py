"""The commands that need no cluster, and the mistakes that are refused before one is asked."""

import json
import socket

import pytest
from click.testing import CliRunner

from coordinator import load
from coordinator.cli import main
from tests.support.profiles import batch, profile, row, task, trace, track


def rayflame(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


@pytest.fixture(autouse=True)
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, slow in (("before", 75), ("after", 25)):
        rows = row(trace("shard", "[red]slow"), slow), row(trace("shard", "fast"), 100 - slow, slot=4)
        profile(batch(track(task(0), *rows))).save(f"{name}.rayflame")


def test_view_prints_the_summary():
    assert rayflame("view", "before.rayflame", "--no-browser").stdout == f"{load('before.rayflame')}\n"
    assert json.loads(rayflame("view", "before.rayflame", "--json").stdout)["samples"] == 100


def test_diff_lists_the_changed_functions(tmp_path):
    lines = rayflame("diff", "before.rayflame", "after.rayflame", "-o", "Diff.HTML").stdout.splitlines()
    assert [line.split() for line in lines[-2:]] == [
        ["-50.0", "points", "75.0%", "25.0%", "[red]slow", "(job.py:1)"],
        ["+50.0", "points", "25.0%", "75.0%", "fast", "(job.py:1)"],
    ]
    assert (tmp_path / "Diff.HTML").read_text().lower().startswith("<!doctype html")


def test_export_can_cut_out_a_time_range():
    cut = rayflame("export", "before.rayflame", "-f", "FOLDED", "--from", "0s", "--to", "1000ms").stdout
    assert cut == "shard (job.py:1);[red]slow (job.py:1) 75\n"


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        ("view absent.rayflame", 1, "No such file"),
        ("export before.rayflame -o out.xyz", 2, "format"),
        ("export before.rayflame -o absent/out.html", 2, "folder"),
        ("diff before.rayflame after.rayflame --vertex shrad", 3, "'shard'"),
        ("view before.rayflame --vertex shrad", 3, "'shard'"),
        ("view before.rayflame --vertex shard --subtask 7", 3, "It has 0"),
        ("view before.rayflame --subtask shrad", 3, "'shard'"),
        ("view before.rayflame --callers fsat", 3, "no frame"),
        ("view before.rayflame --view hot", 2, "on_cpu"),
        ("view before.rayflame --from 9s", 2, "only 5 s long"),
        ("view before.rayflame --min-share 200%", 2, "--min-share"),
        ("view before.rayflame --tree --functions", 2, "only one"),
        ("profile -i fast", 2, "interval"),
        ("profile -d 2h", 2, "window"),
        ("profile shard --job 01000000", 2, "not both"),
        ("serve --address http://127.0.0.1:8266", 2, "cluster's own address"),
        ("run absent.py", 2, "absent.py"),
    ],
)
def test_a_mistake_gets_a_sentence_and_an_exit_code(words, code, said):
    result = rayflame(*words.split())
    assert (result.exit_code, said in result.stderr) == (code, True), result.stderr


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_an_address_where_nothing_listens(scheme):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        result = rayflame("list", "--address", f"{scheme}127.0.0.1:{reserved.getsockname()[1]}")
    assert (result.exit_code, "answers at" in result.stderr) == (4, True)


@pytest.mark.parametrize("command", main.commands)
def test_every_command_has_an_example(command):
    assert f"rayflame {command}" in rayflame(command, "--help").stdout.partition("Example")[2]
