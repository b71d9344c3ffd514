"""Profile running tasks from Python, and find the slow one.

python examples/slow_shard.py
"""

import time
from collections.abc import Iterator

import ray

import coordinator


def read_rows() -> list[int]:
    time.sleep(0.05)
    return list(range(5000))


def remove_duplicates(rows: list[int]) -> list[int]:
    return [row for position, row in enumerate(rows) if row not in rows[:position]]


@ray.remote(num_cpus=0)
def shard(has_duplicates: bool) -> Iterator[str]:
    yield "begun"
    while True:
        rows = read_rows()
        if has_duplicates:
            remove_duplicates(rows)


ray.init(runtime_env=coordinator.runtime_env())
shards = [shard.remote(index == 2) for index in range(4)]
ray.get([next(each) for each in shards])  # starting their workers is not what we want to see

profile = coordinator.profile_task(shards, max=100, interval=0.05)
print(profile)
profile.save("slow_shard.html")
