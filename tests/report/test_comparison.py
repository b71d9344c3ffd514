import json

import pytest
from click.testing import CliRunner

from coordinator import load
from coordinator.cli import main
from coordinator.findings import Finding
from coordinator.report.comparison import compare_runs
from rayflame_workers.protocol import Effort, Problem
from rayflame_workers.ray_private import names
from tests.support.profiles import NODE, batch, frame, profile, row, task, trace, track

GET = frame("get", names.API_FILE, 1, "ray")


def run(
    calls,
    each,
    seconds,
    recording=True,
    vertex="load",
    job="01000000",
    line=1,
    sampled=None,
    extra=(),
    **usage,
):
    """`calls` tasks of `each` seconds that have a sample, at 20 Hz."""
    stack = trace(frame(vertex, line=line), frame("download", line=line + 4))
    tracks = [
        track(task(n, vertex, job), row(stack, max(round(each * 20), 1)), **usage) for n in range(calls)
    ]
    problems = [Problem("late_agent", "It was late.", NODE)] if sampled else []
    effort = Effort(sampled or seconds, round(20 * (sampled or seconds)))
    made = profile(batch(*tracks, *extra, effort=effort, problems=problems), seconds=seconds)
    made.is_recording = recording
    for attempt in made.owners.attempts:
        attempt.outcome, attempt.started, attempt.ended = "finished", made.started, made.started + each
    return made


def test_recordings_are_compared_by_elapsed_time():
    found = compare_runs(run(10, 1.0, 10.0), run(10, 0.5, 4.0, job="02000000", line=3))
    assert (found.basis, found.caveats) == ("elapsed", [])
    assert found.answer == "The job got shorter by 6.0 s (60%): 10.0 s before, 4.0 s after."
    assert found.vertices == [("load", (10.0, (10, 10, 1.0)), (5.0, (10, 10, 0.5)))]
    assert found.own_functions == [("download (job.py:7)", 10.0, 5.0, 1.0, 1.0)]
    assert "longer by 2.0 s (20%)" in compare_runs(run(1, 1, 10.0), run(1, 1, 12.0)).answer
    assert "about as long" in compare_runs(run(1, 1, 10.0), run(1, 1, 10.2)).answer


@pytest.mark.parametrize(
    ("after", "said"),
    [
        ((20, 0.25, 5.0), "rose: 2 calls finished per second before, 4 after"),
        ((10, 0.5, 5.0), "is about the same"),
        ((20, 1.0, 20.0), "fell"),
        # Each of these calls had one chance in ten of a sample.
        ((100, 0.005, 5.0), "rose: about 2 calls finished per second before, about 200 after"),
    ],
)
def test_fixed_windows_are_compared_by_throughput(after, said):
    found = compare_runs(run(20, 0.5, 10.0, False), run(*after, False))
    assert found.basis == "throughput" and said in found.answer
    assert "elapsed time cannot be compared" in found.answer


def test_calls_that_are_few_or_not_listed_give_no_throughput():
    assert "Nor can throughput" in compare_runs(run(2, 1, 5.0, False), run(4, 1, 5.0, False)).answer
    folded = run(20, 0.5, 5.0, False)
    folded.vertices["load"].subtasks[0].folded = 900
    assert "Nor can throughput" in compare_runs(run(20, 0.5, 5.0, False), folded).answer


def test_only_a_whole_recording_has_an_elapsed_time(tmp_path):
    whole = run(20, 0.5, 10.0)
    whole.save(tmp_path / "whole.rayflame")
    assert compare_runs(whole, load(tmp_path / "whole.rayflame")).basis == "elapsed"
    assert "AFTER covers only a part" in compare_runs(whole, whole.between(0, 5)).answer


@pytest.mark.parametrize(
    ("title", "seconds", "basis"),
    [
        ("job 01000000", 7.013, "elapsed"),
        ("job 01000000", 7.0, "throughput"),
        ("cluster", 7.013, "throughput"),
    ],
)
def test_an_older_file_is_judged_by_its_window(title, seconds, basis):
    old = run(20, 0.5, seconds, None)
    old.title = title
    assert compare_runs(old, run(20, 0.5, 5.0)).basis == basis


def test_what_cannot_be_compared_says_why():
    late = compare_runs(run(1, 1, 10.0, sampled=1.0), run(1, 1, 5.0))
    assert (late.basis, late.vertices, late.gone, late.new) == ("none", [], [], [])
    assert "BEFORE has samples for only 10% of its 10.0 s (late_agent)" in late.answer
    assert "AFTER has no samples" in compare_runs(run(1, 1, 5.0), profile()).answer
    assert "no vertex in common" in compare_runs(run(1, 1, 5.0, False), run(1, 1, 5.0, False, "other")).answer


def test_what_weakens_a_comparison_is_said():
    failed = run(1, 1, 5.0)
    failed.owners.attempts[0].outcome = "raised"
    for after, said in (
        (run(1, 1, 5.0, sampled=4.0), "80% of its window"),
        (run(1, 1, 5.0, queued=3.0, user=1.0), "waited for a core"),
        (run(1, 1, 5.0, vertex="other"), "no vertex in common"),
        (failed, "1 raised"),
    ):
        (caveat,) = compare_runs(run(1, 1, 5.0), after).caveats
        assert said in caveat


def test_findings_are_the_same_whatever_their_lines_and_subtasks():
    before, after = run(2, 1, 5.0), run(2, 1, 5.0, job="02000000")
    before.findings = [
        Finding("straggler", "load", 0, "a (job.py:1)", ""),
        Finding("hotspot", "load", None, "a (job.py:1)", ""),
    ]
    after.findings = [
        Finding("hotspot", "load", None, "b (job.py:1)", ""),
        Finding("straggler", "load", 1, "a (job.py:9)", ""),
    ]
    found = compare_runs(before, after)
    assert (found.gone, found.new, found.remaining) == (
        before.findings[1:],
        after.findings[:1],
        after.findings[1:],
    )


def test_each_jobs_vertex_meets_its_own():
    other = [track(task(9, "load", "02000000"), row(trace("load", "elsewhere"), 60))]
    found = compare_runs(run(1, 1, 5.0, extra=other), run(1, 2, 5.0, extra=other), "load@02000000")
    assert [(name, old.seconds, new.seconds) for name, old, new in found.vertices] == [
        ("load@02000000", 3, 3)
    ]


def test_the_command_leads_with_the_answer_and_puts_the_users_code_before_rays(tmp_path):
    paths = [str(tmp_path / f"{name}.rayflame") for name in ("before", "after")]
    for path, each, waited in zip(paths, (1.0, 0.5), (900, 80), strict=True):
        run(10, each, 10 * each, extra=[track(task(99, "main"), row(trace("main", GET), waited))]).save(path)
    text = CliRunner().invoke(main, ["diff", *paths], catch_exceptions=False).stdout
    assert text.startswith("The job got shorter by 5.0 s")
    assert "load 10.0 s -> 5.0 s 10 -> 10 1.0 s -> 500 ms" in " ".join(text.split())
    own, every = text.partition("YOUR FUNCTION")[2].split("FUNCTION (OWN TIME)")
    assert "download" in own and "main" not in own and GET.name in every
    tree = json.loads(CliRunner().invoke(main, ["diff", *paths, "--json"]).stdout)
    assert (tree["name"], tree["baseline_seconds"], tree["seconds"]) == ("root", 55.0, 9.0)
    assert tree["comparison"]["vertices"]["load"]["after"] == {
        "seconds": 5.0,
        "calls": 10,
        "calls_estimated": False,
        "seconds_per_call": 0.5,
    }
