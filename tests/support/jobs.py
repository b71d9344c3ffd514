"""Pieces of jobs that reach a known state, say so, and stay there until the test ends.

Hundreds of workers import this, so it imports next to nothing.
"""

import time
import uuid
from pathlib import Path


def wait_for(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition} did not come true in {seconds} s"
        time.sleep(0.05)
    return value


class Gate:
    """Pass it to a task. It works through files, so that it adds no Ray work of its own."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)

    def arrive(self):
        (self.folder / uuid.uuid4().hex).touch()

    def wait_for_arrivals(self, count):
        wait_for(lambda: len(list(self.folder.iterdir())) >= count)

    def open(self):
        self.folder.with_suffix(".open").touch()

    def is_open(self):
        return self.folder.with_suffix(".open").exists()


def burn(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def spin(gate):
    gate.arrive()
    while not gate.is_open():
        burn(0.05)


def rest(gate):
    gate.arrive()
    while not gate.is_open():
        time.sleep(0.2)


def left(work, *arguments):
    work(*arguments)


def right(work, *arguments):
    work(*arguments)
