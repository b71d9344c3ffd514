"""`bottleneck`: the end of the critical path, where that is narrow.

Every job's time goes somewhere. It is a finding only where the rest of the job waits for little: one call,
one stage of several, a child or a thread, one thing outside, the garbage collector, or the driver beside an
idle cluster.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np

from coordinator.findings import last_left, low_parallelism
from coordinator.findings.bottleneck_advice import advice, circumstances
from coordinator.findings.crowding import MAY_NEVER_END, NARROW, at_work_meanwhile, standing, width
from coordinator.findings.finding import Finding
from coordinator.findings.overhead import is_users
from coordinator.findings.spot_wording import circumstance, elapsed, finding_at, waiters, who
from coordinator.findings.spots import Spot
from coordinator.findings.survey import Survey
from coordinator.profile.places import Wait
from coordinator.profile.waits.critical import critical_path
from coordinator.profile.waits.flow import COLLECTOR, Link
from coordinator.profile.waits.routes import QUEUED, has_unread_work
from rayflame_workers.ray_private import names
from rayflame_workers.ray_private.records import job_of

_LEAST_SAMPLES = 10
# Shares of the job's time.
_OF_A_FUNCTION = 0.3
_OF_A_VERTEX = 0.5
_OF_THE_COLLECTOR = 0.15
_LEAST_OWN = 0.4  # a recording that is mostly start-up is judged as if this much were the user's work
_IDLE = 0.25  # tasks at work, on average: in all, or per CPU if the driver keeps feeding them
_LEAST_FED = 3


def find(survey: Survey) -> Iterator[Finding]:
    spots, least = survey.spots, _LEAST_SAMPLES * survey.profile.interval
    for spot in spots.grouped(
        lambda chain, place: (chain[-1].mark == COLLECTOR and not place.imports) or None
    ):
        if spot.share >= _OF_THE_COLLECTOR and 2 * spot.seconds >= least and not _may_be_once(spot):
            yield _collector(spot)
    named = set()
    is_own = partial(is_users, survey.profile)
    functions = spots.grouped(lambda chain, place: (chain[-1].helper, place.frame) if is_own(chain) else None)
    vertices = spots.grouped(lambda chain, _: chain[-1].helper if is_own(chain) else None)
    own = _judged_shares(survey, vertices)
    for candidates, least_share in ((functions, _OF_A_FUNCTION), (vertices, _OF_A_VERTEX)):
        for spot in candidates:
            share = spot.share / own[spot.chain[0]]
            is_large = share >= least_share and spot.seconds >= least
            if is_large and spot.key not in named and _holds_up_the_job(survey, spot, share):
                named.add(spot.key)
                yield low_parallelism.judge(spot) or last_left.judge(survey, spot) or _finding(survey, spot)


def _judged_shares(survey: Survey, own_work: list[Spot]) -> dict[Link, float]:
    """By job: the part of its time to judge by. A short recording is largely start-up."""
    shares: dict[Link, float] = defaultdict(float)
    for spot in own_work:
        shares[spot.chain[0]] += spot.share
    return {
        job: max(share, _LEAST_OWN) if survey.profile.is_recording else 1.0 for job, share in shares.items()
    }


def _may_be_once(collecting: Spot) -> bool:
    """One full collection follows a worker's imports. Ray sets off its own only every few seconds."""
    steps = np.unique(collecting.time.step)
    is_one_stretch = steps[-1] - steps[0] < len(steps) <= critical_path(collecting.profile).presence.steps / 2
    return bool(is_one_stretch) and collecting.vertex.kind != "ray"


