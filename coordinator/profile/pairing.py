"""Which vertex and which frame of a baseline is which of a later profile. Every comparison goes by this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from coordinator.profile.model import ProfileData, Vertex
from coordinator.request.suggestions import match_name
from rayflame_workers.protocol import Frame


def paired_vertex(vertex: Vertex, baseline: ProfileData) -> str | None:
    """The key of the same job's vertex, or else of the only one with that name: a rerun is a new job."""
    with_job = f"{vertex.name}@{vertex.job_id}"
    return with_job if with_job in baseline.vertices else match_name(vertex.name, baseline.vertices)


def paired_frames(old: Sequence[Frame], new: Iterable[Frame]) -> list[Frame]:
    """`old`, with each function's `def` where `new` has it. Namesakes in one file pair up in order."""
    old_lines, new_lines = _def_lines(old), _def_lines(new)
    frames = []
    for frame in old:
        before, after = old_lines[frame.function, frame.file], new_lines[frame.function, frame.file]
        if len(before) != len(after):
            before, after = sorted({*before} - {*after}), sorted({*after} - {*before})
        moved = len(before) == len(after) and frame.line in before
        frames.append(frame._replace(line=after[before.index(frame.line)]) if moved else frame)
    return frames


def _def_lines(frames: Iterable[Frame]) -> dict[tuple[str, str], list[int]]:
    lines = defaultdict(list)
    for function, file, line in sorted({frame[:3] for frame in frames}):
        lines[function, file].append(line)
    return lines
