"""How many are at a spot of the critical path, and what the others do meanwhile."""

from __future__ import annotations

import numpy as np

from coordinator.findings.spots import Spot
from coordinator.findings.survey import Survey
from coordinator.profile.model import Vertex
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.presence import Lens

NARROW = 1.5  # subtasks there at once
MAY_NEVER_END = ("socket", "file_lock", "lock", "pipe")
_LEAST_STAND_SECONDS = 2.0


def width(survey: Survey, spot: Spot) -> float:
    """How many subtasks are there at once while the job waits for it."""
    if spot.vertex.kind == "data":  # its tasks spend much of their time in Ray's code, around the user's
        return call_seconds(spot.vertex) / spot.profile.seconds
    frames = {place.frame for place in spot.places}
    spent = survey.running[spot.key] + survey.blocked[spot.key] + survey.suspended[spot.key]
    return sum(micros for place, micros in spent.items() if place.frame in frames) / 1e6 / spot.seconds


def call_seconds(vertex: Vertex) -> float:
    tracks = (track for track in vertex.tracks if track.role in ("task", "remainder"))
    return sum(int(track.rows.micros.sum()) for track in tracks) / 1e6


def standing(survey: Survey, spot: Spot) -> int:
    """How many stood there for the whole window, if no call of the vertex has ended in it."""
    activities, seconds = survey.activities[spot.key], survey.profile.seconds
    if seconds < _LEAST_STAND_SECONDS or any(
        call.is_done for each in activities for call in each.subtask.attempts
    ):
        return 0
    return sum(each.only_place == spot.place.number and each.seconds >= 0.8 * seconds for each in activities)


def at_work_meanwhile(spot: Spot) -> float:
    """The job's workers that were in the user's code while the time was at this spot, on average."""
    presence, vertices = critical_path(spot.profile).presence, spot.profile.vertices.values()
    are_workers = [v.job_id == spot.vertex.job_id and v.kind not in ("driver", "ray") for v in vertices]
    tracks = np.flatnonzero(presence.is_work & np.array(are_workers)[presence.owners.vertex])
    known: dict[tuple[str, int], int] = {}
    own = (presence.owners.tracks[track] for track in tracks.tolist())
    workers = np.array([known.setdefault((each.node_id, each.pid), len(known)) for each in own], np.int64)
    here = np.bincount(spot.time.step, spot.time.micros, presence.steps)
    here *= presence.micros.sum() / spot.job_micros
    overlap = 0.0
    for step in np.flatnonzero(here).tolist():
        at_work = np.bincount(workers, presence.time(Lens.WORK, tracks, np.array(step)))
        # Within a step, the driver's turn and the tasks' can follow each other.
        overlap += np.clip(at_work - (presence.micros[step] - here[step]), 0, here[step]).sum()
    return float(overlap / here.sum())
