"""A profile with awkward names, and its stacks as the flame tree has them."""

from collections import Counter

from rayflame_workers.protocol import AWAITING
from tests.support.profiles import batch, call, frame, profile, row, task, trace, track

OTHER_NODE = "b2" * 28
MAIN_LOOP = frame("main_loop", "ray/_private/worker.py", 9, "ray")
AWKWARD = [
    frame("a;b"),
    frame("two\nlines"),
    frame("retry 3", file="", line=0),
    frame("größe_計算", file="données.py"),
    frame("<module>"),
]


def awkward_profile():
    shard = frame("shard", line=10)
    return profile(
        batch(
            track(task(0), row(trace(MAIN_LOOP, shard, "parse"), 30), row(trace(shard, "nap"), 7, state=0)),
            track(task(1), *(row(trace(shard, odd), count) for count, odd in enumerate(AWKWARD, 1))),
            track(call(0), row(trace("step"), 20), row(trace("step", "suspended"), 50, state=AWAITING)),
        ),
        batch(
            track(task(0, attempt=1), row(trace((shard, 14), "parse"), 9, slot=3)),
            node=OTHER_NODE,
        ),
    )


def flame_stacks(tree):
    """Frame names, root first -> the samples that end there."""
    stacks = Counter()
    todo = [((child["name"],), child) for child in tree["children"]]
    while todo:
        path, node = todo.pop()
        stacks[path] += node["value"] - sum(child["value"] for child in node["children"])
        todo += [((*path, child["name"]), child) for child in node["children"]]
    return +stacks
