"""How results reach the terminal. Results go to standard output, and everything else to standard error."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from coordinator.profile.file_format import summarize
from coordinator.profile.wording import harmless
from coordinator.report.exports import Format, choose_format
from coordinator.report.profile import Profile
from coordinator.report.queries import describe
from coordinator.report.summary import summarise, wrapped

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
sampler_option = click.option(
    "--sampler", is_flag=True, help="Add the sampler's own figures: its rate, its reads and its CPU."
)
format_option = click.option(
    "--format",
    "-f",
    "format_name",
    metavar="NAME",
    help="rayflame, html, folded, speedscope, pprof or chrome. By default the file's extension decides.",
)


def note(text: str) -> None:
    click.echo(harmless(text), err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(harmless(line))


def print_sentences(lines: Sequence[str]) -> None:
    print_lines(wrapped(lines, terminal_width()))


def terminal_width(stderr: bool = False) -> int | None:
    """None in a pipe, where a sentence stays on one line for `grep`."""
    console = Console(stderr=stderr)
    return console.width if console.file.isatty() else None


def print_profile(
    profile: Profile, as_json: bool, sampler: bool = False, folders: Sequence[Path] = ()
) -> None:
    """`folders` may hold the job's source."""
    if as_json:
        print_json(summarize(profile) | describe(profile))
    else:
        click.echo(summarise(profile, profile.findings, terminal_width(), sampler, folders))


def deliver(
    profile: Profile,
    link: str,
    path: str | None,
    format_name: str | None,
    as_json: bool,
    sampler: bool = False,
) -> None:
    print_profile(profile, as_json, sampler)
    note(f"Page: {link}")
    if path:
        profile.save(path, format_name)
        note(f"Saved {path}")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text(harmless(str(cell))) for cell in row))
    console = Console()
    console.width = console.width if console.is_terminal else 1000  # a pipe gets whole ids
    with console.capture() as capture:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in capture.get().splitlines()))


def check_output(path: str, format_name: str | None) -> Format:
    """Before the work, so that a mistake in the name does not cost its result."""
    target = Path(path).expanduser().absolute()
    if not target.parent.is_dir() or target.is_dir():
        raise ValueError(
            f"Cannot write {path}: "
            + ("it is a folder." if target.is_dir() else "its folder does not exist.")
        )
    return choose_format(target, format_name)
