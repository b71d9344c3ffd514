"""An incident's profile leads with what the watch found, which the minute before it would dilute."""

from __future__ import annotations

from coordinator.findings.finding import Finding
from coordinator.profile.model import Alarm, ProfileData


def led_by_alarms(profile: ProfileData, findings: list[Finding]) -> list[Finding]:
    first = [_finding(profile, alarm) for alarm in profile.alarms]
    said = {(each.vertex, each.frame) for each in first}
    return first + [each for each in findings if (each.vertex, each.frame) not in said]


def as_alarm(profile: ProfileData, finding: Finding) -> Alarm:
    subtasks = profile.vertices[finding.vertex].subtasks if finding.vertex else []
    key = next((each.key for each in subtasks if each.index == finding.subtask), "")
    where = (finding.vertex, key, finding.frame, finding.line)
    return Alarm(finding.kind, *where, finding.message, finding.node_id, finding.figures)


def _finding(profile: ProfileData, alarm: Alarm) -> Finding:
    vertex = profile.vertices.get(alarm.vertex)
    subtasks = vertex.subtasks if vertex and alarm.subtask else []
    index = next((each.index for each in subtasks if each.key == alarm.subtask), None)
    where = (alarm.vertex if vertex else "", index, alarm.frame)
    return Finding(alarm.kind, *where, alarm.message, alarm.line, alarm.node_id, dict(alarm.figures))
