"""What it costs to explain pending work on a very large cluster. Run as `python -m benchmarks.pending`.

The cluster is plain records with prepared answers, so the time of Ray and of decoding is left out.
"""

import sys
import time

from benchmarks.report import Report
from tests.support.ray_state import RayState, pending_in

NODES, CPUS, PENDING = 1000, 64, 100_000


class Prepared:
    """Answers a question that it has had before from memory."""

    def __init__(self, state: RayState) -> None:
        self._state, self._answers = state, {}

    def __getattr__(self, name: str):
        def ask(*arguments):
            key = name, repr(arguments)
            if key not in self._answers:
                self._answers[key] = getattr(self._state, name)(*arguments)
            return self._answers[key]

        return ask


def main() -> int:
    report = Report()
    for title, occupy in ("a queue that drains", RayState.run), ("idle actors hold all", RayState.add_actor):
        state = RayState(*[{"CPU": CPUS}] * NODES)
        for node in list(state.totals) * CPUS:
            occupy(state, "holder", {"CPU": 1}, node)
        state.submit("work", {"CPU": 1}, PENDING)
        cluster = Prepared(state)
        pending_in(cluster)
        began = time.process_time()
        [work, _] = pending_in(cluster)
        seconds = time.process_time() - began
        note = f"{work.holders[0].count:,} holders found"
        report.figure(f"CPU for two looks and the reasons: {title}", seconds, "s", note=note)
    return report.exit_code


if __name__ == "__main__":
    sys.exit(main())
