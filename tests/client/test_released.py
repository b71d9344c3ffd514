"""Every released name, argument, flag and route is still there. `released.txt` only ever grows."""

import inspect
import json
from functools import reduce
from pathlib import Path

import click

import coordinator
from coordinator import cli

HERE = Path(__file__).parent
RELEASED = (HERE / "released.txt").read_text().splitlines()


def test_commands_keep_their_flags():
    group = next(each for each in vars(cli).values() if isinstance(each, click.Group))
    offered = {
        f"cli {name} {flag}"
        for name, command in group.commands.items()
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }
    assert {each for each in RELEASED if each.startswith("cli ")} - offered == set()


def test_routes_stay():
    paths = json.loads((HERE.parents[1] / "docs/openapi.json").read_text())["paths"]
    offered = {f"http {method} {path}" for path, methods in paths.items() for method in methods}
    assert {each for each in RELEASED if each.startswith("http ")} - offered == set()


def test_names_stay_and_new_arguments_come_last():
    for line in (each for each in RELEASED if not each.startswith(("cli ", "http "))):
        name, _, listed = line.rstrip(")").partition("(")
        *owners, last = name.split(".")
        owner = reduce(getattr, owners, coordinator)
        assert hasattr(owner, last) or last in getattr(owner, "__dataclass_fields__", ()), line
        if arguments := listed and listed.split(", "):
            assert [*inspect.signature(getattr(owner, last)).parameters][: len(arguments)] == arguments, line
