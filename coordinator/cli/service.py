"""The commands that manage the service: serve, stop and doctor."""

from __future__ import annotations

from typing import Any

import click

from coordinator.cli import output
from coordinator.cli.connection import address_option, join_cluster, open_connection, sudo_option
from coordinator.client import service
from coordinator.profile.wording import harmless


@click.command()
@click.option("--host", help="Where to listen on the head node.  [default: 127.0.0.1]")
@click.option("--port", metavar="PORT", help="0 picks a free one.  [default: 8266]")
@click.option(
    "--history", metavar="FOLDER", help="Where profiles are kept.  [default: ~/.local/state/rayflame]"
)
@click.option("--history-mb", metavar="MB", help="The history's size cap.  [default: 1024]")
@click.option("--history-days", metavar="DAYS", help="The history's age cap.  [default: 30]")
@click.option("--allow-get", is_flag=True, default=None, help="Without a token, let a GET start sampling.")
@click.option("--allow-insecure", is_flag=True, default=None, help="Without a token, listen beyond loopback.")
@click.option(
    "--allow-host",
    "allow_hosts",
    metavar="NAME",
    multiple=True,
    help="Also answer to this name, such as a proxy's or a service's. May be repeated.",
)
@address_option
@output.json_option
def serve(address: str, as_json: bool, allow_hosts: tuple[str, ...], **settings: Any) -> None:
    """Start the coordinator and its page on the cluster, and return.

    \b
    Examples:
      rayflame serve
      ray start --head --proxy-server-url=http://127.0.0.1:8266/dashboard && rayflame serve
    """
    join_cluster(address)
    running = service.start(**settings, allow_hosts=allow_hosts or None)
    if as_json:
        output.print_json({"url": running.url, "link": running.link()})
    else:
        click.echo(f"rayflame runs at {running.url} until `rayflame stop`.\nOpen {running.link()}")


@click.command()
@address_option
def stop(address: str) -> None:
    """End the coordinator. Saved profiles stay.

    \b
    Example:
      rayflame stop
    """
    join_cluster(address)
    service.stop()
    click.echo("rayflame is stopped.")


@click.command()
@sudo_option
@address_option
@output.json_option
def doctor(sudo: bool, address: str, as_json: bool) -> None:
    """Check that each node can be sampled, and say what to do if not. Exits with 1 if one cannot.

    \b
    Example:
      rayflame doctor
    """
    report = open_connection(address, sudo).doctor()
    if as_json:
        output.print_json(report)
    else:
        for node in report["nodes"]:
            verdict = "ok" if node["ok"] else "CANNOT BE SAMPLED IN FULL"
            reads = (
                "Executors read from outside: {outside}; inside: {inside}; not at all: {unreadable}".format(
                    **node
                )
            )
            click.echo(harmless(f"{node['node_id'][:8]} ({node['hostname']}): {verdict}. {reads}."))
            for advice in node["advice"]:
                click.echo(harmless(f"  {advice}"))
        if fix := report.get("fix"):
            click.echo("To open every job, run this on each node before `ray start`:")
            click.echo(harmless(f"  {fix}"))
    if not all(node["ok"] for node in report["nodes"]):
        raise click.exceptions.Exit(1)
