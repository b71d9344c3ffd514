"""python -m benchmarks.watch [--recordings FOLDER] [PART...]"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.report import Report
from benchmarks.watch import cost, hangs, healthy, past, week

MEASURES = {
    "hangs": hangs.measure,
    "crowd": hangs.measure_all_at_once,
    "cost": cost.measure,
    "past": past.measure,
    "week": week.measure,
}
OF_RECORDINGS = {"disk": healthy.disk, "healthy": healthy.false_incidents}


def main() -> int:
    parts = [*MEASURES, *OF_RECORDINGS]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--recordings", type=Path, help="keeps those of the healthy jobs for the next run")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}. The parts are {', '.join(parts)}")
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.recordings or Path(scratch)
        for part in options.parts or parts:
            if part in MEASURES:
                MEASURES[part](report)
            else:
                folder.mkdir(parents=True, exist_ok=True)
                healthy.record(folder)
                OF_RECORDINGS[part](report, folder)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
