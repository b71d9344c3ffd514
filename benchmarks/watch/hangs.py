"""How soon a planted hang is an open incident, and whether that names its line."""

import linecache
import math
import time
from pathlib import Path

import coordinator
from benchmarks.casebook.case import Case
from benchmarks.casebook.running import Job
from benchmarks.report import Report
from benchmarks.watch import jobs
from benchmarks.watch.cluster import all_running, watched_cluster

AT_ONCE = 3
STEPPING_SECONDS = 12
LONGEST_SECONDS = 30


def measure(report: Report) -> None:
    waves = [jobs.HANGS[at : at + AT_ONCE] for at in range(0, len(jobs.HANGS), AT_ONCE)]
    _measure(report, [*waves, jobs.HANGS_WITH_TORCH])


def measure_all_at_once(report: Report) -> None:
    _measure(report, [jobs.HANGS])


def _measure(report: Report, waves: list[list]) -> None:
    delays, extra = [], 0
    with watched_cluster() as folder:
        for wave in waves:
            with all_running(map(Case, wave)) as running:
                time.sleep(STEPPING_SECONDS)
                delays += _hang(running, folder / "hang")
                ids = {job.id for job in running.values()}
                extra += max(sum(each.job_id in ids for each in coordinator.incidents()) - len(ids), 0)
            (folder / "hang").unlink()
    late = 100 * sum(delay > 10 for delay in delays) / len(delays)
    report.figure("Hangs with no right incident after 10 s", late, "%", 10, f"of {len(delays)}")
    report.figure("  the median time", sorted(delays)[len(delays) // 2], "s")
    report.figure("  the longest time", max(delays), "s", LONGEST_SECONDS)
    report.figure("  incidents beyond one for each hang", extra, "", 0)


def _hang(running: dict[str, Job], signal: Path) -> list[float]:
    """The jobs run side by side and hang in the same second, which is harder than one at a time."""
    opened, known = {}, {each.id for each in coordinator.incidents()}
    signal.touch()
    hung = time.monotonic()
    while time.monotonic() < hung + LONGEST_SECONDS and len(opened) < len(running):
        time.sleep(0.25)
        for incident in (each for each in coordinator.incidents() if each.id not in known):
            opened.setdefault(incident.job_id, (time.monotonic() - hung, incident))
    return [_delay(name, *opened.get(job.id, (math.inf, None))) for name, job in running.items()]


def _delay(name: str, seconds: float, incident: coordinator.Incident | None) -> float:
    first = incident and incident.profile().findings[0]
    is_right = (
        first and "jobs.py" in first.frame and jobs.MARK in linecache.getline(jobs.__file__, first.line)
    )
    print(f"{'right' if is_right else 'WRONG'}  {seconds:4.1f} s  {name}: {incident}", flush=True)
    return seconds if is_right else math.inf
