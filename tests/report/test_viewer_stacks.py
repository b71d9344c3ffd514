import random
from collections import Counter

import numpy as np

from coordinator.profile.model import Recount
from coordinator.report.viewer_stacks import Pruner, Stacks
from tests.support.profiles import batch, frame, profile, row, task, trace, track


def pruned_names(made, min_share, named=()):
    table = made.stacks
    names = [*(table.frames[at.frame].function for at in table.locations), "..."]
    prune = Pruner(made, Recount(made.columns, table), min_share, named, len(table.locations))
    steps, lengths = prune(Stacks.of(table.stacks))
    return [[names[step] for step in path] for path in np.split(steps, np.cumsum(lengths)[:-1])]


def test_a_narrow_branch_keeps_its_leaf_the_users_frame_and_a_named_one():
    library = [frame(name, kind="library") for name in ("x", "y", "leaf")]
    narrow = row(trace("main", "a", "named", "b", "c", "own", *library))
    made = profile(batch(track(task(0), row(trace("main", "wide"), 99), narrow)))
    assert pruned_names(made, 0.05, {frame("named").name}) == [
        ["main", "wide"],
        ["main", "...", "named", "...", "own", "...", "leaf"],
    ]


def test_a_small_vertex_is_measured_against_itself():
    tracks = track(task(0), row(trace("large"), 10_000)), track(task(1, "small"), row(trace("a", "b", "c")))
    assert pruned_names(profile(batch(*tracks)), 0.05) == [["large"], ["a", "b", "c"]]


def test_every_wide_branch_keeps_its_exact_time():
    chance = random.Random(3)
    paths = list({tuple(chance.choices("abc", [6, 2, 1], k=chance.randint(1, 9))) for _ in range(400)})
    paths.sort()
    counts = [chance.randint(1, 20) for _ in paths]
    made = profile(
        batch(track(task(0), *(row(trace(*path), n) for path, n in zip(paths, counts, strict=True))))
    )

    def wide_branches(stacks):
        times = Counter()
        for stack, count in zip(stacks, counts, strict=True):
            times.update({tuple(stack[: depth + 1]): count for depth in range(len(stack))})
        return {
            path: time for path, time in times.items() if time >= 0.02 * sum(counts) and "..." not in path
        }

    short = pruned_names(made, 0.02)
    assert wide_branches(short) == wide_branches(paths)
    assert [stack[-1] for stack in short] == [path[-1] for path in paths]
    assert sum(map(len, short)) < sum(map(len, paths))
