"""Records a script's job from its `ray.init` to its `ray.shutdown` or its exit. It never fails the script."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import click
import ray

from coordinator.cli.output import note
from coordinator.client.api import record
from coordinator.client.hook_env import runtime_env
from coordinator.client.recording import Recording
from coordinator.report.exports import find_format
from coordinator.report.profile import Profile
from coordinator.request.errors import ProfilerError

_FIRST_REPORT_SECONDS = 5.0
_SLOWEST_REPORT_SECONDS = 60.0


class _Recorder:
    def __init__(self, path: str | None, stem: str, format: str, interval: float) -> None:
        self._path = path
        self._stem = stem
        self._format = find_format(format)
        self._interval = interval
        self._pid = os.getpid()
        self._recording: Recording | None = None
        self._ended = threading.Event()

    def init(self, ray_init: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        if ray.is_initialized() or os.getpid() != self._pid:
            return ray_init(*arguments, **options)
        # Ray refuses a second setup hook beside that of a submitted job.
        if "worker_process_setup_hook" not in os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", ""):
            inherited = getattr(options.get("job_config"), "runtime_env", None)
            options["runtime_env"] = runtime_env(options.get("runtime_env") or inherited)
        context = ray_init(*arguments, **options)
        try:
            self._recording = recording = record(self._interval).__enter__()
        except ProfilerError as error:
            note(f"rayflame: the script runs unrecorded. {error}")
            return context
        atexit.register(self._finish)  # after Ray's own, so that it runs before it
        self._ended = threading.Event()
        threading.Thread(target=_report, args=(recording, self._ended), name="rayflame", daemon=True).start()
        return context

    def shutdown(self, ray_shutdown: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        self._finish()
        return ray_shutdown(*arguments, **options)

    def _finish(self) -> None:
        recording, self._recording = self._recording, None
        if recording is None or os.getpid() != self._pid:
            return
        self._ended.set()
        try:
            recording.__exit__(None, None, None)
            click.echo(f"\n{recording.profile}\n", err=True)
            self._save(recording.profile)
        except (ProfilerError, OSError) as error:
            note(f"rayflame: the profile was not saved. {error}")

    def _save(self, profile: Profile) -> None:
        # A script that connects again gets a second file, under the default name.
        path, self._path = self._path or f"{self._stem}.{profile.id[:8]}{self._format.extension}", None
        profile.save(path, self._format.name)
        shown = Path(path).name if Path(path).parent == Path.cwd() else path
        note(
            f"rayflame: saved {shown}"
            + (". Open it with `rayflame view`." if self._format.name == "rayflame" else "")
        )


recorder = cache(_Recorder)


def _report(recording: Recording, ended: threading.Event) -> None:
    """Whole lines, ever more rarely: a bar would fight with the script's own output."""
    pause = _FIRST_REPORT_SECONDS
    with suppress(ProfilerError):
        note(f"rayflame: recording. Watch it at {recording._link()}")
        while not ended.wait(pause):
            status = recording._status()
            note(f"rayflame: {status['seconds']:.0f} s, {status['samples']:,} samples")
            pause = min(2 * pause, _SLOWEST_REPORT_SECONDS)
