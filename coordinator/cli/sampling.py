"""The commands that look at a running cluster: list, profile and dump."""

from __future__ import annotations

import time
from collections.abc import Callable
from datetime import datetime
from typing import TypeVar

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

from coordinator.cli import output
from coordinator.cli.connection import Connection, Fields, address_option, open_connection, sudo_option
from coordinator.cli.watching import range_fields
from coordinator.profile.wording import harmless
from coordinator.report.profile import Profile
from coordinator.request import parsing
from coordinator.request.errors import ProfilerError, TargetNotFound
from coordinator.request.messages import DEFAULT_INTERVAL, ProfileExecutor, dump_request, request_from_fields
from coordinator.request.watching import parse_target

_POLL_SECONDS = 0.2
_T = TypeVar("_T")

_targets_argument = click.argument("targets", nargs=-1, metavar="[TARGET]...")
_job_option = click.option(
    "--job", "job_id", metavar="ID", help="Everything in one job, by its id or its submission id."
)
_native_option = click.option(
    "--native", is_flag=True, help="Add C, C++ and Cython frames. Pauses the target."
)


@click.command("list")
@click.option("--profiles", is_flag=True, help="List the earlier profiles instead.")
@address_option
@output.json_option
def list_targets(profiles: bool, address: str, as_json: bool) -> None:
    """List what runs now, by job and vertex.

    \b
    Examples:
      rayflame list
      rayflame list --profiles --address http://127.0.0.1:8266
    """
    connection = open_connection(address)
    found = {"profiles": connection.history()} if profiles else connection.targets()
    if as_json:
        output.print_json(found)
    elif profiles:
        rows = [
            (
                each["id"],
                f"{datetime.fromtimestamp(each['started']):%F %T}",
                each["state"],
                each["samples"],
                each.get("message") or each["title"],
            )
            for each in found["profiles"]
        ]
        output.print_table(("ID", "STARTED", "STATE", "SAMPLES", "OF"), rows)
    else:
        _print_targets(found)


def _print_targets(found: Fields) -> None:
    has_submissions = any(job.get("submission_id") for job in found["jobs"])
    rows = []
    for job in found["jobs"]:
        ids = [job["job_id"], *([job["submission_id"] or ""] if has_submissions else [])]
        for vertex in job["vertices"]:
            counts = [
                f"{vertex[key]}{'+' * vertex.get(f'{key}_is_cut', 0)}" for key in ("running", "pending")
            ]
            rows.append([*ids, vertex["name"], vertex["kind"], *counts, _first_id(vertex)])
        if job.get("submission_id") and not job["vertices"]:
            rows.append([*ids, "(driver)", "driver", 1, 0, ""])
    missing = found.get("missing", [])
    if rows:
        jobs = ["JOB", *["SUBMISSION"] * has_submissions]
        output.print_table([*jobs, "VERTEX", "KIND", "RUNNING", "PENDING", "FIRST SUBTASK"], rows)
    elif not missing:
        click.echo(f"Nothing runs now. Pending tasks: {found['pending']:,}.")
    if missing:
        click.echo(" ".join([f"Pending tasks in all: {found['pending']:,}.", *missing]))


def _first_id(vertex: Fields) -> str:
    return next((each["actor_id"] or each["task_id"] for each in vertex["subtasks"]), "")


