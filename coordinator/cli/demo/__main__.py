from __future__ import annotations

import logging
import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

import coordinator
from coordinator.cli import output
from coordinator.cli.demo import beside, job
from coordinator.remote.settings import DEFAULT_PORT
from rayflame_workers.ray_private import auth, session


def free_port(wanted: int) -> int:
    for port in (wanted, 0):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as listener:
            return int(listener.getsockname()[1])
    raise coordinator.ProfilerError("No port is free on 127.0.0.1.")


def show(home: Path, seconds: float) -> None:
    print("Starting a local Ray cluster and a job of four shards...", flush=True)
    port = free_port(DEFAULT_PORT)
    hook: dict[str, Any] = {"proxy_server_url": f"http://127.0.0.1:{port}/dashboard"}
    if not session.has_dashboard_hook():
        hook = {}
        print(f"Flame graphs inside Ray's dashboard need Ray 2.55, and this is {ray.__version__}.")
    context = ray.init(
        "local",
        num_cpus=4,
        object_store_memory=200 * 2**20,
        runtime_env=coordinator.runtime_env(),
        logging_level=logging.ERROR,
        **hook,
    )
    service = coordinator.start(port=port)
    refs = job.start(home)
    print("Sampling for 5 s...\n", flush=True)
    profile = coordinator.profile_task("shard")
    output.print_profile(profile, as_json=False)
    print(f"\nFlame graphs:    {service.link(profile)}")
    if context.dashboard_url:
        print(f"Ray's dashboard: http://{context.dashboard_url}/ (the first link logs you in to both)")
    if seconds:
        until = "Ctrl-C" if seconds == float("inf") else f"Ctrl-C, or for {seconds:g} s"
        addresses = (context["gcs_address"], context.dashboard_url)
        ports = [port, *(int(each.rpartition(":")[2]) for each in addresses if each)]
        with beside.announced(home, ports, auth.own_token()):
            print("In another terminal, try `rayflame list`. `rayflame serve` prints a new link.")
            print(f"The job and the page stay up until {until}.", flush=True)
            threading.Event().wait(min(seconds, threading.TIMEOUT_MAX))
    del refs


def main() -> None:
    home = Path(sys.argv[1])
    try:
        show(home, float(sys.argv[2]))
    except KeyboardInterrupt:
        pass
    except coordinator.ProfilerError as error:
        sys.exit(f"Error: {error}")
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        ray.shutdown()
        os.chdir(home.parent)
        shutil.rmtree(home, ignore_errors=True)


main()
