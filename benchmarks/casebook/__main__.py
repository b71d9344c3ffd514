"""Runs the casebook on a cluster of two nodes, or judges the profiles that an earlier run saved.

python -m benchmarks.casebook [--busy] [--savings] [--save FOLDER | --saved FOLDER] [NAME...]

A name is that of a case, or of a module in `jobs`.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import coordinator
from benchmarks.casebook.case import Case, all_cases
from benchmarks.casebook.running import all_cores_taken, end_serve, running
from benchmarks.report import Report
from tests.support.clusters import local_cluster
from tests.support.gpus import gpu_node

INTERVAL = 0.02
FIXED_SECONDS = 2


def profiles(
    cases: list[Case], options, savings: dict[str, float]
) -> Iterator[tuple[Case, coordinator.Profile]]:
    if options.saved:
        paths = {each: options.saved / f"{each.name}.rayflame" for each in cases}
        yield from ((each, coordinator.load(path)) for each, path in paths.items() if path.exists())
        return
    with local_cluster(cpus=2) as cluster:
        coordinator.start(port=0)
        for each in cases:
            # Starting a job beside the noise takes minutes, and is not what is measured.
            with (
                gpu_node(cluster, each.gpus) if each.gpus else nullcontext(),
                running(each) as job,
                all_cores_taken() if options.busy else nullcontext(),
            ):
                began = time.monotonic()
                profile = coordinator.profile_cluster(round(each.seconds / INTERVAL), INTERVAL, job_id=job.id)
                faulty = job.round_seconds(began) if options.savings and each.has_fix else 0
            end_serve()
            if faulty:
                with running(each, fixed=True) as job:
                    began = time.monotonic()
                    time.sleep(FIXED_SECONDS)
                    savings[each.name] = 1 - job.round_seconds(began) / faulty
            if options.save:
                options.save.mkdir(parents=True, exist_ok=True)
                profile.save(options.save / f"{each.name}.rayflame")
            yield each, profile


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", action="store_true", help="beside processes that take every core")
    parser.add_argument("--savings", action="store_true", help="also run the fixed form of each job")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--saved", type=Path)
    parser.add_argument("names", nargs="*")
    options, known = parser.parse_args(), all_cases()
    if unknown := set(options.names) - {name for each in known.values() for name in each.names}:
        parser.error(f"No such case: {', '.join(unknown)}. There are: {', '.join(known)}")
    report, savings, errors = Report(), {}, []
    wrong: dict[bool, list[bool]] = {True: [], False: []}  # by whether the job has a fault
    cases = [each for each in known.values() if not options.names or each.names & set(options.names)]
    for each, profile in profiles(cases, options, savings):
        mistake = each.mistake(profile, options.busy)
        wrong[bool(each.kinds)].append(bool(mistake))
        print(f"{'WRONG' if mistake else 'right'}  {each.name}  {mistake}".rstrip(), flush=True)
        if each.name in savings and not mistake:
            stated = profile.findings[0].figures["saved_seconds"] / profile.seconds
            errors.append(abs(stated / savings[each.name] - 1))
            print(f"       saving stated {stated:.0%}, measured {savings[each.name]:.0%}", flush=True)
    if faulty := wrong[True]:
        share, most = 100 * sum(faulty) / len(faulty), 20 if options.busy else 10
        report.figure("First finding wrong", share, "%", most, f"{sum(faulty)} of {len(faulty)}")
    if healthy := wrong[False]:
        report.figure("Healthy jobs with an alarm", sum(healthy), "", 0, f"of {len(healthy)}")
    if errors:
        report.figure("Stated saving: worst error", 100 * max(errors), "%", 33, f"of {len(errors)} jobs")
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
