"""Which job a person means: by its id, by the id that it was submitted under, or by its id's beginning."""

from __future__ import annotations

from collections.abc import Mapping

from coordinator.request.errors import TargetNotFound
from coordinator.request.parsing import is_id_prefix
from coordinator.request.suggestions import match_name
from rayflame_workers.ray_private.records import JobRecord

_MOST_NAMED = 10


def match_job(typed: str, jobs: Mapping[str, JobRecord]) -> str | None:
    bare = typed.strip("'\"")
    if bare.lower() in jobs:
        return bare.lower()
    submissions = {job.submission_id for job in jobs.values() if job.submission_id}
    if submission := match_name(typed, submissions) or match_name(bare, submissions):
        return _job_of_submission(submission, jobs)
    begun = sorted(each for each in jobs if each.startswith(bare.lower())) if is_id_prefix(bare) else []
    if len(begun) > 1:
        raise ValueError(f"job_id {typed} is the beginning of {len(begun)} ids: {', '.join(begun[:3])}.")
    return begun[0] if begun else None


def find_job(typed: str, jobs: Mapping[str, JobRecord]) -> str:
    if found := match_job(typed, jobs):
        return found
    live = sorted((job for job in jobs.values() if job.alive and not job.is_internal), key=_start)
    named = [f"{job.job_id} ({job.submission_id})" if job.submission_id else job.job_id for job in live]
    others = f" and {len(live) - _MOST_NAMED:,} more" if len(live) > _MOST_NAMED else ""
    hint = "" if is_id_prefix(typed) else " A submitted job is found once its script has connected to Ray."
    running = ", ".join(named[-_MOST_NAMED:]) or "none"
    raise TargetNotFound(f"There is no job {typed}. The running jobs are {running}{others}.{hint}")


def _start(job: JobRecord) -> float:
    return job.started


def _job_of_submission(submission: str, jobs: Mapping[str, JobRecord]) -> str:
    """A submitted command may start several drivers, and an id may be used again after `ray job delete`."""
    alike = sorted((job for job in jobs.values() if job.submission_id == submission), key=_start)
    own = [job for job in alike if not job.is_internal] or alike
    live = [job.job_id for job in own if job.alive]
    if len(live) > 1:
        raise ValueError(
            f"job_id {submission} is a submission that runs {len(live)} jobs. "
            f"Give one of them: {', '.join(live[:_MOST_NAMED])}."
        )
    return live[0] if live else own[-1].job_id
