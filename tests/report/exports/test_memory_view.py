"""The `memory` view is in bytes, by every way out."""

import json

from click.testing import CliRunner

from coordinator.cli.diff import diff
from coordinator.cli.view import view
from coordinator.report import queries
from tests.report.exports import tools
from tests.support.levels import MIB, one_of_three_leaks
from tests.support.profiles import batch, call, profile, row, trace, track

LEAKY = one_of_three_leaks()


def test_pprof_speedscope_and_folded_stacks_hold_bytes():
    decoded = tools.decode_pprof(queries.export(LEAKY, "pprof", "memory"))
    assert decoded["types"] == [["growth", "bytes"]]
    assert [(each["frames"][0][0], each["values"]) for each in decoded["samples"]] == [
        ("remember", [100 * MIB])
    ]
    profiles = json.loads(queries.export(LEAKY, "speedscope", "memory"))["profiles"]
    assert {(each["unit"], each["endValue"]) for each in profiles} == {("bytes", 100 * MIB)}
    assert queries.export(LEAKY, "folded", "memory").endswith(b";remember (job.py:1) %d\n" % (100 * MIB))


def test_the_commands_print_sizes(tmp_path):
    before, after = str(tmp_path / "before.rayflame"), str(tmp_path / "after.rayflame")
    LEAKY.between(0, 5).save(before)
    LEAKY.save(after)

    def words(command, *arguments):
        result = CliRunner().invoke(command, [*arguments, "--view", "Memory"], catch_exceptions=False)
        return " ".join(result.stdout.split())

    assert "100% 100 MiB remember (job.py:1), line 2" in words(view, after)
    assert "100% 100 MiB 100% 100 MiB remember" in words(view, after, "--functions")
    assert "50.0 MiB 100 MiB remember" in words(diff, before, after)


def test_a_profile_without_readings_has_an_empty_view():
    made = profile(batch(track(call(0), row(trace("step")))))
    assert (made.flame(view="memory")["value"], made.functions(view="memory")) == (0, [])
