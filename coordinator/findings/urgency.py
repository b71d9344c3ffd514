"""Places the findings about memory and GPUs among those that are ranked by time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from coordinator.findings.finding import Finding

_HANGS = ("deadlock", "unschedulable", "stuck")
_GENERAL = ("bottleneck", "cpu_starved", "hotspot")  # these say where the time goes, and not what is wrong
_CONTEXT = ("cpu_starved", "hotspot")
_SOON_SECONDS = 15 * 60.0
_DAY_SECONDS = 24 * 3600.0


def placed(ranked: Sequence[Finding], others: Sequence[Finding]) -> list[Finding]:
    """A death leads. Hangs follow, then a limit that is near, then causes, and then the rest."""
    hangs = next((at for at, each in enumerate(ranked) if each.kind not in _HANGS), len(ranked))
    causes, context = (
        next((at for at, each in enumerate(ranked) if each.kind in kinds), len(ranked))
        for kinds in (_GENERAL, _CONTEXT)
    )

    def position(finding: Finding) -> int:
        figures = finding.figures
        if "died_at" in figures:
            return 0
        if finding.kind == "gpu_idle":
            return causes if finding.frame else context
        left = figures.get("seconds_to_limit", math.inf)
        is_rays = " (ray/" in finding.frame  # then a cause may name the user's line behind it
        if "processes" in figures and left < _SOON_SECONDS and not is_rays:
            return hangs
        return context if _DAY_SECONDS < left < math.inf or "workers" in figures else causes

    keyed = [*((position(each), each) for each in others), *enumerate(ranked)]
    return [each for _, each in sorted(keyed, key=lambda pair: pair[0])]
