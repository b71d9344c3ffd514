"""What is slow or stuck in a profile, in sentences. One module per kind."""

from __future__ import annotations

from coordinator.findings import hotspot
from coordinator.findings.finding import Finding
from coordinator.findings.survey import Survey
from coordinator.profile.model import ProfileData

__all__ = ["Finding", "find"]


def find(profile: ProfileData) -> list[Finding]:
    """Most important first."""
    return hotspot.find(Survey(profile))
