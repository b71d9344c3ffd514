"""Programs that reach a known state, say so, and wait to be told to go on."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

from rayflame_workers import hook

# The hook is loaded from its file alone, as in a worker that lacks our package.
PRELUDE = f"""\
import gc, os, runpy, sys, threading, time
load_hook = lambda: runpy.run_path({hook.__file__!r})["install"]
say = lambda *words: os.write(1, " ".join(map(str, words)).encode() + b"\\n")
"""


class Target:
    def __init__(self, path, source, python=sys.executable, flags=("-I", "-S")):
        self.path = path
        path.write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")
        self.process = subprocess.Popen(
            [python, *flags, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self.pid = self.process.pid

    def hear(self):
        return self.process.stdout.readline().decode().strip()

    def go_on(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()

    def line_of(self, text):
        lines = self.path.read_text(encoding="utf-8").splitlines()
        return next(number for number, line in enumerate(lines, 1) if text in line)

    def end(self):
        with self.process, suppress(ProcessLookupError):
            if self.process.returncode is None:
                os.killpg(self.pid, signal.SIGKILL)


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result
