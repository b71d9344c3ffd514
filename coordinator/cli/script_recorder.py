"""The process that records a script's job for `rayflame run`, and saves it however the script ends.

A cluster that the script started dies with it, in the same instant. So the recorder keeps fetching the
profile as it stands, and the latest copy takes the place of a profile that it can no longer get.
"""

from __future__ import annotations

import json
import os
import select
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click
import ray

from coordinator.cli.connection import answers
from coordinator.cli.output import terminal_width
from coordinator.client.hook_env import open_driver
from coordinator.client.service import Service, connect, decode
from coordinator.head.history.folder import History, default_folder
from coordinator.profile import file_format
from coordinator.profile.wording import harmless
from coordinator.remote.calls import CoordinatorCalls
from coordinator.report import queries
from coordinator.report.exports import find_format
from coordinator.report.profile import Profile
from coordinator.report.summary import summarise
from coordinator.request.errors import ProfilerError
from coordinator.request.messages import ProfileCluster
from rayflame_workers.protocol import Problem
from rayflame_workers.ray_private import own_job

_FIRST_REPORT_SECONDS = 5.0
_SLOWEST_REPORT_SECONDS = 60.0
_COPY_SECONDS = 1.0
_COPY_SHARE = 0.02  # of the time, which a large profile keeps to by being copied less often
_WATCH_SECONDS = 1.0


@dataclass(frozen=True)
class Order:
    path: str | None
    stem: str
    folder: str  # the script's
    format: str
    interval: float
    gcs_address: str
    node_ip: str
    job_id: str
    owns_cluster: bool
    packages: dict[str, Any]


class Recorder:
    def __init__(self, order: Order, line: socket.socket) -> None:
        self.profile: Profile | None = None  # the best so far
        self.failure = "The cluster ended."
        self.has_begun = False
        self._order = order
        self._line = line

    def record(self) -> None:
        try:
            open_driver(always=True)
            service = connect(self._order.packages)
            request = ProfileCluster(1, self._order.interval, job_id=self._order.job_id)
            profile_id = service._ask(CoordinatorCalls.begin_recording, request)
            with suppress(ProfilerError):  # the page may have lost its port
                _say(f"rayflame: recording. Watch it at {service._link(profile_id)}")
            self.has_begun = True
            with suppress(OSError):
                self._line.sendall(b"!")
            self._follow(service, profile_id)
            service._ask(CoordinatorCalls.end, profile_id)
            self.profile = service._result(profile_id)
        except Exception as error:
            self.failure = str(error) if isinstance(error, ProfilerError) else repr(error)

    def _follow(self, service: Service, profile_id: str) -> None:
        """Until the script or the round ends. It reports in whole lines, and ever more rarely."""
        pause, report_at = _COPY_SECONDS, _FIRST_REPORT_SECONDS
        while not select.select([self._line], [], [], pause)[0]:
            began = time.monotonic()
            with suppress(ProfilerError):  # an overloaded head may answer the next time
                status = service._ask(CoordinatorCalls.status, profile_id)
                if status["state"] != "sampling":
                    return
                self._copy(service, profile_id)
                if status["seconds"] >= report_at:
                    _say(f"rayflame: {status['seconds']:.0f} s, {status['samples']:,} samples")
                    report_at = status["seconds"] + min(2 * report_at, _SLOWEST_REPORT_SECONDS)
            pause = min(max(_COPY_SECONDS, (time.monotonic() - began) / _COPY_SHARE), _SLOWEST_REPORT_SECONDS)

    def _copy(self, service: Service, profile_id: str) -> None:
        query = partial(queries.export, format="rayflame")
        profile = decode(service._ask(CoordinatorCalls.query, profile_id, query))
        message = (
            f"The coordinator or the cluster ended before the recording did. This is the last copy, made "
            f"{profile.seconds:.0f} s in, so later samples and the attempts' outcomes are missing."
        )
        profile.problems.append(Problem("recording_cut", message))
        self.profile = profile
        if self._order.owns_cluster:  # then the history is on this machine, and nobody else would write it
            settings = service._settings
            folder = Path(settings.history) if settings.history else default_folder()
            with suppress(OSError):
                history = History(folder, settings.history_mb * 2**20, settings.history_days * 86400)
                history.store(profile.id, file_format.encode(profile))


def main() -> None:
    line = socket.socket(fileno=int(sys.argv[1]))
    if text := line.makefile().readline():
        try:
            _serve(Order(**json.loads(text)), line)
        except Exception as error:
            _say(f"rayflame: the script runs unrecorded. {error!r}")
    os._exit(0)  # Ray's own exit would wait for a cluster that may be gone


def _serve(order: Order, line: socket.socket) -> None:
    own_job.join(order.gcs_address, order.node_ip)
    recorder = Recorder(order, line)
    # A call to a dead cluster takes a minute to fail, so this thread makes none.
    thread = threading.Thread(target=recorder.record, daemon=True)
    thread.start()
    while thread.is_alive() and answers(order.gcs_address):
        thread.join(_WATCH_SECONDS)
    if recorder.profile:
        _save(recorder.profile, order)
    elif recorder.has_begun:
        _say(f"rayflame: nothing was recorded. {recorder.failure}")
    else:
        _say(f"rayflame: the script runs unrecorded. {recorder.failure}")
    if not thread.is_alive():
        ray.shutdown()


def _save(profile: Profile, order: Order) -> None:
    path = order.path or f"{order.stem}.{profile.id[:8]}{find_format(order.format).extension}"
    try:
        profile.save(path, order.format)
    except (ProfilerError, OSError) as error:
        outcome = f"the profile was not saved ({error}). Try `rayflame export {profile.id} -o FILE`."
    else:
        outcome = f"saved {Path(path).name if Path(path).parent == Path(order.stem).parent else path}"
        outcome += ". Open it with `rayflame view`." if order.format == "rayflame" else ""
    summary = summarise(profile, profile.findings, terminal_width(stderr=True), folders=[Path(order.folder)])
    _say(f"\n{summary}\n\nrayflame: {harmless(outcome)}")


def _say(text: str) -> None:
    with suppress(OSError):  # the terminal may have hung up
        click.echo(text, err=True)
