"""Each export, read back by a tool that we did not write."""

import json
import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest

from coordinator.report.exports import chrome, folded, pprof, save, speedscope
from rayflame_workers.protocol import Frame
from tests.report.exports import tools
from tests.report.exports.samples import OTHER_NODE, awkward_profile, flame_stacks
from tests.support.browser import launch, open_page
from tests.support.profiles import INTERVAL, JOB, NODE, profile

PROFILE = awkward_profile()


@pytest.fixture(scope="module")
def open_in_speedscope(tmp_path_factory):
    """Opens an export in the real app, and returns the profiles as the app itself saves them."""
    app = tools.speedscope_file("index.html")
    with launch() as browser:

        def open_export(source, name):
            path = tmp_path_factory.mktemp("export") / name
            save(source, path)
            with open_page(browser, offline=True) as page:
                page.goto(app.as_uri())
                page.set_input_files("input[type=file]", path)
                with page.expect_download() as download:
                    page.get_by_text("Export").click()
                saved = json.loads(Path(download.value.path()).read_bytes())
            return {each["name"]: weights_of(each, saved["shared"]["frames"]) for each in saved["profiles"]}

        yield open_export


def weights_of(evented, frames):
    weights, stack, since = Counter(), [], 0
    for event in evented["events"]:
        if stack:
            weights[tuple(stack)] += event["at"] - since
        since, frame = event["at"], frames[event["frame"]]
        if event["type"] == "O":
            stack.append(Frame(frame["name"], frame.get("file"), frame.get("line"), "").name)
        else:
            stack.pop()
    return {path: weight for path, weight in weights.items() if weight > 1e-9}


def test_flamegraph_pl_draws_every_frame_with_its_total():
    svg = ElementTree.fromstring(tools.flamegraph_svg(folded.render(PROFILE)))
    titles = [title.text for title in svg.iter("{http://www.w3.org/2000/svg}title")]
    drawn = [re.fullmatch(r"(.*) \((\d+) samples, [\d.]+%\)", title).groups() for title in titles]
    assert {name: int(count) for name, count in drawn} == {
        "all": PROFILE.samples,
        "shard (job.py:10)": 61,
        "parse (job.py:1)": 39,
        "nap (job.py:1)": 7,
        r"a\x3bb (job.py:1)": 1,
        r"two\nlines (job.py:1)": 2,
        r"retry\x203": 3,
        "größe_計算 (données.py:1)": 4,
        "(module) (job.py:1)": 5,  # flamegraph.pl's own way with angle brackets
        "step (job.py:1)": 20,
    }


@pytest.mark.parametrize("source", [PROFILE, profile()], ids=["awkward", "empty"])
def test_speedscope_file_fits_the_schema(source):
    schema = json.loads(tools.speedscope_file("file-format-schema.json").read_bytes())
    jsonschema.validate(json.loads(speedscope.render(source)), schema)


def test_speedscope_shows_each_vertex_and_subtask_as_its_flame_tree(open_in_speedscope):
    shown = open_in_speedscope(PROFILE, "job.speedscope.json")
    selections = {
        "shard": ("shard",),
        "Trainer.step": ("Trainer.step",),
        "shard #0: shard": ("shard", 0),
        "shard #1: shard": ("shard", 1),
    }
    assert list(shown) == list(selections)
    for name, selection in selections.items():
        expected = flame_stacks(PROFILE.flame(*selection))
        assert shown[name] == pytest.approx({path: count * INTERVAL for path, count in expected.items()})


def test_speedscope_opens_an_empty_profile(open_in_speedscope):
    assert open_in_speedscope(profile(), "empty.speedscope.json") == {"no samples": {}}


def test_speedscope_reads_the_folded_totals(open_in_speedscope):
    (stacks,) = open_in_speedscope(PROFILE, "job.folded").values()
    assert sorted(stacks.values()) == sorted(flame_stacks(PROFILE.flame()).values())


def test_speedscope_reads_a_lane_per_subtask_from_the_chrome_trace(open_in_speedscope):
    lanes = open_in_speedscope(PROFILE, "job.trace.json")
    names = [re.sub(r" \([pt]id \d+\)", "", name) for name in lanes]
    assert sorted(names) == ["Trainer.step, #0 Trainer(rank=0)", "shard, #0 shard", "shard, #1 shard"]
    events = json.loads(chrome.render(PROFILE))["traceEvents"]
    spans = sum(event["dur"] for event in events if event.get("cat") == "attempt")
    assert sum(sum(lane.values()) for lane in lanes.values()) == spans == 4 * 500_000


def pprof_stacks(samples, **labels):
    stacks = Counter()
    for sample in samples:
        if labels.items() <= sample["labels"].items():
            path = tuple(Frame(*frame[:3], "").name for frame in reversed(sample["frames"]))
            stacks[path] += sample["values"][0]
    return stacks


def test_pprof_keeps_stacks_and_totals_under_each_label():
    samples = tools.decode_pprof(pprof.render(PROFILE))["samples"]
    assert pprof_stacks(samples, job=JOB) == flame_stacks(PROFILE.flame())
    assert pprof_stacks(samples, vertex="shard") == flame_stacks(PROFILE.flame("shard"))
    assert pprof_stacks(samples, vertex="shard", subtask="0") == flame_stacks(PROFILE.flame("shard", 0))
    assert pprof_stacks(samples, state="off_cpu") == flame_stacks(PROFILE.flame(view="off_cpu"))
    assert pprof_stacks(samples, subtask_label="Trainer(rank=0)").total() == 20
    assert [pprof_stacks(samples, node=node).total() for node in (NODE, OTHER_NODE)] == [72, 9]


def test_pprof_keeps_times_and_lines():
    decoded = tools.decode_pprof(pprof.render(PROFILE))
    assert decoded["types"] == [["samples", "count"], ["wall", "nanoseconds"]]
    assert decoded["times"] == [PROFILE.started * 1e9, 5e9, 5e7]
    (retry,) = [sample for sample in decoded["samples"] if sample["labels"]["node"] == OTHER_NODE]
    assert retry["values"] == [9, 450_000_000]
    assert retry["frames"] == [["parse", "job.py", 1, 2], ["shard", "job.py", 10, 14]]
