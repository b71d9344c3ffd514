"""What a case is, and how its profile is judged."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from coordinator import Finding, Profile

SLOW = ("straggler", "bottleneck")
STILL = ("stuck", "straggler", "bottleneck")


@dataclass(frozen=True)
class Case:
    """`job` yields after each round of its work. One that hangs yields once, just before it does.

    One whose rounds are inside a library's call yields a function that says when they have begun.
    """

    job: Callable[..., Iterator]
    kinds: tuple[str, ...] = ()  # any of these may come first. None: the job is healthy
    frames: tuple[str, ...] = ()  # any of these functions may be named
    who: str = ""  # the label of the subtask, where one is to blame
    seconds: float = 4
    settle: float = 0.5  # from the first round to the request
    has_fix: bool = False  # then `job(fixed=True)` does the same work without the fault
    gpus: int = 0  # stand-ins, on a node of their own
    load: tuple[str, int, float] | None = None  # for a Serve app: path, clients, and each one's pause

    @property
    def name(self) -> str:
        return self.job.__name__

    @property
    def names(self) -> set[str]:
        return {self.name, self.job.__module__.rpartition(".")[2]}

    def mistake(self, profile: Profile, is_busy: bool = False) -> str:
        """Empty if the answer is right."""
        if not self.kinds:
            context = ("hotspot", "cpu_starved") if is_busy else ("hotspot",)
            return next((str(each) for each in profile.findings if each.kind not in context), "")
        if not profile.findings:
            return "no findings"
        first = profile.findings[0]
        is_right = (
            first.kind in self.kinds
            and first.frame.partition(" (")[0].rpartition(".")[2] in self.frames
            and self.who in _label(profile, first)
        )
        return "" if is_right else f"[{first.frame}; {_label(profile, first)}] {first}"


def _label(profile: Profile, finding: Finding) -> str:
    return "" if finding.subtask is None else profile.vertices[finding.vertex].subtasks[finding.subtask].label


_CASES: dict[str, Case] = {}


def case(kinds: str | tuple[str, ...] = (), *frames: str, **options):
    def add(job):
        _CASES[job.__name__] = Case(job, (kinds,) if isinstance(kinds, str) else kinds, frames, **options)
        return job

    return add


def all_cases() -> dict[str, Case]:
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("jobs"))]):
        importlib.import_module(f"benchmarks.casebook.jobs.{module.name}")
    return _CASES
