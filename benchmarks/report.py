"""Prints figures beside their targets, and remembers whether all were met."""

import os
import platform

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