def _holds_up_the_job(survey: Survey, spot: Spot, share: float) -> bool:
    profile, place, chain = survey.profile, spot.place, spot.chain
    if place.meets_peers and standing(survey, spot) == len(spot.vertex.subtasks) > 1:
        return not has_unread_work(profile)
    if place.waits_for() >= Wait.INPUT and not (spot.wait and spot.wait.kind in ("socket", "file_lock")):
        return False  # the chain goes on, out of sight
    if chain[-1].helper and spot.vertex.kind != "data":
        return True
    if spot.vertex.kind == "driver":
        serves = any(
            place.table.frames[frame].file.startswith(names.SERVE_PACKAGE) for frame in place.outside
        )
        most = _IDLE * (max(profile.cpus, 1) if _feeds_the_cluster(spot) else 1)
        return not serves and spot.share >= _OF_A_FUNCTION and at_work_meanwhile(spot) < most
    if sum(link.stack >= 0 for link in chain) < 2:
        return False  # nothing was seen to wait for it
    if list(profile.vertices.values())[chain[0].vertex].kind == "serve":
        return spot.share_via(QUEUED) >= _OF_A_FUNCTION  # any request takes its time somewhere
    if share >= _OF_A_VERTEX and (_has_other_stages(survey, spot) or _are_all_held(survey, spot)):
        return True
    return width(survey, spot) < NARROW


def _feeds_the_cluster(driver: Spot) -> bool:
    """Whether new calls kept coming, and all found room."""
    profile, job_id = driver.profile, driver.vertex.job_id
    new = sum(
        (each.submitted or 0.0) > profile.started and job_of(each.task_id) == job_id
        for each in profile.owners.attempts
    )
    is_busy = driver.is_running or bool(driver.wait and driver.wait.kind != "sleep")
    return new >= _LEAST_FED and is_busy and not any(work.job_id == job_id for work in profile.pending)


def _are_all_held(survey: Survey, spot: Spot) -> bool:
    """Many wait for one thing outside: they take turns at a file, or none has got an answer."""
    kind = spot.wait.kind if spot.wait else ""
    return kind == "file_lock" or (kind in MAY_NEVER_END and bool(standing(survey, spot)))


def _has_other_stages(survey: Survey, spot: Spot) -> bool:
    """Whether it is an operator of a dataset, and other operators or a trainer's ranks depend on it."""
    waiters = {link.vertex for link in spot.chain}
    return spot.vertex.kind == "data" and any(
        vertex.kind == "train" if at in waiters else vertex.kind == "data" and bool(survey.activities[key])
        for at, (key, vertex) in enumerate(survey.profile.vertices.items())
        if vertex.job_id == spot.vertex.job_id
    )


def _finding(survey: Survey, spot: Spot) -> Finding:
    if not spot.place.frame.file:  # a program that is not Python has no line to change
        program, spot = spot.place.frame.function.strip("[]"), spot.at_waiters()
        lead = (
            f"{elapsed(spot)} to {who(spot)} in {spot.place.chain}, where it waits for the child {program}."
        )
    else:
        lead = f"{elapsed(spot)} to {who(spot)} in {spot.place.chain}{circumstance(spot)}."
    sentences = [lead, waiters(spot), circumstances(survey, spot), advice(survey, spot)]
    return finding_at(spot, "bottleneck", [*filter(None, sentences)])


def _collector(spot: Spot) -> Finding:
    place, is_rays = spot.place, spot.vertex.kind == "ray"
    if is_rays:
        spot = spot.at_waiters()
        cause = (
            "Ray set it off, as it does when the object store or the node's memory runs short. It keeps"
            f" the GIL from {spot.place.chain}."
        )
    else:
        cause = f"It is set off in {place.chain}, and walks everything that the process keeps alive."
    advice = (
        "That line is not slow itself: call `gc.freeze()` once the long-lived objects are made, keep them"
        f" in arrays, or {'put fewer objects in the store' if is_rays else 'raise `gc.set_threshold`'}."
    )
    return finding_at(
        spot,
        "bottleneck",
        [f"{elapsed(spot)} to the garbage collector in {who(spot)}.", cause, advice],
        collector=1.0,
    )
