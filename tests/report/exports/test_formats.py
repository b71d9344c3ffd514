import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coordinator.report.exports import FORMATS, find_format, folded, save, speedscope
from coordinator.report.profile import load
from tests.report.exports.samples import awkward_profile
from tests.support.profiles import batch, frame, profile, row, task, trace, track

PROFILE = awkward_profile()


@pytest.mark.parametrize("typed", ["pprof", " PProf ", ".pprof", "pb.gz"])
def test_a_format_is_found_as_people_type_it(typed):
    assert find_format(typed) is FORMATS["pprof"]


@pytest.mark.parametrize("typed", ["svg", "", "json", None, 3])
def test_an_unknown_format_names_the_choices(typed):
    with pytest.raises(ValueError, match=r"^format must be one of rayflame, html, folded, speedscope, pprof"):
        find_format(typed)


@pytest.mark.parametrize(
    ("file_name", "name"),
    [
        *((f"run.1{each.extension}", name) for name, each in FORMATS.items()),
        ("RUN.HTML", "html"),
        ("run.txt", "folded"),
        ("run.pprof", "pprof"),
        ("trace.json", "chrome"),
        ("run.pprof.folded", "folded"),
    ],
)
def test_the_extension_picks_the_format(tmp_path, file_name, name):
    save(PROFILE, tmp_path / file_name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [FORMATS[name].render(PROFILE)]


def test_a_named_format_wins_over_the_extension(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save(PROFILE, "~/run.html", "Rayflame")
    assert load(tmp_path / "run.html").flame() == PROFILE.flame()


@pytest.mark.parametrize("file_name", ["run", "run.json", "run.svg", "stacktrace.json"])
def test_an_extension_that_tells_nothing_writes_nothing(tmp_path, file_name):
    with pytest.raises(ValueError, match=r"does not tell the format.*speedscope \(.speedscope.json\)"):
        save(PROFILE, tmp_path / file_name)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("path", ["", None, 3])
def test_a_path_that_is_none_is_refused(path):
    with pytest.raises(ValueError, match=r"^path must be"):
        save(PROFILE, path, "folded")


@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_profile_with_an_undecodable_title_can_be_exported(name):
    empty = profile()
    empty.title = "job \udcff"
    assert bool(FORMATS[name].render(empty)) == (name != "folded")


def test_views():
    assert folded.render(PROFILE, "Off-CPU") == b"shard (job.py:10);nap (job.py:1) 7\n"
    (awaiting,) = json.loads(speedscope.render(PROFILE, "awaiting"))["profiles"]
    assert (awaiting["name"], awaiting["weights"]) == ("Trainer.step", [2.5])
    for render in (folded.render, speedscope.render):
        with pytest.raises(ValueError, match=r"^view must be"):
            render(profile(), "hot")


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    st.lists(
        st.text(st.sampled_from("a;7. \n\r\t\x85\u2028é"), min_size=1, max_size=5), min_size=1, max_size=4
    )
)
def test_any_names_fold_to_one_line_and_come_back(names):
    stack = trace(*(frame(name, file="") for name in names))
    (line,) = folded.render(profile(batch(track(task(0), row(stack, 3))))).decode().splitlines()
    path, _, count = line.rpartition(" ")
    unescaped = [name.encode("latin-1").decode("unicode_escape") for name in path.split(";")]
    assert (unescaped, count) == (names, "3")
