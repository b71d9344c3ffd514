"""Where the system gives no run state, as macOS does, nothing is said about the CPU."""

import re

import pytest

from coordinator.report.exports import pprof
from rayflame_workers.protocol import AWAITING, IN_LOOP, STATE_UNKNOWN
from tests.report.exports import tools
from tests.report.exports.test_readers import pprof_stacks
from tests.support.profiles import batch, call, profile, row, task, trace, track

CLAIM = re.compile(r"CPU|running|blocks|computes")


def throughout(function, state, count=10):
    return [row(trace("step", function), count, state, slot) for slot in range(10)]


def one_differs(state, *odd_rows):
    peers = [track(task(n), *throughout("load", state, 5), *throughout("parse", state, 5)) for n in range(7)]
    return [*peers, track(task(7), *odd_rows)]


JOBS = {
    "hotspot": lambda state: [track(task(0), *throughout("parse", state))],
    "stuck": lambda state: one_differs(state, *throughout("hang", state)),
    "straggler": lambda state: one_differs(
        state, *throughout("slow", state, 9), *throughout("load", state, 1)
    ),
    "blocked_event_loop": lambda state: [
        track(call(0, 0), *throughout("parse", state | IN_LOOP)),
        track(call(0, 1), *throughout("fetch", AWAITING), tid=0),
    ],
}


@pytest.mark.parametrize("kind", JOBS)
def test_a_finding_is_made_without_its_claim_about_the_cpu(kind):
    def message(state):
        return next(each.message for each in profile(batch(*JOBS[kind](state))).findings if each.kind == kind)

    assert CLAIM.search(message(0))
    assert not CLAIM.search(message(STATE_UNKNOWN))


def test_the_samples_are_in_the_full_view_only_and_are_exported():
    made = profile(batch(*JOBS["hotspot"](STATE_UNKNOWN)))
    assert [made.flame(view=view)["value"] for view in ("full", "on_cpu", "off_cpu")] == [100, 0, 0]
    samples = tools.decode_pprof(pprof.render(made))["samples"]
    assert pprof_stacks(samples, state="unknown") == pprof_stacks(samples) != {}
