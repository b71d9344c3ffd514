"""Runs one case's job as a driver of its own, and prints a line after each round.

python -m benchmarks.casebook.driver MODULE JOB [fixed]
"""

import importlib
import os
import sys
import threading
import time

import ray

if __name__ == "__main__":
    module, name, *fixed = sys.argv[1:]
    # Ray's libraries write to both streams.
    rounds = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    job = getattr(importlib.import_module(module), name)
    ray.init()
    job_id = ray.get_runtime_context().get_job_id()

    def note_round(has_begun) -> None:
        while has_begun and not has_begun():
            time.sleep(0.1)
        print(job_id, time.monotonic(), file=rounds)

    for has_begun in job(fixed=True) if fixed else job():
        if has_begun:
            threading.Thread(target=note_round, args=(has_begun,)).start()
        else:
            note_round(None)
