"""`rayflame view`: a saved profile's summary, or a part of it in detail."""

from __future__ import annotations

import os
import tempfile
import webbrowser
from pathlib import Path

import click

from coordinator.cli import files, output
from coordinator.cli.connection import address_option
from coordinator.profile.select import VIEWS, parse_view
from coordinator.report.closeup import Closeup, function_rows, locate_subtask, tree_lines
from coordinator.report.exports import html
from coordinator.report.profile import Profile
from coordinator.report.summary import problem_lines
from coordinator.request.parsing import parse_share

_TEXT_SHARE = 0.02


@click.command()
@click.argument("source")
@click.option("--vertex", metavar="NAME", help="The tree of one vertex.")
@click.option("--subtask", metavar="WHICH", help="The tree of one subtask, by its index, label or id.")
@click.option("--view", "view_name", metavar="VIEW", help=f"{', '.join(VIEWS)}.  [default: full]")
@files.start_option
@files.end_option
@click.option("--tree", is_flag=True, help="Print the call tree in place of the summary.")
@click.option("--functions", is_flag=True, help="Print the functions with the most time of their own.")
@click.option("--callers", metavar="FUNCTION", help="Print who calls a function.")
@click.option("--min-share", metavar="SHARE", help="Fold what has less of the time.  [default: 2%]")
@output.sampler_option
@click.option("--no-browser", is_flag=True, help="Print the summary only.")
@address_option
@output.json_option
def view(
    source: str,
    vertex: str | None,
    subtask: str | None,
    view_name: str | None,
    start: str | None,
    end: str | None,
    tree: bool,
    functions: bool,
    callers: str | None,
    min_share: str | None,
    sampler: bool,
    no_browser: bool,
    address: str,
    as_json: bool,
) -> None:
    """Print a profile's summary and open it in the browser, or print one part of it.

    SOURCE is a file, or an id from `rayflame list --profiles`. An option that picks a part opens no browser.

    \b
    Examples:
      rayflame view train.rayflame
      rayflame view train.rayflame --view critical
      rayflame view train.rayflame --vertex Trainer.step --subtask 2 --from 10s --to 20s
      rayflame view train.rayflame --functions --view on_cpu
      rayflame view e8cb7a33 --callers decode
    """
    if tree + functions + bool(callers) > 1:
        raise ValueError("Give only one of --tree, --functions and --callers.")
    is_closeup = any((vertex, subtask, view_name, tree, functions, callers, min_share))
    if sampler and is_closeup:
        raise ValueError("--sampler adds to the summary, so it does not go with a tree or with functions.")
    shown = parse_view(view_name or "full")
    least = parse_share("--min-share", min_share) if min_share else 0.0 if as_json else _TEXT_SHARE
    profile = files.cut(files.open_profile(source, address), start, end)
    if not is_closeup:
        output.print_profile(profile, as_json, sampler, [Path(source).expanduser().parent])
        if not (no_browser or as_json or start or end or sampler):
            _open_page(profile)
        return
    key, index = locate_subtask(profile, vertex, subtask) if subtask else (vertex, None)
    part = Closeup(profile, key, index, shown)
    if functions:
        _print_functions(part, least, as_json)
    else:
        _print_tree(part, callers, least, as_json)
    if not as_json and profile.problems:
        click.echo()
        output.print_sentences(problem_lines(profile.problems))


def _print_functions(part: Closeup, least: float, as_json: bool) -> None:
    if as_json:
        output.print_json({"functions": [each._asdict() for each in part.functions()]})
    elif _print_heading(part):
        own = "OWN GROWTH" if part.view == "memory" else "OWN TIME"
        output.print_table((own, "WITH CALLEES", "FUNCTION"), function_rows(part, least))


def _print_tree(part: Closeup, callers: str | None, least: float, as_json: bool) -> None:
    tree = part.callers(callers, least) if callers else part.tree(least)
    if as_json:
        output.print_json(tree)
    elif _print_heading(part):
        if callers:
            said = (
                "Below each function are its callers." if tree["children"] else f"None of it is in {callers}."
            )
            output.print_sentences([said])
        output.print_lines(tree_lines(tree, part))


def _print_heading(part: Closeup) -> bool:
    """Returns whether there is anything to put below it."""
    amount, nothing = part.amount, "no growth that stayed" if part.view == "memory" else "no samples"
    output.print_sentences([f"{part.title}: {part.worded(amount) if amount else nothing}"])
    return bool(amount)


def _open_page(profile: Profile) -> None:
    with tempfile.NamedTemporaryFile(prefix="rayflame-", suffix=".html", delete=False) as page:
        page.write(html.render(profile))
    address = Path(page.name).as_uri()
    output.note(f"Page: {address}")
    if os.isatty(1):
        webbrowser.open(address)
