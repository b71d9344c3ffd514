"""The commands that work on saved profiles, with no cluster: view, diff and export."""

from __future__ import annotations

import os
import tempfile
import webbrowser
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlencode

import click

from coordinator.cli import output
from coordinator.cli.connection import address_option, open_connection
from coordinator.profile import compare
from coordinator.profile.atomic import write_atomically
from coordinator.profile.flame import HTTP_DEPTH, Tree, flame_nodes, nest
from coordinator.profile.select import VIEWS, find_vertex, parse_view
from coordinator.report.exports import find_format, html
from coordinator.report.profile import Profile, load
from coordinator.request import parsing

_MOST_CHANGES = 20
_SMALLEST_CHANGE = 0.0005


@click.command()
@click.argument("file")
@click.option("--no-browser", is_flag=True, help="Print the summary only.")
@output.json_option
def view(file: str, no_browser: bool, as_json: bool) -> None:
    """Print a saved profile's summary, and open it in the browser.

    \b
    Example:
      rayflame view train.rayflame
    """
    profile = load(file)
    output.print_profile(profile, as_json)
    if no_browser or as_json:
        return
    with tempfile.NamedTemporaryFile(prefix="rayflame-", suffix=".html", delete=False) as page:
        page.write(html.render(profile))
    address = Path(page.name).as_uri()
    output.note(f"Page: {address}")
    if os.isatty(1):
        webbrowser.open(address)


@click.command()
@click.argument("before")
@click.argument("after")
@click.option("--vertex", metavar="NAME", help="Compare one vertex.")
@click.option(
    "--view", "view_name", metavar="VIEW", default="full", help=f"{', '.join(VIEWS)}.  [default: full]"
)
@click.option("--output", "-o", "path", metavar="FILE.html", help="Write the differential graph as a page.")
@output.json_option
def diff(
    before: str, after: str, vertex: str | None, view_name: str, path: str | None, as_json: bool
) -> None:
    """Show which functions take a larger or smaller share of the time AFTER than BEFORE.

    \b
    Example:
      rayflame diff before.rayflame after.rayflame -o diff.html
    """
    if path and output.check_output(path, None).name != "html":
        raise ValueError("--output must be an .html file. For the tree itself, use --json.")
    baseline, profile = load(before), load(after)
    tree = nest(
        flame_nodes(compare.diff(profile, baseline, vertex, view_name), depth=HTTP_DEPTH if as_json else None)
    )
    if as_json:
        output.print_json(tree)
    elif changes := _changes(tree):
        output.print_table(("CHANGE", "BEFORE", "AFTER", "FUNCTION (OWN TIME)"), changes)
    else:
        click.echo("No function's share of the time has changed.")
    if path:
        chosen = find_vertex(profile, vertex) if vertex else None
        key = next((key for key, each in profile.vertices.items() if each is chosen), "")
        shown = {"vertex": key, "view": parse_view(view_name)}
        write_atomically(Path(path).expanduser(), html.render(profile, baseline, urlencode(shown)))
        output.note(f"Saved {path}")


def _changes(tree: Tree) -> list[tuple[str, str, str, str]]:
    before: dict[str, float] = defaultdict(float)
    after: dict[str, float] = defaultdict(float)
    todo = list(tree["children"])
    while todo:
        node = todo.pop()
        for own, key in ((before, "baseline_share"), (after, "share")):
            own[node["name"]] += max(node[key] - sum(child[key] for child in node["children"]), 0.0)
        todo += node["children"]
    names = sorted(after, key=lambda name: (-abs(after[name] - before[name]), name))[:_MOST_CHANGES]
    return [
        (
            f"{100 * (after[name] - before[name]):+.1f} points",
            f"{before[name]:.1%}",
            f"{after[name]:.1%}",
            name,
        )
        for name in names
        if abs(after[name] - before[name]) >= _SMALLEST_CHANGE
    ]


@click.command()
@click.argument("source")
@click.option("--output", "-o", "path", metavar="FILE", help="By default, standard output.")
@output.format_option
@click.option("--from", "start", metavar="TIME", help="Keep only what lies after this time of the window.")
@click.option("--to", "end", metavar="TIME", help="Keep only what lies before this time of the window.")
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
    profile = _open(source, address)
    if start or end:
        first = parsing.parse_seconds("--from", start, may_be_zero=True) if start else 0.0
        profile = profile.between(first, parsing.parse_seconds("--to", end) if end else profile.seconds)
    if path and to_file:
        profile.save(path, chosen.name, view=view_name)
        output.note(f"Saved {path}")
    else:
        click.echo(render(profile), nl=False)


def _open(source: str, address: str) -> Profile:
    if parsing.is_id_prefix(source.strip()) and not os.path.exists(source):
        return open_connection(address).fetch(source.strip().lower())
    return load(source)
