import json

import pytest
from click.testing import CliRunner

from coordinator.cli import files
from coordinator.profile.select import VIEWS, viewed, weigh_states
from coordinator.report import queries
from coordinator.report.exports import pprof
from rayflame_workers.protocol import AWAITING, HOLDS_GIL, ON_CPU, STATE_UNKNOWN
from tests.report.page import scenes
from tests.support.profiles import batch, profile, row, task, trace, track


def test_the_critical_view_is_the_same_by_every_way_and_sums_to_the_window(tmp_path):
    made, source, path = scenes.chain(), tmp_path / "a.rayflame", tmp_path / "a.folded"
    made.save(source)
    made.save(path, view=" Critical")
    chains = dict(line.rsplit(" ", 1) for line in path.read_text().splitlines())
    assert {chain.rpartition(";")[2]: int(n) for chain, n in chains.items()} == {
        "query (job.py:1)": 4000,
        "load (job.py:1)": 1000,
    }
    assert all(chain.startswith("main (job.py:60);") for chain in chains)
    printed = CliRunner().invoke(files.export, [str(source), "-f", "folded", "--view", "critical"])
    assert printed.stdout_bytes == queries.export(made, "folded", "critical") == path.read_bytes()
    profiles = json.loads(queries.export(made, "speedscope", "critical"))["profiles"]
    assert [(each["name"], each["endValue"]) for each in profiles] == [("load", 5.0)]
    assert b'<meta name="opening" content="view=critical">' in queries.export(made, "html", "critical")


@pytest.mark.parametrize("view", [each for each in VIEWS if each != "memory"])  # bytes have no run state
def test_pprofs_states_share_out_each_view(view):
    states = [0, ON_CPU, ON_CPU | HOLDS_GIL, HOLDS_GIL, AWAITING, STATE_UNKNOWN, STATE_UNKNOWN | HOLDS_GIL]
    made = profile(batch(track(task(0), *(row(trace("f"), 2**n, state) for n, state in enumerate(states)))))
    tracks = viewed(made, view).tracks
    parts = [weigh_states(tracks, *bits).samples.sum() for bits in pprof._states_in(view).values()]
    assert sum(parts) == made.flame(view=view)["value"] > 0
    assert (pprof.render(made, view) == pprof.render(made)) == (view == "full")


@pytest.mark.parametrize("name", ["rayflame", "chrome"])
def test_a_format_without_views_names_those_with(tmp_path, name):
    with pytest.raises(
        ValueError, match=f"{name} cannot hold the view critical alone. These can: html, folded"
    ):
        scenes.chain().save(tmp_path / "a", name, view="critical")
    assert not list(tmp_path.iterdir())


def test_a_range_of_the_critical_view_keeps_the_whole_windows_chains():
    cut = queries.export(scenes.starved(), "folded", "critical", start=1, end=3)
    assert cut.endswith(b";[featurize cannot start] 2000\n")
