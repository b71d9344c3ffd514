"""The commands of the watch: watch and incidents."""

from __future__ import annotations

import time
from datetime import datetime

import click

from coordinator.cli import output
from coordinator.cli.connection import Fields, address_option, open_connection
from coordinator.profile.wording import duration
from coordinator.request import parsing
from coordinator.request.errors import TargetNotFound
from coordinator.request.watching import WatchRequest
from rayflame_workers.ray_private import own_job


@click.command()
@click.option("--interval", "-i", metavar="TIME", help="Between samples.  [default: 100ms]")
@click.option("--job", "job_id", metavar="ID", help="Only this job, by its id or its submission id.")
@click.option(
    "--notify",
    metavar="URL",
    envvar="RAYFLAME_NOTIFY",
    show_envvar=True,
    help="A webhook that is told of incidents. It stays set until another is given, or ''.",
)
@click.option("--off", is_flag=True, help="End the watch. What it has stored stays.")
@click.option("--status", is_flag=True, help="Only say whether it is on.")
@address_option
@output.json_option
def watch(
    interval: str | None,
    job_id: str | None,
    notify: str | None,
    off: bool,
    status: bool,
    address: str,
    as_json: bool,
) -> None:
    """Sample every job from now on, at a low rate, and notice incidents. Returns at once.

    \b
    Examples:
      rayflame watch
      RAYFLAME_NOTIFY=https://chat.example.com/hooks/KEY rayflame watch
      rayflame profile --since 10m
      rayflame watch --off
    """
    given = {"interval": interval, "job_id": job_id, "notify": notify}
    fields: Fields = {name: value for name, value in given.items() if value is not None}
    is_typed = (
        click.get_current_context().get_parameter_source("notify") is click.core.ParameterSource.COMMANDLINE
    )
    if off + status + bool(interval or job_id or is_typed) > 1:
        raise ValueError("--off and --status go with no other option of the watch.")
    if not (off or status):
        WatchRequest(**fields)  # refuses bad input before the slow connection
    if is_typed:
        own_job.hide_command_line("rayflame watch")
    connection = open_connection(address)
    state = connection.unwatch() if off else connection.watch_status() if status else connection.watch(fields)
    if as_json:
        output.print_json(state)
    else:
        output.print_sentences(_status_lines(state))


def _status_lines(state: Fields) -> list[str]:
    lines = ["The watch is off."]
    if state["watching"]:
        what = f"job {state['job_id']}" if state["job_id"] else "every job"
        told = (
            "Incidents go to the webhook." if state["notifies"] else "`rayflame incidents` lists incidents."
        )
        lines = [
            f"Watching {what} every {duration(state['interval'])}, since {_local(state['since'])}. {told}"
        ]
    if state["oldest"]:
        size = f"{state['stored_bytes'] / 1e6:,.1f} MB"
        lines.append(
            f"The store has {size}, back to {_local(state['oldest'])}: try `rayflame profile --since 10m`."
        )
    return lines + [f"  {each['cause']}: {each['message']}" for each in state["problems"]]


@click.command()
@click.argument("incident_id", required=False, metavar="[ID]")
@click.option("--since", metavar="TIME", help="Only those that were open after this, such as 2h.")
@click.option("--output", "-o", "path", metavar="FILE", help="With an ID, save its profile too.")
@output.format_option
@address_option
@output.json_option
def incidents(
    incident_id: str | None,
    since: str | None,
    path: str | None,
    format_name: str | None,
    address: str,
    as_json: bool,
) -> None:
    """List what the watch has noticed, newest first. With an ID or its beginning, show that one's profile.

    \b
    Examples:
      rayflame incidents --since 1d
      rayflame incidents 3f2a -o hang.html
    """
    prefix = incident_id and parsing.parse_id("ID", incident_id, 16)
    if (path and not prefix) or (format_name and not path):
        raise ValueError("--format needs --output, and --output needs an ID.")
    if path:
        output.check_output(path, format_name)
    fields = range_fields(since, None) if since else {}
    connection = open_connection(address)
    found = connection.incidents(fields)
    if prefix:
        profile = connection.fetch(_pick(found, prefix)["profile_id"])
        output.deliver(profile, connection.link(profile), path, format_name, as_json)
    elif as_json:
        output.print_json({"incidents": found})
    elif not found:
        hint = (
            ""
            if connection.watch_status()["watching"]
            else " The watch is off: `rayflame watch` turns it on."
        )
        click.echo(f"No incidents.{hint}")
    else:
        output.print_sentences([line for each in found for line in (_heading(each), f"  {each['message']}")])


def range_fields(since: str, until: str | None) -> Fields:
    """A time without an offset is read here, in the user's time zone, and an age by the head's clock."""
    moments = {
        name: parsing.parse_moment(name, text) for name, text in (("since", since), ("until", until)) if text
    }
    return {name: repr(moment) if moment > 0 else f"{abs(moment):f}s" for name, moment in moments.items()}


def _pick(found: list[Fields], prefix: str) -> Fields:
    matches = [each for each in found if each["id"].startswith(prefix)]
    if len(matches) > 1:
        raise ValueError(f"ID {prefix} is the beginning of {len(matches)} ids.")
    if not matches:
        raise TargetNotFound(f"There is no incident {prefix}. `rayflame incidents` lists them.")
    return matches[0]


def _heading(incident: Fields) -> str:
    lasted = duration(max((incident["ended"] or time.time()) - incident["started"], 0.0))
    state = f"over after {lasted}" if incident["ended"] else f"OPEN for {lasted}"
    what = f"{incident['kind']} in job {incident['job_id']}"
    return f"{incident['id']}  {_local(incident['started'])}  {what}, {state}"


def _local(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%F %T}"
