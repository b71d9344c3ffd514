"""A job that hangs in every kind of place, and knows nothing of rayflame unless it is told `hook`.

    python job.py FOLDER [hook]

Once all is in place, FOLDER/places.json maps each hanging function to its task id and attempt, if it has any.
"""

import asyncio
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import ray

FOLDER = Path(sys.argv[1])
SPAWNED = (
    "import sys, time\ndef in_spawned_child(): open(sys.argv[1], 'w'); time.sleep(1e6)\nin_spawned_child()"
)


def hang(name):
    (FOLDER / name).touch()
    time.sleep(1e6)


def in_forked_child():
    hang("forked")


@ray.remote(num_cpus=0, retry_exceptions=True)
def in_retried_task():
    if not (FOLDER / "tried").exists():
        (FOLDER / "tried").touch()
        raise RuntimeError("the first attempt fails")
    if os.fork() == 0:
        in_forked_child()
    subprocess.Popen([sys.executable, "-c", SPAWNED, FOLDER / "spawned"])
    hang("task")


@ray.remote(num_cpus=0, max_concurrency=2)
class Threaded:
    def in_first_thread(self):
        hang("first")

    def in_second_thread(self):
        hang("second")


@ray.remote(num_cpus=0)
class Async:
    async def in_coroutine(self):
        (FOLDER / "coroutine").touch()
        await asyncio.sleep(1e6)


def in_driver(calls, arrivals):
    while len(list(FOLDER.iterdir())) < arrivals:
        time.sleep(0.2)
    places = {name: [ref.task_id().hex(), int(name == "in_retried_task")] for name, ref in calls.items()}
    places |= dict.fromkeys(["in_driver", "in_forked_child", "in_spawned_child"])
    (FOLDER / "draft").write_text(json.dumps(places))
    (FOLDER / "draft").rename(FOLDER / "places.json")
    ray.get(list(calls.values()))


FOLDER.mkdir()
if "hook" in sys.argv[2:]:
    import coordinator

    ray.init(runtime_env=coordinator.runtime_env())
    coordinator.start()
    in_driver({"in_retried_task": in_retried_task.remote()}, 4)
else:
    ray.init()
    threaded, waiting = Threaded.remote(), Async.remote()
    calls = {
        "in_retried_task": in_retried_task.remote(),
        "in_first_thread": threaded.in_first_thread.remote(),
        "in_second_thread": threaded.in_second_thread.remote(),
        "in_coroutine": waiting.in_coroutine.remote(),
    }
    in_driver(calls, 7)
