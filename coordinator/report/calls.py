"""How many calls of a vertex finished in a window, and how long they took."""

from __future__ import annotations

from typing import NamedTuple

from coordinator.profile.model import Attempt, ProfileData, Vertex

_LEAST_TIMED = 0.9  # of the finished calls
_LEAST_UNSEEN = 0.05  # below this share, a count passes as exact
_SHORTEST_CALL_SECONDS = 1e-4


class Calls(NamedTuple):
    """None is not known."""

    finished: float | None = None
    seen: int = 0  # the finished calls that have a sample
    mean_seconds: float | None = None

    @property
    def is_estimate(self) -> bool:
        return self.finished is not None and self.finished != self.seen


def count_calls(profile: ProfileData, vertex: Vertex) -> Calls:
    """A profile lists only calls that have a sample. One that lasts a tenth of the time between two
    samples has one chance in ten of that, so it stands for ten."""
    attempts = [attempt for subtask in vertex.subtasks for attempt in subtask.attempts]
    closed = profile.started + profile.seconds + profile.bucket_seconds
    done = [each for each in attempts if each.is_done and (each.ended or 0) <= closed]
    timed = [(each, each.ended - each.started) for each in done if each.started and each.ended]
    is_partial = any(subtask.folded for subtask in vertex.subtasks) or any(
        problem.cause in ("calls_folded", "no_records") for problem in profile.problems
    )
    unknown = sum(each.outcome == "unknown" for each in attempts)
    if not attempts or is_partial or len(timed) < _LEAST_TIMED * (len(done) + unknown):
        return Calls()
    if not done:
        return Calls(0)
    times = [max(seconds, _SHORTEST_CALL_SECONDS) for _, seconds in timed]
    weights = [max(1, _tick(profile, each) / time) for (each, _), time in zip(timed, times, strict=True)]
    mean = sum(weight * time for weight, time in zip(weights, times, strict=True)) / sum(weights)
    finished = len(done) * sum(weights) / len(timed)
    return Calls(finished if finished > (1 + _LEAST_UNSEEN) * len(done) else len(done), len(done), mean)


def _tick(profile: ProfileData, attempt: Attempt) -> float:
    node = profile.nodes.get(attempt.node_id)
    return 1 / node.rate if node and node.rate else profile.interval
