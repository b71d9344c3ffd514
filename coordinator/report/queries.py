"""What can be asked of a profile over HTTP. Each answer is the bytes of a response body."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from coordinator.findings import verdict
from coordinator.profile import compare, timerange
from coordinator.profile.columns import total
from coordinator.profile.devices import gpus_of
from coordinator.profile.flame import HTTP_DEPTH, Side, flame_nodes, nodes_as_json
from coordinator.profile.model import ProfileData, Usage
from coordinator.profile.pending_wording import pending_as_json
from coordinator.profile.select import select_tracks, viewed, weigh_stacks
from coordinator.report.dump import Dump
from coordinator.report.exports import find_format, html
from coordinator.report.profile import Profile
from coordinator.report.viewer_data import viewer_data, viewer_dump, viewer_pairing

_MOST_SUBTASKS = 1000


def as_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def tree(
    profile: ProfileData,
    vertex: str | None = None,
    subtask: int | None = None,
    view: str = "full",
    ray_frames: bool = False,
    min_share: float = 0.0,
) -> bytes:
    profile = viewed(profile, view)
    weights = weigh_stacks(select_tracks(profile, vertex, subtask), view)
    return nodes_as_json(flame_nodes([Side(profile.stacks, weights)], ray_frames, HTTP_DEPTH, min_share))


def export(
    profile: ProfileData,
    format: str,
    view: str = "full",
    start: float = 0.0,
    end: float | None = None,
    baseline: ProfileData | None = None,
    fragment: str = "",
) -> bytes:
    if format != "html":
        profile = viewed(profile, view)  # before the cut, since a chain may rest on what lies outside it
    if start or end:
        profile = timerange.between(profile, start, end or math.inf)
        baseline = baseline and timerange.between(baseline, start, end or math.inf)
    if format == "html" and (baseline or fragment):
        # Of two equal keys in an address, the later one counts.
        return html.render(profile, baseline, f"view={view}&" * (view != "full") + fragment)
    if baseline or fragment:
        raise ValueError(f"against and fragment are for the format html, not {format}.")
    return find_format(format).in_view(view)(profile)


def functions(
    profile: ProfileData, vertex: str | None = None, subtask: int | None = None, view: str = "full"
) -> bytes:
    return as_json(
        {"functions": [each._asdict() for each in compare.functions(profile, vertex, subtask, view)]}
    )


def spread(profile: ProfileData, frame: str, vertex: str | None = None, view: str = "full") -> bytes:
    return as_json({"subtasks": [each._asdict() for each in compare.spread(profile, frame, vertex, view)]})


def diff(
    profile: ProfileData,
    baseline: ProfileData | None = None,
    vertex: str | None = None,
    subtask: int | None = None,
    view: str = "full",
    min_share: float = 0.0,
) -> bytes:
    if baseline is not None and subtask is None:
        sides = compare.diff(profile, baseline, vertex, view)
    elif baseline is None and vertex is not None and subtask is not None:
        sides = compare.diff_subtask(profile, vertex, subtask, view)
    else:
        raise ValueError("Give either baseline, the id of another profile, or vertex and subtask.")
    return nodes_as_json(flame_nodes(sides, depth=HTTP_DEPTH, min_share=min_share))


def data(profile: ProfileData, pruned: bool = False) -> bytes:
    return viewer_data(profile, pruned)


def pairing(profile: ProfileData, baseline: ProfileData) -> bytes:
    return viewer_pairing(profile, baseline)


def dump(profile: ProfileData, name: str | None = None) -> bytes:
    """`name` is the id under which the answer can be had again."""
    taken = Dump(profile)
    return as_json({**taken.as_json(), "page": viewer_dump(profile, taken)} | ({"id": name} if name else {}))


def describe(profile: Profile) -> dict[str, Any]:
    """A profile without its stacks, and with the first 1,000 subtasks of each vertex."""
    gpus = profile.derived(gpus_of)
    columns, owner, count = profile.columns, profile.owners.vertex, len(profile.vertices)
    samples = total(owner, columns.samples, count).tolist()
    times = np.transpose([np.bincount(owner, each, count) for each in columns.times.T]).tolist()
    return {
        "verdict": verdict(profile, profile.findings),
        "findings": [vars(finding) for finding in profile.findings],
        "problems": [problem._asdict() for problem in profile.problems],
        "pending": [pending_as_json(work) for work in profile.pending],
        "vertices": {
            key: {
                "name": vertex.name,
                "job_id": vertex.job_id,
                "kind": vertex.kind,
                "samples": samples[at],
                "usage": _usage(Usage(*times[at])),
                "subtask_count": len(vertex.subtasks),
                "subtasks": [
                    {
                        **_pick(subtask, "index", "label", "task_id", "actor_id", "samples"),
                        "usage": _usage(subtask.usage),
                        "memory": (memory := subtask.memory) and memory._asdict(),
                        "attempts": [
                            _pick(
                                attempt,
                                "task_id",
                                "number",
                                "node_id",
                                "pid",
                                "samples",
                                "outcome",
                                "explanation",
                            )
                            for attempt in subtask.attempts[:_MOST_SUBTASKS]
                        ],
                    }
                    for subtask in vertex.subtasks[:_MOST_SUBTASKS]
                ],
            }
            for at, (key, vertex) in enumerate(profile.vertices.items())
        },
        "nodes": [
            {
                **_pick(node, "node_id", "hostname", "samplers", "rate"),
                "effort": node.effort._asdict(),
                "usage": [stretch._asdict() for stretch in node.usage],
                "gpus": [each._asdict() for each in gpus.get(node.node_id, ())],
            }
            for node in profile.nodes.values()
        ],
    }


def _usage(usage: Usage) -> dict[str, Any]:
    return _pick(usage, "user", "system", "queued", "waiting", "native")


def _pick(source: object, *names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}
