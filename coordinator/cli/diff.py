"""`rayflame diff`: prints what report/comparison.py makes of two saved profiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import click

from coordinator.cli import files, output
from coordinator.cli.connection import address_option
from coordinator.profile import compare
from coordinator.profile.atomic import write_atomically
from coordinator.profile.flame import HTTP_DEPTH, flame_nodes, nest
from coordinator.profile.select import VIEWS, find_vertex, parse_view
from coordinator.profile.wording import duration, size
from coordinator.report.comparison import Comparison, Cost, VertexChange, compare_runs, rate
from coordinator.report.exports import html
from coordinator.report.function_changes import FunctionChange

_MOST_ROWS = 10
_SMALLEST_CHANGE = 0.0005  # of a side's time


@click.command()
@click.argument("before")
@click.argument("after")
@click.option("--vertex", metavar="NAME", help="Compare one vertex.")
@click.option(
    "--view", "view_name", metavar="VIEW", default="full", help=f"{', '.join(VIEWS)}.  [default: full]"
)
@click.option("--output", "-o", "path", metavar="FILE.html", help="Write the differential graph as a page.")
@address_option
@output.json_option
def diff(
    before: str, after: str, vertex: str | None, view_name: str, path: str | None, address: str, as_json: bool
) -> None:
    """Say whether a change helped: elapsed time or throughput, vertices, findings and functions.

    BEFORE and AFTER are files, or ids from `rayflame list --profiles`.

    \b
    Example:
      rayflame diff before.rayflame after.rayflame -o diff.html
    """
    if path and output.check_output(path, None).name != "html":
        raise ValueError("--output must be an .html file. For the tree itself, use --json.")
    baseline, profile = files.open_profile(before, address), files.open_profile(after, address)
    comparison = compare_runs(baseline, profile, vertex, view_name)
    if as_json:
        tree = nest(flame_nodes(compare.diff(profile, baseline, vertex, view_name), depth=HTTP_DEPTH))
        plain = _as_json(comparison)
        if "bytes" in tree:
            plain["own_functions"] = []  # their figures are seconds
        output.print_json(tree | {"comparison": plain})
    else:
        output.print_sentences([comparison.answer, *comparison.caveats])
        _print_vertices(comparison)
        _print_findings(comparison)
        (_print_growth if parse_view(view_name) == "memory" else _print_functions)(comparison)
    if path:
        chosen = find_vertex(profile, vertex) if vertex else None
        key = next((key for key, each in profile.vertices.items() if each is chosen), "")
        shown = {"vertex": key, "view": parse_view(view_name)}
        write_atomically(Path(path).expanduser(), html.render(profile, baseline, urlencode(shown)))
        output.note(f"Saved {path}")


def _as_json(comparison: Comparison) -> dict[str, Any]:
    def side(cost: Cost | None) -> dict[str, Any] | None:
        if cost is None:
            return None
        return {
            "seconds": cost.seconds,
            "calls": cost.calls.finished,
            "calls_estimated": cost.calls.is_estimate,
            "seconds_per_call": cost.calls.mean_seconds,
        }

    return {
        "basis": comparison.basis,
        "answer": comparison.answer,
        "caveats": comparison.caveats,
        "baseline_window": comparison.windows[0],
        "window": comparison.windows[1],
        "vertices": {
            name: {"before": side(old), "after": side(new)} for name, old, new in comparison.vertices
        },
        "findings": {key: list(map(vars, getattr(comparison, key))) for key in ("gone", "new", "remaining")},
        "own_functions": [each._asdict() for each in comparison.own_functions],
    }


def _print_vertices(comparison: Comparison) -> None:
    """Two fixed windows may differ in length, so their sums are given per second."""
    is_whole = comparison.basis == "elapsed"

    def time(cost: Cost, window: float) -> str:
        return duration(cost.seconds) if is_whole else rate(cost.seconds / window)

    def calls(cost: Cost, window: float) -> str:
        if (finished := cost.calls.finished) is None:
            return "?"
        return "~" * cost.calls.is_estimate + (f"{finished:,.0f}" if is_whole else rate(finished / window))

    def per_call(cost: Cost, _: float) -> str:
        return "?" if cost.calls.mean_seconds is None else duration(cost.calls.mean_seconds)

    def cell(change: VertexChange, figure: Callable[[Cost, float], str]) -> str:
        sides = zip((change.before, change.after), comparison.windows, strict=True)
        texts = [figure(cost, window) if cost else "none" for cost, window in sides]
        return " -> ".join(texts) if set(texts) - {"?", "none"} else ""

    headings = ("TIME", "CALLS") if is_whole else ("THREADS AT WORK", "CALLS PER SECOND")
    rows = [[each.name, *(cell(each, f) for f in (time, calls, per_call))] for each in comparison.vertices]
    _print_some(("VERTEX", *headings, "PER CALL"), rows)


def _print_findings(comparison: Comparison) -> None:
    for heading, findings in (
        ("Findings that went", comparison.gone),
        ("Findings that came", comparison.new),
        ("Findings that stayed", comparison.remaining),
    ):
        if findings:
            output.print_sentences(["", heading, *(f"  {each}" for each in findings)])


def _print_functions(comparison: Comparison) -> None:
    def shares(each: FunctionChange) -> list[str]:
        points = f"{100 * (each.share - each.baseline_share):+.1f} points"
        return [points, f"{each.baseline_share:.1%}", f"{each.share:.1%}"]

    def has_moved(each: FunctionChange) -> bool:
        return abs(each.share - each.baseline_share) >= _SMALLEST_CHANGE

    if comparison.basis == "elapsed":
        # All may get faster alike, and then no share moves.
        rows = [
            [f"{duration(each.baseline_seconds)} -> {duration(each.seconds)}", *shares(each), each.name]
            for each in comparison.own_functions
            if abs(each.seconds - each.baseline_seconds) >= _SMALLEST_CHANGE * comparison.windows[0]
        ]
        _print_some(("TIME", "CHANGE", "BEFORE", "AFTER", "YOUR FUNCTION (WITH LIBRARY CALLS)"), rows)
    else:
        rows = [[*shares(each), each.name] for each in filter(has_moved, comparison.own_functions)]
        _print_some(("CHANGE", "BEFORE", "AFTER", "YOUR FUNCTION (WITH LIBRARY CALLS)"), rows)
    if rows := [[*shares(each), each.name] for each in filter(has_moved, comparison.functions)]:
        _print_some(("CHANGE", "BEFORE", "AFTER", "FUNCTION (OWN TIME)"), rows)
    else:
        click.echo("\nNo function's share of the time has changed.")


def _print_growth(comparison: Comparison) -> None:
    changes = sorted(comparison.own_functions, key=lambda each: -abs(each.seconds - each.baseline_seconds))
    # This view's microseconds are bytes.
    rows = [[size(each.baseline_seconds * 1e6), size(each.seconds * 1e6), each.name] for each in changes]
    _print_some(("GREW BEFORE", "AFTER", "YOUR FUNCTION (WITH LIBRARY CALLS)"), rows)


def _print_some(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        click.echo()
        output.print_table(headings, rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        click.echo(f"and {len(rows) - _MOST_ROWS:,} more")
