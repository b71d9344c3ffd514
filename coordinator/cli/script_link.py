"""In the script's process: adds the hook to `ray.init`, and tells the recorder when to begin and end.

The name `coordinator` is the script's own to use, so this file imports nothing of that package. Whatever
goes wrong here costs the recording, never the script.
"""

from __future__ import annotations

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import ray

from rayflame_workers import launcher
from rayflame_workers.ray_private import own_job, session

_PATIENCE_SECONDS = 180.0


class ScriptLink:
    def __init__(self, options: dict[str, Any], hook_env: Any) -> None:
        self._options = options
        self._hook_env = hook_env
        self._pid = os.getpid()
        self._line: socket.socket | None = None  # the recorder ends when this does, however that comes about
        os.register_at_fork(after_in_child=self._hang_up)

    def init(self, ray_init: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if ray.is_initialized() or os.getpid() != self._pid:
            return ray_init(*arguments, **options)
        address = arguments[0] if arguments else options.get("address")
        if "://" in str(os.environ.get("RAY_ADDRESS") if address in (None, "auto") else address):
            _note(
                "the script runs unrecorded, since it reaches Ray from outside the cluster. "
                "Run it on a node, or with `ray job submit -- rayflame run ...`."
            )
            return ray_init(*arguments, **options)
        with self._or_unrecorded():
            self._start_recorder()  # it gets ready while Ray does
            options = options | {"runtime_env": self._with_hook(options)}
        try:
            context = ray_init(*arguments, **options)
        except BaseException:
            self._hang_up()
            raise
        with self._or_unrecorded():
            self._begin()
        return context

    def shutdown(self, ray_shutdown: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._finish()
        return ray_shutdown(*arguments, **options)

    @contextmanager
    def _or_unrecorded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._hang_up()
            _note(f"the script runs unrecorded. {error!r}")

    def _with_hook(self, options: dict[str, Any]) -> Any:
        base = options.get("runtime_env") or getattr(options.get("job_config"), "runtime_env", None)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            env = self._hook_env.runtime_env(base)
        for warning in caught:
            _note(str(warning.message))
        return env or None

    def _start_recorder(self) -> None:
        self._line, theirs = socket.socketpair()
        command = launcher.command("coordinator.cli.script_recorder:main")
        with theirs:
            # The shell leaves at once, so the recorder is not the script's child or in its group.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *command, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )

    def _begin(self) -> None:
        if not (line := self._line):
            return
        self._hook_env.open_driver(always=True)
        context = ray.get_runtime_context()
        order = self._options | {
            "gcs_address": context.gcs_address,
            "node_ip": ray.util.get_node_ip_address(),
            "job_id": context.get_job_id(),
            "owns_cluster": session.started_the_cluster(),
            "packages": own_job.callers_packages(),
        }
        self._options = self._options | {"path": None}  # a script that connects again gets a second file
        line.settimeout(_PATIENCE_SECONDS)
        line.sendall(json.dumps(order).encode() + b"\n")
        if not line.recv(1):  # the recorder has said why
            self._hang_up()
            return
        atexit.register(self._finish)  # after Ray's own, so that it runs before it
        # Ray itself turns SIGTERM into an exit.
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
            signal.signal(signal.SIGHUP, self._finish_and_die)

    def _finish(self) -> None:
        """Returns once the profile is saved."""
        if line := self._line:
            with suppress(OSError):
                line.shutdown(socket.SHUT_WR)
                line.recv(1)
            self._hang_up()

    def _finish_and_die(self, number: int, _: object) -> None:
        self._finish()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    def _hang_up(self) -> None:
        line, self._line = self._line, None
        if line:
            line.close()


def _note(text: str) -> None:
    with suppress(OSError, ValueError):
        print(f"rayflame: {text}", file=sys.stderr)
