"""Prints figures beside their targets, and remembers whether all were met."""

import os
import platform
import sys
from collections.abc import Callable

import ray


class Report:
    def __init__(self) -> None:
        self.all_met = True
        print(f"Python {platform.python_version()}, Ray {ray.__version__}, {os.cpu_count()} cores")

    def figure(
        self, measure: str, value: float, unit: str = "", most: float | None = None, note: str = ""
    ) -> None:
        verdict = "" if most is None else f"{'met' if value <= most else 'MISSED'} (at most {most:g})"
        self.all_met &= most is None or value <= most
        print(f"{measure:<58} {value:9.4g} {unit:<7} {verdict:<22} {note}".rstrip(), flush=True)

    @property
    def exit_code(self) -> int:
        return 0 if self.all_met else 1


def chosen(*parts: Callable) -> list[Callable]:
    """The parts that the command line names, or all of them."""
    known = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - known.keys():
        sys.exit(f"There is no part {unknown.pop()!r}. There are: {', '.join(known)}.")
    return [known[name] for name in sys.argv[1:] or known]
