"""`straggler`, by the wait: one line waits for many calls, and all but one had ended when the window opened.

It is a `bottleneck` whose peers left no samples, and maybe no records.
"""

from __future__ import annotations

import numpy as np

from coordinator.findings.finding import Finding
from coordinator.findings.spot_wording import circumstance, finding_at, waiters, who
from coordinator.findings.spots import Spot
from coordinator.findings.survey import Survey
from coordinator.profile.wording import capitalized, counted, duration

_LEAST_PEERS = 2
_LEAST_SECONDS = 2.0


def judge(survey: Survey, spot: Spot) -> Finding | None:
    profile, subtask = survey.profile, spot.subtask
    if not subtask or len(spot.vertex.subtasks) > 1 or len(subtask.attempts) != 1 or spot.chain[-1].helper:
        return None
    call = subtask.attempts[0]
    seconds = profile.started + profile.seconds - (call.started or profile.started)
    peers = _finished_peers(survey, spot, call.task_id)
    if call.outcome != "running" or seconds < _LEAST_SECONDS or peers < _LEAST_PEERS:
        return None
    is_still = (survey.activities[spot.key].figures.only_place == spot.place.number).all()
    name = who(spot)
    sentences = [
        f"{capitalized(name)} is the last one left: it has run for {duration(seconds)}, and"
        f" {counted(peers, 'other')} have finished.",
        f"It {'has not moved from' if is_still else 'is mostly in'} {spot.place.chain}{circumstance(spot)}.",
        waiters(spot),
        "Look there for input that sends it down a slow path, or for a wait without a timeout.",
    ]
    figures = {"run_seconds": seconds, "peers": peers, "peer_share": 0.0, "subtasks": 1}
    return finding_at(spot, "straggler", [*filter(None, sentences)], **figures)


def _finished_peers(survey: Survey, spot: Spot, task_id: str) -> int:
    profile = survey.profile
    unfinished = {each.task_id for each in profile.owners.attempts} | {
        each for work in profile.pending for each in work.task_ids
    }
    if any(work.job_id == spot.vertex.job_id and work.name == spot.vertex.name for work in profile.pending):
        return 0
    waits = (profile.columns.waits[at] for at in np.unique(profile.columns.rows.wait).tolist())
    awaited = (len(set(wait.tasks) - unfinished) for wait in waits if task_id in wait.tasks)
    return max(awaited, default=0) or len(spot.vertex.finished_seconds)
