"""What grows, and who died. These cost no time yet, so they have an order of their own."""

from __future__ import annotations

from coordinator.findings.finding import Finding
from coordinator.findings.memory import dead, leaks, stock
from coordinator.profile.model import ProfileData

_MOST_LEAKS = 5


def find(profile: ProfileData) -> list[Finding]:
    """Deaths, then processes by their rate, then the nodes' stock."""
    if not profile.gauges.gauges:
        return []
    story = dead.find(profile)
    return [*story.findings, *leaks.find(profile, story.told, _MOST_LEAKS), *stock.find(profile)]
