"""Seeded stretches, as the watch seals them, and sums to compare them by."""

import random
from collections import Counter

from coordinator.head.watch.reel import Reel
from rayflame_workers.protocol import AWAITING, BATCH_SECONDS, ON_CPU, SLOT_SECONDS, Effort, Wait
from tests.support.profiles import INTERVAL, batch, call, node_usage, row, task, trace, track

START = 1_699_999_200.0  # a whole number of hours
_STACKS = [trace("run", *path) for path in (("load",), ("load", "decode"), ("fit",), ("fit", "step"))]


def sealed(seed, moments):
    """One stretch for each of `moments`, in seconds from `START`, with long calls, short calls and tasks."""
    rng, slots = random.Random(seed), round(BATCH_SECONDS / SLOT_SECONDS)
    reel = Reel(INTERVAL)
    reel.open(START + moments[0])
    for number, moment in enumerate(moments):
        if reel.horizon < START + moment:
            reel.open(START + moment)
        for node in range(2):
            brief = [task(100 * number + 10 * node + each) for each in range(rng.randrange(4))]
            tracks = []
            for work in (call(node, 0, "Trainer.train"), call(10 + node, number + 1), *brief):
                waits = [Wait(""), Wait("sleep"), Wait("tasks", tasks=tuple(w.task_id for w in brief))]
                rows = [
                    row(
                        rng.choice(_STACKS),
                        rng.randint(1, 5),
                        rng.choice([0, ON_CPU, AWAITING]),
                        round(moment / SLOT_SECONDS) + rng.randrange(slots),
                        rng.choice(waits),
                    )
                    for _ in range(rng.randint(1, 4))
                ]
                tracks.append(track(work, *rows, user=rng.randrange(1000) / 1000))
            figures = {
                "usage": node_usage(moment + BATCH_SECONDS, BATCH_SECONDS),
                "effort": Effort(BATCH_SECONDS, 40, 40),
                "running": [tracks[0][0].track.work.lease_key],
            }
            reel.add(batch(*tracks, node=f"a{node}" * 28, **figures), START, START + moment)
        yield reel.seal(START + moment + BATCH_SECONDS)


def totals(stretches, bucket_seconds=None):
    """Samples and microseconds by vertex, actor, stack, state and kind of wait, and perhaps by time."""
    sums = Counter()
    for stretch in stretches:
        for segment in stretch.segments:
            for number, (work, *_) in enumerate(segment.tracks):
                sums[work.vertex, "user"] += round(segment.columns.times[number][0] * 1e6)
                own = (column.tolist() for column in segment.columns.of(number))
                for stack, state, slot, wait, samples, micros in zip(*own, strict=True):
                    when = bucket_seconds and (segment.start + slot * SLOT_SECONDS) // bucket_seconds
                    what = tuple(stretch.stacks.trace(stack)), state, segment.columns.waits[wait].kind
                    sums[work.vertex, work.actor_id, what, when, "samples"] += samples
                    sums[work.vertex, work.actor_id, what, when, "micros"] += micros
    return sums
