"""A job that takes longer than it should. docs/walk-through.md finds out why, and fixes it.

rayflame run -o before.rayflame scoring.py
"""

import time

import ray


@ray.remote
def score(document: int) -> int:
    time.sleep(0.2)  # stands in for a model
    return document % 5


def score_all(documents: range) -> list[int]:
    return [ray.get(score.remote(each)) for each in documents]


ray.init()
print("Total score:", sum(score_all(range(24))))
