"""speedscope's file format: a profile for each vertex, heaviest first, and then for each subtask."""

from __future__ import annotations

import json
from collections import Counter
from typing import Any

from coordinator.profile.model import ProfileData, Track
from coordinator.profile.select import parse_view, viewed, weigh_stacks
from coordinator.profile.stacks import StackTable
from rayflame_workers import __version__
from rayflame_workers.protocol import Frame


def render(profile: ProfileData, view: str = "full") -> bytes:
    profile = viewed(profile, view)
    view, table = parse_view(view), profile.stacks
    vertices = [_sampled(name, vertex.tracks, table, view) for name, vertex in profile.vertices.items()]
    vertices.sort(key=lambda each: -each["endValue"])
    subtasks = [
        _sampled(f"{name} #{subtask.index}: {subtask.label}", subtask.tracks, table, view)
        for name, vertex in profile.vertices.items()
        if len(vertex.subtasks) > 1
        for subtask in vertex.subtasks
    ]
    profiles = [each for each in vertices + subtasks if each["samples"]]
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": f"rayflame@{__version__}",
        "name": profile.title,
        "activeProfileIndex": 0,
        "shared": {"frames": [_frame(frame) for frame in table.frames]},
        # speedscope does not open a file without a profile.
        "profiles": profiles or [_sampled("no samples", [], table, view)],
    }
    return json.dumps(document, separators=(",", ":")).encode()


def _frame(frame: Frame) -> dict[str, Any]:
    fields = {"name": frame.function, "file": frame.file, "line": frame.line}
    return {key: value for key, value in fields.items() if value or key == "name"}


def _sampled(name: str, tracks: list[Track], table: StackTable, view: str) -> dict[str, Any]:
    micros: Counter[tuple[int, ...]] = Counter()
    for stack, _, weight in weigh_stacks(tracks, view).items():
        micros[tuple([at.frame for at in table.shown(stack)])] += weight
    stacks = sorted(micros)
    unit, per_unit = ("bytes", 1) if table.is_in_bytes else ("seconds", 1e6)
    return {
        "type": "sampled",
        "name": name,
        "unit": unit,
        "startValue": 0,
        "endValue": micros.total() / per_unit,
        "samples": stacks,
        "weights": [micros[stack] / per_unit for stack in stacks],
    }
