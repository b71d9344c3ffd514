"""Weaving, on traces in py-spy's form with known times."""

import json

import pytest

from rayflame_workers.cpython import Code, Stack
from rayflame_workers.readers.native_stacks import NATIVE_MODULE, NativeStacks

ORIGIN, IDENT, TID = 100.0, 0x7F00, 41
OUTER, INNER = Code("Job.outer", "/app/job.py", 1, "job"), Code("inner", "/app/tool", 10, "tool")
STACK = Stack(((OUTER, 3), (INNER, 12)))
PYTHON = [("outer", "/app/job.py", 3), ("inner", "/app/tool", 12)]


def c(name, file="/lib/libz.so", line=0):
    return name, file, line


def spied(*samples, thread=f"thread ({TID}): MainThread"):
    """Each sample is a time and its frames. The last one lasts a second."""
    events, before = [], []
    rooted = [(when, [c(thread, ""), *frames]) for when, frames in samples]
    for when, frames in [*rooted, (samples[-1][0] + 1, [])]:
        kept = next((n for n, (a, b) in enumerate(zip(before, frames, strict=False)) if a != b), None)
        kept = min(len(before), len(frames)) if kept is None else kept
        for phase, (name, file, line) in [("E", f) for f in before[kept:][::-1]] + [
            ("B", f) for f in frames[kept:]
        ]:
            args = {"filename": file, "line": line}
            events.append({"args": args, "name": name, "ph": phase, "tid": IDENT, "ts": int(when * 1e6)})
        before = frames
    return NativeStacks(json.dumps(events).encode(), ORIGIN, period=0.1)


def woven(stacks, when, span=(0, 100), stack=STACK, tid=TID):
    return stacks.stack_at(IDENT, tid, stack, ORIGIN + when, (ORIGIN + span[0], ORIGIN + span[1]))


def leaf(stack):
    return stack and stack.frames[-1][0].name


def test_native_frames_go_between_and_below_our_own_python_frames():
    frames = [
        c("start_thread"),
        PYTHON[0],
        c("apply", "fast.pyx", 7),
        PYTHON[1],
        c("deflate"),
        c("0x7f1"),
        c("0x7f2"),
    ]
    assert woven(spied((0, frames)), 0).frames == (
        (OUTER, 3),
        (Code("apply", "fast.pyx", 0, NATIVE_MODULE), 7),
        (INNER, 12),
        (Code("deflate", "/lib/libz.so", 0, NATIVE_MODULE), 0),
        (Code("[no symbol]", "/lib/libz.so", 0, NATIVE_MODULE), 0),
    )


def test_equal_results_are_one_object():
    stacks = spied((0, [*PYTHON, c("0x7f1")]), (1, [*PYTHON, c("0x7f2")]))
    assert woven(stacks, 0) is woven(stacks, 1.5) is not None


def test_the_nearest_like_sample_within_the_span_is_taken():
    elsewhere = [("outer", "/app/job.py", 4), c("sleep")]
    stacks = spied((1, [*PYTHON, c("early")]), (2, elsewhere), (5, [*PYTHON, c("late")]))
    assert [leaf(woven(stacks, when)) for when in (0, 1.5, 3, 4, 5.5, 9)] == ["early"] * 3 + ["late"] * 3
    assert leaf(woven(stacks, 3, span=(3, 6))) == "late"
    assert leaf(woven(stacks, 4, span=(1, 4))) == "early"
    assert woven(stacks, 3, span=(2, 4)) is None


@pytest.mark.parametrize(
    "stack",
    [
        Stack(((OUTER, 4), (INNER, 12))),
        Stack(((OUTER, 3), (INNER, 13))),
        Stack(((OUTER, 3), (OUTER, 3))),
        Stack(STACK.frames, cut=True),
        Stack(()),
    ],
)
def test_other_python_frames_get_nothing(stack):
    assert woven(spied((0, [*PYTHON, c("deflate")])), 0, stack=stack) is None


def test_a_thread_is_known_by_either_id():
    sample = (0, [*PYTHON, c("deflate")])
    assert woven(spied(sample), 0, tid=TID + 1) is None
    assert leaf(woven(spied(sample, thread=f"thread ({IDENT:#x})"), 0, tid=TID + 1)) == "deflate"
