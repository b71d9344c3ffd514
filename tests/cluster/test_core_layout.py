"""The search for Ray's C++ layout, which looks past the ends of objects into whatever lies next to them."""

import os
import random
from collections import Counter
from contextlib import closing

import ray

from rayflame_workers.cpython import Memory
from rayflame_workers.ray_private.core_layout import calibrate


class Searcher:
    def search(self, ballast):
        with closing(Memory(os.getpid())) as memory:
            return calibrate(memory, __name__, "Searcher", "search")


def test_the_layout_is_the_same_however_the_heap_lies():
    chance = random.Random(1)
    searcher = ray.remote(num_cpus=0, max_concurrency=4)(Searcher).remote()
    # Names and arguments of many sizes stir the heap.
    calls = [
        searcher.search.options(name="call" + "x" * chance.randrange(80)).remote(bytes(chance.randrange(200)))
        for _ in range(200)
    ]

    assert list(Counter(ray.get(calls)).values()) == [200]