@click.command()
@_targets_argument
@_job_option
@click.option("--duration", "-d", metavar="TIME", help="The window, such as 10s or 2m.  [default: 5s]")
@click.option("--max", "most", metavar="COUNT", help="Samples per thread, in place of --duration.")
@click.option(
    "--interval",
    "-i",
    metavar="TIME",
    help="Between samples.  [default: 50ms]",
)
@click.option(
    "--since", metavar="TIME", help="Look back at what the watch saw, from 10m (ago) or an ISO time."
)
@click.option("--until", metavar="TIME", help="With --since, the end of the range.  [default: now]")
@click.option("--cpu-budget", metavar="CORES", help="What each node's agent may use.  [default: 0.5]")
@_native_option
@sudo_option
@click.option("--output", "-o", "path", metavar="FILE", help="Save the profile too.")
@output.format_option
@output.sampler_option
@address_option
@output.json_option
def profile(
    targets: tuple[str, ...],
    job_id: str | None,
    duration: str | None,
    most: str | None,
    interval: str | None,
    since: str | None,
    until: str | None,
    cpu_budget: str | None,
    native: bool,
    sudo: bool,
    path: str | None,
    format_name: str | None,
    sampler: bool,
    address: str,
    as_json: bool,
) -> None:
    """Sample a vertex, tasks, an actor, a worker, a node or the whole cluster.

    TARGET is a vertex name, an id, the beginning of an id, or a pasted ObjectRef(...). Ctrl-C gives what
    was sampled so far.

    \b
    Examples:
      rayflame profile
      rayflame profile Trainer.step -d 30s -o step.html
      rayflame profile c8ef45cc -i 10ms --native
      rayflame profile --since 10m --until 5m --job 02000000
    """
    if duration and most:
        raise ValueError("Give --duration or --max, not both.")
    if format_name and not path:
        raise ValueError("--format needs --output.")
    if path:
        output.check_output(path, format_name)
    if since or until:
        if not since or duration or most or interval or cpu_budget or native or sudo:
            raise ValueError("--since and --until go with no option of sampling, and --until needs --since.")
        result, link = _look_back(range_fields(since, until), targets, job_id, address)
        output.deliver(result, link, path, format_name, as_json, sampler)
        return
    seconds = parsing.parse_seconds("interval", interval or DEFAULT_INTERVAL)
    count = most or max(round(min(parsing.parse_seconds("duration", duration or "5s") / seconds, 1e12)), 1)
    fields = _target_fields(targets, job_id) | {"max": count, "interval": seconds, "native": native}
    fields |= {"cpu_budget": cpu_budget} if cpu_budget else {}
    request_from_fields(fields)  # refuses bad input before the slow connection
    connection = open_connection(address, sudo)
    profile_id, interrupted = _follow(connection, fields)
    result = connection.fetch(profile_id)
    output.deliver(result, connection.link(result), path, format_name, as_json, sampler)
    if interrupted:
        raise KeyboardInterrupt


def _look_back(
    fields: Fields, targets: tuple[str, ...], job_id: str | None, address: str
) -> tuple[Profile, str]:
    _target_fields(targets, job_id)
    target = parse_target(list(targets) if len(targets) > 1 else targets[0] if targets else job_id)
    connection = open_connection(address)
    result = connection.fetch(connection.look_back(fields, target))
    return result, connection.link(result)


def _follow(connection: Connection, fields: Fields) -> tuple[str, bool]:
    """Shows a round's progress. Returns its id, and whether the user left it early."""
    console = Console(stderr=True)
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Finding the target", total=None)
        profile_id = _with_target(connection.begin, fields)
        try:
            while (status := connection.status(profile_id))["state"] == "sampling":
                text = f"{harmless(status['title'])}: {status['samples']:,} samples"
                total = status["window"] if status["seconds"] else None
                progress.update(
                    bar,
                    description=text if total else "Starting agents",
                    completed=status["seconds"],
                    total=total,
                )
                time.sleep(_POLL_SECONDS)
        except KeyboardInterrupt:
            connection.leave(profile_id)
            return profile_id, True
    if status["state"] == "failed":
        raise ProfilerError(status["message"])
    return profile_id, False


@click.command()
@_targets_argument
@_job_option
@_native_option
@sudo_option
@address_option
@output.json_option
def dump(
    targets: tuple[str, ...], job_id: str | None, native: bool, sudo: bool, address: str, as_json: bool
) -> None:
    """Show where every thread is right now, with equal stacks grouped.

    TARGET is as for `profile`.

    \b
    Examples:
      rayflame dump
      rayflame dump Trainer.step
      rayflame dump --job 02000000 --json
    """
    fields = _target_fields(targets, job_id) | {"native": native}
    request_from_fields(fields)
    snapshot = _with_target(open_connection(address, sudo).dump, fields)
    if as_json:
        output.print_json(snapshot)
    else:
        click.echo(snapshot["text"])


def _target_fields(targets: tuple[str, ...], job_id: str | None) -> Fields:
    if not targets:
        return {"job_id": job_id} if job_id else {}
    if job_id:
        raise ValueError("Give a TARGET or --job, not both. For one job's vertex, write NAME@JOB.")
    if len(targets) > 1:
        return {"task_id": list(targets)}
    return {"executor" if isinstance(dump_request(targets[0]), ProfileExecutor) else "task_id": targets[0]}


def _with_target(ask: Callable[[Fields], _T], fields: Fields) -> _T:
    """The beginning of an id does not tell a task from an executor, so both are tried."""
    try:
        return ask(fields)
    except TargetNotFound as not_a_task:
        typed = fields.get("task_id")
        if not (isinstance(typed, str) and parsing.is_id_prefix(typed.strip())):
            raise
        try:
            return ask({"executor" if name == "task_id" else name: value for name, value in fields.items()})
        except TargetNotFound:
            raise TargetNotFound(f"{not_a_task} No actor, worker or node begins so either.") from None
