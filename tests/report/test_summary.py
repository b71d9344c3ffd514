from coordinator.findings import Finding, verdict
from coordinator.report.dump import Dump
from coordinator.report.queries import describe
from coordinator.report.summary import summarise
from rayflame_workers.protocol import Effort, Problem
from tests.support.profiles import batch, call, frame, profile, row, task, trace, track


def test_the_first_finding_leads_and_the_samplers_figures_are_asked_for():
    tracks = [track(task(n), row(trace("shard", "parse"), 90), user=4.0, waiting=0.5) for n in range(2)]
    problems = [Problem("node_lost", f"Node {n} is gone.") for n in range(5)]
    made = profile(batch(*tracks, problems=problems, effort=Effort(5.0, 90, 180, 2, 3, 0.05)))
    made.vertices["shard"].subtasks[0].attempts[0].outcome = "out_of_memory"
    findings = [
        Finding("overhead", "shard", None, "", "Change this."),
        Finding("stuck", "shard", 0, "", "Then this."),
    ]
    assert summarise(made, findings, sampler=True).splitlines() == [
        "overhead: Change this.",
        "",
        "Other findings",
        "  stuck: Then this.",
        "",
        "Problems",
        *(f"  node_lost: Node {n} is gone." for n in range(3)),
        "  node_lost: 2 more, in `problems`.",
        "",
        "Vertex   subtasks  samples   user  system  queued  waiting",
        "  shard         2      180  8.0 s   0.0 s   0.0 s    1.0 s  1 out_of_memory",
        "",
        "Profile 0000000000000000 of test: 180 samples in 5.0 s on 1 node",
        "  Rate: 20.0 Hz asked, 18.0 Hz achieved. Samplers: outside",
        "  Reads: 180, 2 failed, 3 repaired. Agent CPU: 1.0% of a core per node",
        "The words used here are explained in docs/glossary.md, and under Glossary on the page.",
    ]
    assert "Rate:" not in str(made)
    assert repr(made) == "<Profile 0000000000000000 of test: 1 vertex, 180 samples in 5.0 s>"


def test_with_no_alarm_the_verdict_leads():
    made = profile(batch(track(task(0), row(trace("shard", "parse"), 100))))
    made.findings = [Finding("hotspot", "shard", None, "", "It is here.")]
    said = verdict(made, made.findings)
    assert said and describe(made)["verdict"] == said
    assert str(made).startswith(f"{said}\n\nFindings\n  hotspot: It is here.\n")


def test_an_empty_profile_says_so():
    assert str(profile(seconds=0.0)).startswith("No findings.\n\nNo samples.")


def test_users_text_cannot_drive_the_terminal():
    hostile = "é\x1b[2J\r\nForged\u202e\x9b"
    work = call(0, vertex=hostile, label=hostile)
    stack = trace(frame(hostile, hostile))
    made = profile(batch(track(work, row(stack, 50), thread=hostile), problems=[Problem("x", hostile)]))
    made.title = hostile
    for text in str(made), repr(made), str(Dump(made)), repr(Dump(made)), made.findings[0].message:
        assert text.replace("\n", "").isprintable() and "\nForged" not in text
        assert "é\\x1b[2J" in text


def test_sentences_wrap_only_at_a_given_width_and_paths_stay_whole():
    path = "some-package/" * 5 + "job.py:7"
    made = profile(
        batch(track(task(0), row(trace("shard"), 9)), problems=[Problem("x", "word " * 20 + "end")])
    )
    findings = [Finding("overhead", "shard", None, "", f"{'word ' * 10}{path}")]
    assert summarise(made, findings).splitlines()[0] == str(findings[0])
    assert summarise(made, findings, width=40).splitlines()[:8] == [
        "overhead:" + " word" * 6,
        "word word word word",
        path,
        "",
        "Problems",
        "  x:" + " word" * 7,
        "   " + " word" * 7,
        "   " + " word" * 6 + " end",
    ]
