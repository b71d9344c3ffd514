"""Folded stacks, as flamegraph.pl reads them: `root;caller;leaf samples`."""

from __future__ import annotations

import re
from collections import Counter

from coordinator.profile.model import ProfileData
from coordinator.profile.select import select_tracks, viewed, weigh_stacks

# flamegraph.pl would take such an ending for the first count of a differential graph.
_SPACE_BEFORE_NUMBER = re.compile(r" (?=\d+\.?\d*$)")


def render(profile: ProfileData, view: str = "full") -> bytes:
    profile = viewed(profile, view)
    table = profile.stacks
    names = [_escape(frame.name) for frame in table.frames]
    counts: Counter[str] = Counter()
    for stack, samples, _ in weigh_stacks(select_tracks(profile), view).items():
        counts[";".join([names[at.frame] for at in table.shown(stack)])] += samples
    return "".join(f"{path} {samples}\n" for path, samples in sorted(counts.items())).encode()


def _escape(name: str) -> str:
    """The format has no quoting, so whatever it would misread is written as in a Python string."""
    if not name.isprintable():
        name = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in name)
    return _SPACE_BEFORE_NUMBER.sub(r"\\x20", name.replace(";", r"\x3b"))
