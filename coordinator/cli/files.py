"""Saved profiles: opening one by its file or its id, and `rayflame export`."""

from __future__ import annotations

import os

import click

from coordinator.cli import output
from coordinator.cli.connection import address_option, open_connection
from coordinator.profile.select import VIEWS
from coordinator.report.exports import find_format
from coordinator.report.profile import Profile, load
from coordinator.request import parsing

start_option = click.option(
    "--from", "start", metavar="TIME", help="Keep only what lies after this time of the window."
)
end_option = click.option(
    "--to", "end", metavar="TIME", help="Keep only what lies before this time of the window."
)


@click.command()
@click.argument("source")
@click.option("--output", "-o", "path", metavar="FILE", help="By default, standard output.")
@output.format_option
@start_option
@end_option
@click.option(
    "--view", "view_name", metavar="VIEW", default="full", help=f"{', '.join(VIEWS)}.  [default: full]"
)
@address_option
def export(
    source: str,
    path: str | None,
    format_name: str | None,
    start: str | None,
    end: str | None,
    view_name: str,
    address: str,
) -> None:
    """Write a profile in another format. SOURCE is a file, or an id from `rayflame list --profiles`.

    \b
    Examples:
      rayflame export train.rayflame -o train.speedscope.json
      rayflame export train.rayflame -f folded | flamegraph.pl > train.svg
      rayflame export train.rayflame --from 10m --to 12m -o slow-part.html
      rayflame export train.rayflame --view critical -o elapsed.folded
    """
    to_file = path not in (None, "-")
    if not (to_file or format_name):
        raise ValueError("Give --output or --format.")
    chosen = output.check_output(path, format_name) if path and to_file else find_format(format_name)
    render = chosen.in_view(view_name)
    profile = cut(open_profile(source, address), start, end)
    if path and to_file:
        profile.save(path, chosen.name, view=view_name)
        output.note(f"Saved {path}")
    else:
        click.echo(render(profile), nl=False)


def open_profile(source: str, address: str) -> Profile:
    if parsing.is_id_prefix(source.strip()) and not os.path.exists(source):
        return open_connection(address).fetch(source.strip().lower())
    return load(source)


def cut(profile: Profile, start: str | None, end: str | None) -> Profile:
    if not (start or end):
        return profile
    first = parsing.parse_seconds("--from", start, may_be_zero=True) if start else 0.0
    return profile.between(
        first, parsing.parse_seconds("--to", end) if end else max(profile.seconds, first + 1)
    )
