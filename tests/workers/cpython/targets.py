"""Finds interpreters, and runs `scenes.py` in them."""

import json
import os
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import rayflame_workers

SCENES = Path(__file__).with_name("scenes.py")
MINORS = range(10, 15)


@cache
def interpreters():
    """A label for each working interpreter -> its path. A version that is missing has None."""
    named = os.environ.get("RAYFLAME_TEST_PYTHONS", "").split(os.pathsep)
    candidates = [sys.executable, *named, *(shutil.which(f"python3.{minor}") for minor in MINORS)]
    describe = "import os, sys; print(sys.version.split()[0], os.path.realpath(sys.executable))"
    found, binaries = {}, set()
    for path in filter(None, candidates):
        answer = subprocess.run([path, "-c", describe], capture_output=True, text=True, check=path in named)
        version, _, binary = answer.stdout.partition(" ")
        if binary and binary not in binaries:
            binaries.add(binary)
            found[version if version not in found else f"{version}-{len(found)}"] = path
    minors = {int(label.split(".")[1]) for label in found}
    return found | {f"3.{minor}": None for minor in MINORS if minor not in minors}


def run_with_reader(python, program, *arguments, prefix=()):
    """The output of a program that can import the reader."""
    environment = os.environ | {"PYTHONPATH": str(Path(rayflame_workers.__file__).parents[1])}
    command = [*prefix, python, "-B", "-c", program, *map(str, arguments)]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


class Target:
    def __init__(self, command, **options):
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )
        self.pid = self.process.pid

    def report(self):
        return json.loads(self.process.stdout.readline())

    def proceed(self):
        print(file=self.process.stdin, flush=True)


def frames_of(stack):
    """In the form in which a scene reports its own."""
    return [[*code, line] for code, line in stack.frames]


def names_of(stack):
    return [code.name.rpartition(".")[2] for code, _ in stack.frames]


def by_name(reader):
    return {thread.name: thread for thread in reader.threads}


def main_thread(reader):
    return next(thread for thread in reader.threads if thread.is_main)


def read_until(reader, condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        reader.read()
        if condition():
            return
        assert time.monotonic() < deadline, [
            (t.name, t.state, t.tag, names_of(t.stack)[-12:]) for t in reader.threads
        ]
        time.sleep(0.0002)


def samples_while_running(reader, count):
    """Yields the main thread after each of `count` reads before which it has had a core."""
    reader.read()
    thread = main_thread(reader)
    for _ in range(count // 10):
        read_until(reader, lambda cpu_ns=thread.cpu_ns: thread.cpu_ns > cpu_ns)
        for _ in range(10):
            time.sleep(0.0001)
            reader.read()
            yield thread
